"""Runs a network over many photos."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from worker.engine.algebra import product
from worker.engine.data.entries import NO_ROW
from worker.engine.data.photos import Photos
from worker.engine.device import accelerator
from worker.engine.errors import DivergedError
from worker.engine.models.backbone import Backbone
from worker.engine.models.heads import Heads, Outputs
from worker.engine.models.network import Network
from worker.engine.progress import Progress, unwatched

BATCH, STORED_BATCH = 64, 2048
OVERFLOW = 1e15
MAX_LOGITS = 2**24
BLOCK_LOGITS = 2**18


class Summary(NamedTuple):
    """What is kept of outputs. Thousands of photos' logits for 100,000 identities would fill the memory."""

    features: Tensor
    best: dict[str, Tensor]
    """By head: the row with the highest logit."""
    confidence: Tensor
    """Of the first head, by whichever measure was asked for."""
    logits: dict[str, Tensor]
    """Of each head but `identity`."""


@torch.no_grad()
def features_of(backbone: Backbone, photos: Photos, progress: Progress = unwatched) -> Tensor:
    backbone.eval()
    features = [torch.empty(0, backbone.width, device=accelerator().device)]
    size = STORED_BATCH if backbone.grids else max(BATCH, accelerator().encoding_batch_size)
    for batch in photos.in_order(size):
        with accelerator().autocast():
            features.append(batch.inputs if backbone.grids else backbone(batch.inputs))
        progress("testing", min((len(features) - 1) * size, len(photos)), len(photos))
    return torch.cat(features)


def outputs_of(network: Network, photos: Photos, progress: Progress = unwatched) -> Outputs:
    """On the CPU."""
    return _read(network.heads, features_of(network.backbone, photos, progress))


def _read(heads: Heads, features: Tensor) -> Outputs:
    features = features.to(accelerator().device, torch.float32)
    return Outputs(require_sane(features.cpu()), {name: compute_logits(head, features) for name, head in heads.items()})


@torch.no_grad()
def compute_logits(head: nn.Module, features: Tensor) -> Tensor:
    """`features` are float32 on the device. The result is on the CPU."""
    with torch.autocast(features.device.type, enabled=False):
        logits = product(features, head.weight).add_(head.bias) if type(head) is nn.Linear else head(features)
    return require_sane(logits.cpu())


def outputs_in_parts(heads: Heads, features: Tensor) -> Iterator[tuple[slice, Outputs]]:
    """On the CPU, each with its photos' places. There is always one."""
    size = max(1, MAX_LOGITS // len(next(heads.parameters())))
    for start in range(0, max(len(features), 1), size):
        yield slice(start, start + size), _read(heads, features[start : start + size])


def summary_of(heads: Heads, features: Tensor, measure: Callable[[Tensor], Tensor] | None = None) -> Summary:
    best, kept, confidence = defaultdict(list), defaultdict(list), [torch.empty(0)]
    for _, outputs in outputs_in_parts(heads, features):
        confidence += [measure_in_blocks(measure, outputs.first)] if measure else []
        for head, logits in outputs.logits.items():
            # NumPy's argmax is vectorised, and torch's is not.
            best[head].append(torch.from_numpy(logits.numpy().argmax(1)))
            if head != "identity":
                kept[head].append(logits)
    rows, scores = ({head: torch.cat(parts) for head, parts in each.items()} for each in (best, kept))
    return Summary(features.cpu().float(), rows, torch.cat(confidence), scores)


def measure_in_blocks(measure: Callable[[Tensor], Tensor], logits: Tensor) -> Tensor:
    """Applies a row-wise `measure` to blocks whose temporary copies fit in the CPU cache, and cause no page faults."""
    return torch.cat([measure(block) for block in logits.split(max(1, BLOCK_LOGITS // logits.shape[1]))])


def require_sane(values: Tensor) -> Tensor:
    # Finite weights can still overflow, and a statistic of NaNs would compare as neither high nor low.
    if values.numel() and not all(bound.abs() < OVERFLOW for bound in values.aminmax()):
        raise DivergedError("The model has diverged: its outputs overflow, or are not numbers.")
    return values


def accuracy_of(network: Network, photos: Photos) -> float:
    """Of its first head, on the photos that have a label for it."""
    right = outputs_of(network, photos).first.argmax(1) == photos.first
    return float(right[photos.first != NO_ROW].double().mean())
