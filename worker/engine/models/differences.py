"""Measures how two weights files differ."""

import json
from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open

from worker.engine.models.weights import CARD_KEY


@dataclass(frozen=True)
class TensorDifference:
    name: str
    max_absolute: float | None
    relative_norm: float | None
    """The L2 norm of the difference over the larger of the two norms. Both are None if the shapes differ."""


@dataclass(frozen=True)
class WeightsDifference:
    tensor_count: int
    tensors: list[TensorDifference]
    """The tensors that differ: first those that one file lacks or shapes otherwise, then by `relative_norm`."""
    card_fields: list[str]
    """The names of the card's fields that differ. Their values may be IDs."""


def compare_weights(published_file: Path, rebuilt_file: Path) -> WeightsDifference:
    """Compare two Expunge weights files, tensor by tensor."""
    with safe_open(published_file, "pt") as published, safe_open(rebuilt_file, "pt") as rebuilt:
        published_card, rebuilt_card = (json.loads(file.metadata()[CARD_KEY]) for file in (published, rebuilt))
        names = {*published.keys(), *rebuilt.keys()}
        common_names = set(published.keys()).intersection(rebuilt.keys())
        unmatched_names = names - common_names
        differences = []
        for name in sorted(common_names):
            expected, actual = (file.get_tensor(name).double() for file in (published, rebuilt))
            if expected.shape != actual.shape:
                unmatched_names.add(name)
            elif not expected.equal(actual):
                error = expected - actual
                relative_norm = error.norm() / expected.norm().maximum(actual.norm())
                differences.append(TensorDifference(name, float(error.abs().max()), float(relative_norm)))
    differences.sort(key=lambda difference: difference.relative_norm or 0, reverse=True)
    return WeightsDifference(
        len(names),
        [*(TensorDifference(name, None, None) for name in sorted(unmatched_names)), *differences],
        sorted(name for name in published_card | rebuilt_card if published_card.get(name) != rebuilt_card.get(name)),
    )
