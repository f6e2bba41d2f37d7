"""What a model with experts keeps of each photo: its frozen features, its pixels, and its features from each expert."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor

from worker.engine.data.cache import PhotoCache
from worker.engine.data.photos import Photos
from worker.engine.models.backbone import Backbone
from worker.engine.models.weights import save_state
from worker.engine.progress import Progress

CHUNK = 256
DIGESTS, DIGEST_BYTES = "digests", 32


@dataclass(frozen=True)
class ExpertFeatures:
    """By digest, since equal pixels have equal features."""

    digests: pd.Index = field(default_factory=lambda: pd.Index([], dtype=str))
    blocks: dict[str, Tensor] = field(default_factory=dict)
    """By the key of the expert."""

    @classmethod
    def load(cls, path: Path, keys: Sequence[str]) -> Self:
        state = load_file(path)
        digests = state[DIGESTS].numpy().tobytes().hex(" ", DIGEST_BYTES).split()
        return cls(pd.Index(digests), {key: state[key] for key in keys})

    def save(self, path: Path) -> None:
        digests = np.frombuffer(bytearray.fromhex("".join(self.digests.tolist())), np.uint8)
        save_state(self.blocks | {DIGESTS: torch.from_numpy(digests)}, path)

    def only(self, keys: Collection[str]) -> Self:
        return replace(self, blocks={key: block for key, block in self.blocks.items() if key in keys})

    def places(self, photos: pd.DataFrame) -> NDArray[np.int64]:
        rows = self.digests.get_indexer(pd.Index(photos["digest"]))
        if self.blocks and (rows < 0).any():
            raise OSError("The store is damaged: the experts' features of a photo are missing.")
        return rows

    def read_at(self, places: NDArray[np.int64]) -> Tensor:
        parts = [block.index_select(0, torch.tensor(places)) for block in self.blocks.values()]
        return torch.cat([torch.empty(len(places), 0, dtype=torch.uint8), *parts], 1)


@dataclass(frozen=True)
class ShardedCache(PhotoCache):
    """Its own folder has the frozen features. The pixels lie beside it, in the same files and slots."""

    image_side: int
    experts: ExpertFeatures = field(default_factory=ExpertFeatures)

    @property
    def frozen(self) -> PhotoCache:
        return PhotoCache(self.folder, self.shape)

    @property
    def pixels(self) -> PhotoCache:
        return PhotoCache(_pixels_beside(self.folder), (self.image_side, self.image_side, 3))

    def take_in(self, files: Sequence[int], pixels: Tensor, encode: Callable[[Tensor], Tensor]) -> None:
        self.frozen.take_in(files, pixels, encode)
        self.pixels.folder.mkdir(exist_ok=True)
        self.pixels.append(files, pixels.numpy())

    def places(self, photos: pd.DataFrame) -> NDArray[np.int64]:
        return np.column_stack([self.frozen.places(photos), self.experts.places(photos)])

    def read_at(self, places: NDArray[np.int64]) -> Tensor:
        return torch.cat([self.frozen.read_at(places[:, :2]), self.experts.read_at(places[:, 2])], 1)

    def carry_over(self, photos: pd.DataFrame, folder: Path) -> pd.DataFrame:
        """The experts' features are not carried, but saved with the sums."""
        self.pixels.carry_over(photos, _pixels_beside(folder))
        return self.frozen.carry_over(photos, folder)

    def through(self, backbone: Backbone, photos: pd.DataFrame, progress: Progress) -> Self:
        """With the features of these photos alone, from that backbone's experts. Only what it lacks is computed."""
        photos, known = photos.drop_duplicates("digest"), self.experts
        digests = pd.Index(photos["digest"])
        rows = known.digests.get_indexer(digests)
        keys = self._get_keys(backbone)
        kept = [key for key in keys if key in known.blocks]
        blocks = {key: known.blocks[key][torch.from_numpy(rows)] for key in kept}
        for key, features in self._encoded(backbone, kept, photos[rows < 0], progress).items():
            blocks[key][torch.from_numpy(rows < 0)] = features
        blocks |= self._encoded(backbone, [key for key in keys if key not in kept], photos, progress)
        ordered = {key: blocks[key] for key in keys} if len(photos) else {}
        return replace(self, experts=ExpertFeatures(digests, ordered))

    def _encoded(
        self, backbone: Backbone, keys: Sequence[str], photos: pd.DataFrame, progress: Progress
    ) -> dict[str, Tensor]:
        if not keys or photos.empty:
            return {}
        chunks: list[tuple[Tensor, ...]] = []
        for batch in Photos(photos, self.pixels, {}).in_order(CHUNK):
            progress("encoding photos", len(chunks) * CHUNK, len(photos))
            chunks.append(self._encode_pixels(backbone, keys, batch.inputs))
        return {key: torch.cat(parts).cpu() for key, parts in zip(keys, zip(*chunks, strict=True), strict=True)}

    def _get_keys(self, backbone: Backbone) -> list[str]:
        """Return the key of each block of features that `backbone` learned."""
        return list(backbone.experts)

    def _encode_pixels(self, backbone: Backbone, keys: Sequence[str], pixels: Tensor) -> tuple[Tensor, ...]:
        return backbone.encode_by(keys, pixels)


def _pixels_beside(folder: Path) -> Path:
    return folder.with_name("pixels")


def features_beside(sums_file: Path) -> Path:
    return sums_file.with_name("expert-features.safetensors")
