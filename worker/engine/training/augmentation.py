"""Random augmentations. Each is drawn on the host from a seeded generator, and applied on the device."""

import torch
from torch import Tensor
from torch.nn import functional

WARP_GRID_SIZE = 4


def draw_shifts(batch_size: int, image_size: int, shift: float, generator: torch.Generator, *, mirror: bool) -> Tensor:
    """Return each photo's source row and column indices, shape (2, batch_size, image_size). Edges repeat.

    `shift` is the largest offset, as a fraction of `image_size`.
    """
    max_offset = round(image_size * shift)
    offsets = torch.randint(-max_offset, max_offset + 1, (2, batch_size, 1), generator=generator)
    rows, columns = (torch.arange(image_size) + offsets).clamp(0, image_size - 1)
    if mirror:
        columns = torch.where(torch.rand(batch_size, 1, generator=generator) < 0.5, columns.flip(1), columns)
    return torch.stack([rows, columns])


def apply_shifts(pixels: Tensor, shifts: Tensor) -> Tensor:
    """Gather `pixels`, shape (N, H, W, 3), at the indices from `draw_shifts`."""
    batch_size, image_size = pixels.shape[:2]
    rows, columns = shifts
    row_starts = (torch.arange(batch_size, device=pixels.device)[:, None] * image_size + rows) * image_size
    indices = row_starts[:, :, None] + columns[:, None, :]
    return pixels.view(-1, 3).index_select(0, indices.flatten()).view_as(pixels)


def draw_warps(batch_size: int, affine: float, elastic: float, generator: torch.Generator, *, mirror: bool) -> Tensor:
    """Return a coarse sampling grid for each photo, shape (batch_size, 2, WARP_GRID_SIZE, WARP_GRID_SIZE).

    Each entry of an affine matrix moves by up to `affine`. Each grid point then moves independently, with standard
    deviation `elastic`. Coordinates run from -1 to 1.
    """
    matrices = torch.eye(2, 3) + (torch.rand(batch_size, 2, 3, generator=generator) * 2 - 1) * affine
    if mirror:
        matrices[:, :, 0] *= torch.randint(2, (batch_size, 1), generator=generator) * 2 - 1
    points = functional.affine_grid(matrices, [batch_size, 1, WARP_GRID_SIZE, WARP_GRID_SIZE], align_corners=True)
    return (points + torch.randn(points.shape, generator=generator) * elastic).permute(0, 3, 1, 2)


def apply_warps(images: Tensor, warps: Tensor) -> Tensor:
    """Resample images or feature maps, shape (N, C, H, W), on the grids from `draw_warps`. Returns float32."""
    with torch.autocast(images.device.type, enabled=False):
        grid = functional.interpolate(warps, images.shape[2:], mode="bilinear", align_corners=True).permute(0, 2, 3, 1)
        warped = functional.grid_sample(images.float(), grid, padding_mode="border", align_corners=True)
    return warped.contiguous(memory_format=torch.channels_last)
