"""The libraries and hardware that determine how this process rounds its results."""

import platform
from functools import cache
from importlib.metadata import version as get_installed_version

import scipy.linalg  # noqa: F401 (loads the BLAS library that threadpoolctl inspects)
import torch
from threadpoolctl import ThreadpoolController

from worker.engine.device import accelerator

LIBRARIES = ("expunge", "torch", "timm", "numpy", "scipy", "pillow")
MAX_THREAD_COUNT = 1024

Environment = dict[str, dict[str, str]]


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _get_software_versions() -> dict[str, str]:
    return {name: get_installed_version(name) for name in LIBRARIES} | {"python": platform.python_version()}


def get_environment() -> Environment:
    """Return the `software` versions and `hardware` properties of this process."""
    hardware = accelerator().describe()
    # SciPy's LAPACK solves the heads on its own thread pool. Apple's Accelerate exposes none.
    if blas_libraries := _get_blas_controller().info():
        hardware["blas_threads"] = str(max(library["num_threads"] for library in blas_libraries))
    return {"software": _get_software_versions(), "hardware": hardware}


def set_thread_counts(hardware: dict[str, str]) -> None:
    """Adopt `threads` and `blas_threads` of a recorded `hardware`, where they are from 1 to `MAX_THREAD_COUNT`."""
    for name, set_count in (
        ("threads", torch.set_num_threads),
        ("blas_threads", lambda count: _get_blas_controller().limit(limits=count)),
    ):
        if (value := hardware.get(name, "")).isdecimal() and 1 <= int(value) <= MAX_THREAD_COUNT:
            set_count(int(value))
