"""The device check's decisions. CUDA's responses are mocked, so these tests need no GPU."""

from unittest.mock import Mock

import pytest
import torch

from worker.engine import gpu_check
from worker.engine.device import Accelerator
from worker.engine.gpu_check import UnusableDeviceError, check_device, find_gpu_assignment

CPU = Accelerator(torch.device("cpu"), torch.float32)
SLURM_JOB = {"SLURM_JOB_ID": "7"}


@pytest.mark.parametrize("has_device_file", [False, True])
@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0"}, "CUDA_VISIBLE_DEVICES=0"),
        ({"CUDA_VISIBLE_DEVICES": "1,-1"}, "CUDA_VISIBLE_DEVICES=1,-1"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, "CUDA_VISIBLE_DEVICES=GPU-8932f937"),
        ({"CUDA_VISIBLE_DEVICES": "cuda:0"}, "CUDA_VISIBLE_DEVICES=cuda:0"),
        ({"CUDA_VISIBLE_DEVICES": "", "NVIDIA_VISIBLE_DEVICES": "all"}, None),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, None),
        (SLURM_JOB, None),
        (SLURM_JOB | {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, None),
        (SLURM_JOB | {"NVIDIA_VISIBLE_DEVICES": "all"}, None),
        (SLURM_JOB | {"SLURM_GPUS_ON_NODE": "0"}, None),
        (SLURM_JOB | {"SLURM_JOB_GPUS": "0", "CUDA_VISIBLE_DEVICES": ""}, None),
        (SLURM_JOB | {"SLURM_JOB_GPUS": "0"}, "SLURM_JOB_GPUS=0"),
        (SLURM_JOB | {"SLURM_STEP_GPUS": "2,3"}, "SLURM_STEP_GPUS=2,3"),
        (SLURM_JOB | {"SLURM_GPUS_ON_NODE": "1"}, "SLURM_GPUS_ON_NODE=1"),
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, "NVIDIA_VISIBLE_DEVICES=all"),
    ],
)
def test_variables_take_precedence_over_device_files(environment, expected, has_device_file, tmp_path):
    if has_device_file:
        (tmp_path / "nvidia0").touch()
    assert find_gpu_assignment(environment, tmp_path) == expected


@pytest.mark.parametrize("environment", [{}, *({"NVIDIA_VISIBLE_DEVICES": value} for value in ("", "none", "void"))])
def test_only_a_numbered_device_file_assigns_a_gpu(environment, tmp_path):
    for name in ("nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    assert find_gpu_assignment(environment, tmp_path) is None
    (tmp_path / "nvidia3").touch()
    assert find_gpu_assignment(environment, tmp_path) == str(tmp_path / "nvidia3")


def get_error_message():
    with pytest.raises(UnusableDeviceError) as raised:
        check_device()
    return str(raised.value)


def test_a_cpu_only_build_fails_only_if_a_gpu_is_assigned(monkeypatch):
    monkeypatch.setattr(gpu_check, "accelerator", lambda: CPU)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "CPU-only build" in get_error_message()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert check_device() == CPU.describe()


@pytest.mark.parametrize("fails_in_selection", [False, True])
def test_an_old_driver_is_reported_with_the_required_cuda_version(fails_in_selection, monkeypatch):
    cause = "The NVIDIA driver on your system is too old (found version 12040)."
    failing_call = Mock(side_effect=RuntimeError(f"{cause}\nException raised from device_count_impl"))
    monkeypatch.setattr(gpu_check, "accelerator", failing_call if fails_in_selection else lambda: CPU)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", failing_call)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    message = get_error_message()
    assert cause in message
    assert "driver for CUDA 13.0 or later" in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("capability", "has_kernels"),
    [((6, 1), False), ((7, 0), False), ((7, 5), True), ((8, 9), True), ((12, 1), True), ((13, 0), False)],
)
def test_a_gpu_fault_names_the_capability_only_if_the_build_lacks_kernels(capability, has_kernels, monkeypatch):
    gpu = Mock(device=torch.device("cuda", 1), fault=lambda: "CUDA error: test fault")
    monkeypatch.setattr(gpu_check, "accelerator", lambda: gpu)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Test GPU")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_120"])
    message = get_error_message()
    assert "cuda:1 (Test GPU): CUDA error: test fault" in message
    assert ("compute capability {}.{}".format(*capability) in message) != has_kernels


def test_a_cpu_fault_is_reported(monkeypatch):
    monkeypatch.setattr(gpu_check, "accelerator", lambda: CPU)
    monkeypatch.setattr(torch, "conv2d", Mock(side_effect=RuntimeError("could not create a primitive")))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "on the CPU: could not create a primitive" in get_error_message()
