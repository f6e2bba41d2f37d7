"""What `expunge predict` says of each photo."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from worker.engine.data.entries import TARGET
from worker.engine.data.images import decode
from worker.engine.data.manifest import manifest_embeddings
from worker.engine.device import accelerator
from worker.engine.errors import InputError
from worker.engine.models.card import Card
from worker.engine.models.heads import Outputs
from worker.engine.models.network import Network

Prediction = dict[str, object]


@torch.no_grad()
def predict(network: Network, files: Sequence[Path]) -> list[Prediction]:
    """For each image, or if the model takes embeddings, for each row of these Parquet files."""
    predictions: list[Prediction] = []
    for batch in batched(_inputs(network.card, files), accelerator().encoding_batch_size, strict=False):
        cached = network.backbone.encode(torch.from_numpy(np.stack([values for _, values in batch])))
        with accelerator().autocast():
            outputs = network.read(cached.to(accelerator().device))
        predictions += ({"image": name, **said} for (name, _), said in zip(batch, _said(network, outputs), strict=True))
    return predictions


def _inputs(card: Card, files: Sequence[Path]) -> Iterator[tuple[str, NDArray[Any]]]:
    for file in files:
        if not (width := card.embedding_width):
            yield str(file), decode(file, card.preprocessing, name=str(file)).pixels
            continue
        if not file.is_file() or file.suffix.lower() != ".parquet":
            raise InputError(f"This model takes embeddings, and '{file}' is no Parquet file. Give one that has them.")
        for number, (photo_id, embedding) in enumerate(manifest_embeddings(file), 1):
            if len(embedding) != width:
                raise InputError(f"'{file}' has embeddings of {len(embedding):,} numbers. This model takes {width:,}.")
            yield photo_id or f"{file}:{number}", embedding


def _said(network: Network, outputs: Outputs) -> Iterator[Prediction]:
    best = {}
    for head, labels in network.card.heads.items():
        confidences, rows = (each.tolist() for each in outputs.logits[head].softmax(1).max(1))
        best[head] = [{"label": labels[row], "confidence": sure} for row, sure in zip(rows, confidences, strict=True)]
    for at, (first, known) in enumerate(zip(next(iter(best.values())), network.known(outputs).tolist(), strict=True)):
        if network.card.targets:
            yield first | {"targets": {head.removeprefix(TARGET): said[at] for head, said in best.items()}}
        else:
            age = {"age_group": best["age"][at]["label"]} if "age" in best else {}
            yield first | {"label": first["label"] if known else None, "closest": first["label"], **age}
