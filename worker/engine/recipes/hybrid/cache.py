"""What a `hybrid` version keeps of each photo: its pixels, and its features before and after training."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from worker.engine.models.backbone import Backbone
from worker.engine.models.backbones import state_digest
from worker.engine.shards.cache import ExpertFeatures, ShardedCache

FEATURES_FILE_NAME = "features.safetensors"


def compute_features_key(backbone: Backbone) -> str:
    """Return the name under which the features from `backbone` are stored, so that they stand in for no other."""
    return state_digest(backbone.trunk.state_dict())


@dataclass(frozen=True)
class HybridCache(ShardedCache):
    """Reads the trained backbone's features, which `experts` holds as a single block."""

    def read_at(self, places: NDArray[np.int64]) -> Tensor:
        return self.experts.read_at(places[:, 2])

    def _get_keys(self, backbone: Backbone) -> list[str]:
        return [compute_features_key(backbone)]

    def _encode_pixels(self, backbone: Backbone, keys: object, pixels: Tensor) -> tuple[Tensor, ...]:
        return (backbone.encode_on_device(pixels),)

    def with_features(self, backbone: Backbone, table: pd.DataFrame, features: Tensor) -> Self:
        """Return this cache with `features` from `backbone`, one row for each row of `table`, and no others."""
        is_first = ~table["digest"].duplicated().to_numpy()
        blocks = {compute_features_key(backbone): features[torch.from_numpy(is_first)]}
        return replace(self, experts=ExpertFeatures(pd.Index(table["digest"][is_first]), blocks))

    def save(self, path: Path) -> None:
        """Write the trained features beside `path`, which is the version's file for sums."""
        self.experts.save(path.with_name(FEATURES_FILE_NAME))
