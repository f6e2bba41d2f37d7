"""Which device does the work, and at what precision."""

from dataclasses import dataclass
from functools import cache

import torch

from worker.engine.gpu_claim import claim_gpu

CPU_ENCODING_BATCH_SIZE = 32
GPU_ENCODING_BATCH_SIZE = 256
# The rest is left for activations.
GPU_PRELOAD_FRACTION = 0.5
CPU_PRELOAD_BYTES = 2**30


@dataclass(frozen=True)
class Accelerator:
    device: torch.device
    precision: torch.dtype

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def encoding_batch_size(self) -> int:
        """The batch size that frozen layers run at. Kernels, and so their rounding, are selected by batch size."""
        return GPU_ENCODING_BATCH_SIZE if self.is_gpu else CPU_ENCODING_BATCH_SIZE

    def get_preload_limit(self) -> int:
        """Return how many bytes of training inputs may be kept in the device's memory."""
        if not self.is_gpu:
            return CPU_PRELOAD_BYTES
        cached_bytes = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int((torch.cuda.mem_get_info(self.device)[0] + cached_bytes) * GPU_PRELOAD_FRACTION)

    def seed_generators(self, seed: int) -> None:
        """Seed torch's global generators, from which dropout and stochastic depth draw."""
        torch.default_generator.manual_seed(seed)
        if self.is_gpu:
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32)

    def scaler(self) -> torch.amp.GradScaler:
        """Does nothing unless the precision is fp16, whose small gradients would round to zero."""
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == torch.float16)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """From pinned memory, a copy to a GPU does not wait for the work that is queued there."""
        return (tensor.pin_memory() if self.is_gpu and tensor.is_cpu else tensor).to(self.device, non_blocking=True)

    def fault(self) -> str | None:
        """Why it cannot compute, if so. After most CUDA errors, nothing in the process can use the GPU again."""
        try:
            with self.autocast():
                ones = torch.ones(1, 1, 3, 3, device=self.device)
                total = float(torch.conv2d(ones, ones) + (ones @ ones).sum())
        except RuntimeError as error:
            return str(error).partition("\n")[0]
        return None if total == 9 + 27 else "It computes wrong results."

    def describe(self) -> dict[str, str]:
        """Return the properties of this machine that decide how results are rounded."""
        gpu = {}
        if self.is_gpu:
            gpu = {"gpu": torch.cuda.get_device_name(self.device), "cudnn": str(torch.backends.cudnn.version())}
        return {
            "device": self.device.type,
            **gpu,
            "precision": str(self.precision).removeprefix("torch."),
            "threads": str(torch.get_num_threads()),
            "cpu": torch.cpu.get_capabilities()["cpu_name"],
            "cpu_capability": torch.backends.cpu.get_cpu_capability(),
            "encoding_batch_size": str(self.encoding_batch_size),
        }


def _gpu() -> Accelerator:
    gpus = [str(torch.cuda.get_device_properties(at).uuid) for at in range(torch.cuda.device_count())]
    at, _ = claim_gpu(gpus)
    torch.cuda.set_device(at)
    # Equal photos must give equal bytes. TF32 would also round the whole numbers that the exact recipe sums.
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return Accelerator(torch.device("cuda", at), torch.bfloat16 if native else torch.float16)


@cache
def accelerator() -> Accelerator:
    # An operator with no deterministic kernel logs a warning. An error would leave its model's requests unserved.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if torch.cuda.is_available():
        return _gpu()
    # oneDNN also offers bf16 on plain AVX-512, but emulates it there, more slowly than fp32.
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return Accelerator(torch.device("cpu"), torch.bfloat16 if native else torch.float32)
