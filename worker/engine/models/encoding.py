"""Runs frozen layers so that a photo's result depends on no other photo, and not on its index in a batch."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from worker.engine.device import CPU_ENCODING_BATCH_SIZE, accelerator

# A full batch of larger photos would not fit the memory of a small GPU.
MAX_IMAGE_SIZE_FOR_FULL_BATCH = 256

log = logging.getLogger(__name__)


@torch.no_grad()
def map_fixed_batches(function: Callable[[Tensor], Tensor], inputs: Tensor, batch_size: int) -> Tensor:
    """Apply `function` on the device, under autocast, to batches that are zero-padded to exactly `batch_size`."""
    outputs = []
    for batch in inputs.to(accelerator().device).split(batch_size):
        padding = batch.new_zeros(batch_size - len(batch), *batch.shape[1:])
        with accelerator().autocast():
            outputs.append(function(torch.cat([batch, padding]) if len(padding) else batch)[: len(batch)])
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def select_gpu_batch_size(encode: Callable[[Tensor], Tensor], image_size: int) -> int:
    """Return the largest batch size at which `encode` gives a photo the same result at every index.

    A GPU kernel may split the sums of some output tiles and not of others, so this is measured on a probe image.
    """
    generator = torch.Generator().manual_seed(0)
    probe = torch.randint(256, (1, image_size, image_size, 3), dtype=torch.uint8, generator=generator)
    full_batch_sizes = [accelerator().encoding_batch_size] if image_size <= MAX_IMAGE_SIZE_FOR_FULL_BATCH else []
    for batch_size in (*full_batch_sizes, CPU_ENCODING_BATCH_SIZE):
        features = map_fixed_batches(encode, probe.repeat(batch_size, 1, 1, 1), batch_size)
        if (features == features[0]).all():
            return batch_size
        log.info("In batches of %d, a photo's features depend on its index, so a smaller size is used", batch_size)
    return 1
