"""Checks that the selected device computes, and that an assigned GPU is not replaced by the CPU."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import torch

from expunge.errors import ExpungeError
from worker.engine.device import accelerator

DEVICE_DIRECTORY = Path("/dev")
# Values of CUDA_VISIBLE_DEVICES that select the CPU. Some Slurm releases set NoDevFiles in a job without a GPU.
# Any other invalid value, such as "cuda:0", also hides every GPU from CUDA, and is reported as an error.
NO_GPU_PATTERN = re.compile(r"|-\d.*|none|void|NoDevFiles", re.IGNORECASE)
SLURM_GPU_VARIABLES = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE")
CPU_REMEDY = 'To use the CPU instead, set CUDA_VISIBLE_DEVICES="".'


class UnusableDeviceError(ExpungeError):
    """The process cannot compute on its device. The message gives the cause and the remedy."""


def check_device() -> dict[str, str]:
    """Select the device, run a test computation on it, and return `Accelerator.describe()`.

    Raises UnusableDeviceError if the computation fails, or if a GPU is assigned and torch selects the CPU.
    """
    try:
        selected = accelerator()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        raise UnusableDeviceError(f"The GPU is unusable. {_explain_cuda_error(error)} {CPU_REMEDY}") from error
    if not selected.is_gpu and (assignment := find_gpu_assignment(os.environ, DEVICE_DIRECTORY)):
        raise UnusableDeviceError(
            f"A GPU is assigned to this process ({assignment}), but torch cannot use it. "
            f"{_explain_unavailable_cuda()} {CPU_REMEDY}"
        )
    if fault := selected.fault():
        if selected.is_gpu:
            raise UnusableDeviceError(f"{_explain_gpu_fault(selected.device, fault)} {CPU_REMEDY}")
        raise UnusableDeviceError(f"torch cannot compute on the CPU: {fault.rstrip('.')}. Reinstall torch.")
    return selected.describe()


def find_gpu_assignment(environment: Mapping[str, str], device_directory: Path) -> str | None:
    """Return the variable or device file that assigns a GPU to this process, or None if it has no GPU."""
    if (cuda_devices := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        return None if NO_GPU_PATTERN.fullmatch(cuda_devices.strip()) else f"CUDA_VISIBLE_DEVICES={cuda_devices}"
    # A Slurm job sees the device files of all GPUs on its node, so only its allocation counts.
    if "SLURM_JOB_ID" in environment:
        for name in SLURM_GPU_VARIABLES:
            value = environment.get(name)
            # SLURM_GPUS_ON_NODE is a count. The other variables list indices, where 0 is a GPU.
            if value and (name, value) != ("SLURM_GPUS_ON_NODE", "0"):
                return f"{name}={value}"
        return None
    if (container_devices := environment.get("NVIDIA_VISIBLE_DEVICES", "")) not in ("", "none", "void"):
        return f"NVIDIA_VISIBLE_DEVICES={container_devices}"
    # "void" does not rule out a GPU: NVIDIA's container toolkit sets it when it injects device files through CDI.
    return min(map(str, device_directory.glob("nvidia[0-9]*")), default=None)


def _explain_unavailable_cuda() -> str:
    """Return the cause and remedy for `torch.cuda.is_available()` being False."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a CPU-only build. Install a CUDA build of torch."
    try:
        # is_available() returns only a bool, whereas init() raises the driver's error.
        torch.cuda.init()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return _explain_cuda_error(error)
    return "CUDA was unavailable when the device was selected, and is available now. Restart the process."


def _explain_cuda_error(error: Exception) -> str:
    cause = str(error).partition("\n")[0].rstrip(". ")
    cuda_major_version = str(torch.version.cuda).partition(".")[0]
    return (
        f"CUDA failed to initialize: {cause}. torch {torch.__version__} needs an NVIDIA driver for CUDA "
        f"{cuda_major_version}.0 or later. Check that `nvidia-smi` lists the GPU and shows such a CUDA version; "
        "otherwise install a newer driver, or a torch build for the installed one."
    )


def _explain_gpu_fault(device: torch.device, fault: str) -> str:
    """Return the cause and remedy for a GPU that CUDA initializes, but on which `Accelerator.fault()` is `fault`."""
    major, minor = torch.cuda.get_device_capability(device)
    cause = f"torch cannot compute on {device} ({torch.cuda.get_device_name(device)}): {fault.rstrip('.')}."
    architectures = " ".join(torch.cuda.get_arch_list())
    built_capabilities = [divmod(int(number), 10) for number in re.findall(r"sm_(\d+)", architectures)]
    # A kernel runs on GPUs of the same major version and an equal or later minor version.
    if built_capabilities and not any((major, 0) <= built <= (major, minor) for built in built_capabilities):
        return (
            f"{cause} The GPU has compute capability {major}.{minor}, and torch {torch.__version__} has kernels only "
            f"for {architectures}. Install a torch build for this GPU, or select another with CUDA_VISIBLE_DEVICES."
        )
    return f"{cause} Check the GPU's free memory, compute mode and errors with `nvidia-smi -q`."
