"""Large float32 linear algebra without gradients. On AMD's CPUs, OpenBLAS is up to twice as quick as torch's MKL."""

import torch
from scipy import linalg
from torch import Tensor


def product(left: Tensor, right: Tensor) -> Tensor:
    """left rightᵀ. oneDNN is as quick, but keeps megabytes for each shape, and every erasure brings new shapes."""
    return torch.from_numpy(left.numpy() @ right.detach().numpy().T) if left.is_cpu else left @ right.T


def divided(rows: Tensor, lower: Tensor) -> Tensor:
    """The rows times the inverse of a positive definite matrix, whose lower half is given and may be overwritten."""
    if not rows.is_cpu:
        return torch.cholesky_solve(rows.T, torch.linalg.cholesky(lower)).T.contiguous()
    # Transposed, both are in LAPACK's order, so neither is copied.
    factor = linalg.cho_factor(lower.numpy().T, overwrite_a=True, check_finite=False)
    return torch.from_numpy(linalg.cho_solve(factor, rows.numpy().T, check_finite=False).T)
