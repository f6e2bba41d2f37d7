"""The part of a network that turns pixels into features."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from worker.engine.device import accelerator
from worker.engine.errors import InputError
from worker.engine.models import bottleneck, experts
from worker.engine.models.backbones import State, empty_trunk, is_resnet, under, versioned, wrong_size
from worker.engine.models.card import Card
from worker.engine.models.convolutions import speed_up_small_maps
from worker.engine.models.encoding import map_fixed_batches, select_gpu_batch_size
from worker.engine.models.families import family_of
from worker.engine.models.families.onnx_encoders import ONNX
from worker.engine.models.quantising import quantised

LAYERS = ("layer1", "layer2", "layer3", "layer4")
OUTPUT = "output"
FEATURE_SCALE = 2048
EXPERTS = "experts."
# The stem and layer1.
EARLY_STAGE_COUNT = 2


def example_input(card: Card, photos: int) -> Tensor:
    if width := card.embedding_width:
        return torch.ones(photos, width)
    return torch.full((photos, card.preprocessing.size, card.preprocessing.size, 3), 128, dtype=torch.uint8)


class Backbone(nn.Module):
    """From uint8 pixels, shaped (photos, height, width, 3), or from embeddings, to features."""

    mean: Tensor
    std: Tensor

    def __init__(self, card: Card, state: State) -> None:
        super().__init__()
        self.grids = dict(card.grids)
        self._image_size = card.preprocessing.size
        self._is_onnx = card.architecture == ONNX
        self._family, self.trunk = family_of(card.architecture), empty_trunk(card)
        self.width, self._takes_embeddings = self._family.width(self.trunk), bool(card.embedding_width)
        self._is_cut = bool(self.grids) and is_resnet(card.architecture) and OUTPUT not in self.grids
        unused = self._cut_to_grids(card) if self._is_cut else ()
        # Copied, since training must not write into the caller's tensors.
        used = {name: tensor.clone() for name, tensor in state.items() if not name.startswith(unused)}
        self.bottleneck: nn.Module = nn.Identity()
        if narrow := under(bottleneck.PREFIX, used):
            if card.layout:
                self.bottleneck, self.width = bottleneck.hidden_layers(self.width, card.layout)
            else:
                self.bottleneck = bottleneck.empty_bottleneck(self.width, len(narrow["0.weight"]))
                self.width = len(narrow["0.weight"])
            self.bottleneck.load_state_dict(narrow, assign=True)
        self.frozen_width = self.width
        self.experts = nn.ModuleDict(
            {key: experts.Expert(self.trunk, card.preprocessing.size) for key in card.expert_keys}
        )
        self.experts.load_state_dict(under(EXPERTS, used), assign=True)
        self.width += sum(experts.expert_width(self.trunk) for _ in self.experts)
        own = {name: tensor for name, tensor in used.items() if not name.startswith((bottleneck.PREFIX, EXPERTS))}
        self.trunk.load_state_dict(versioned(own, self.trunk), assign=True)
        # A matrix product may round a row by its place, and stored features must not depend on that.
        if not self.grids:
            speed_up_small_maps(self.trunk)
        for name in ("mean", "std"):
            values = torch.tensor(getattr(card.preprocessing, name)).view(1, 3, 1, 1) * 255
            self.register_buffer(name, values, persistent=False)
        self.to(accelerator().device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        if not self._is_cut and self.grids.keys() - {OUTPUT}:
            self.width = self.frozen_width = self.try_out(card).shape[1]

    @torch.no_grad()
    def try_out(self, card: Card) -> Tensor:
        """The features of a grey photo. Some architectures take only some sizes."""
        try:
            return self.forward(example_input(card, 1).to(self.mean.device))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise wrong_size(card, error) from error

    def _cut_to_grids(self, card: Card) -> tuple[str, ...]:
        """Drops the layers that neither give features nor are the start of experts, and returns their names."""
        stages: list[dict[str, Any]] = self.trunk.feature_info
        channels = {stage["module"]: stage["num_chs"] for stage in stages}
        self.width = sum(channels[layer] * side**2 for layer, side in card.grids)
        self._layers = LAYERS[: LAYERS.index(max(self.grids)) + 1]
        unused = tuple(layer for layer in LAYERS[len(self._layers) :] if not (card.shards and layer in experts.OWN))
        for layer in unused:
            delattr(self.trunk, layer)
        return unused

    def weights(self) -> State:
        added = self.bottleneck.state_dict(prefix=bottleneck.PREFIX) | self.experts.state_dict(prefix=EXPERTS)
        return {**self.trunk.state_dict(), **added}

    def stages(self) -> list[list[nn.Parameter]]:
        """The trunk's weights from the input on: a ResNet has its stem and four layers."""
        return self._family.stages(self.trunk)

    def forward(self, pixels: Tensor) -> Tensor:
        if self._takes_embeddings:
            # Scaled first, since the squares of very large or small numbers are out of float32's range.
            return quantised(pixels / pixels.abs().amax(1, keepdim=True))
        images = self.normalised(pixels)
        if self._is_cut:
            return self._grid_features(self.early_maps(images))
        return quantised(self._frozen_features(images)) if self.grids else self.of_normalised(images)

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2) - self.mean) / self.std

    def of_normalised(self, images: Tensor) -> Tensor:
        features: Tensor = self.bottleneck(self._family.features(self.trunk, images))
        return features.float()

    def _frozen_features(self, images: Tensor) -> Tensor:
        """Of any trunk. A layer is a quarter of its depth, and each part has the same length."""
        layers = [layer for layer in LAYERS if layer in self.grids]
        maps = self._family.maps(self.trunk, images, [LAYERS.index(layer) + 1 for layer in layers]) if layers else []
        parts = [
            functional.adaptive_avg_pool2d(each.float(), self.grids[layer]).flatten(1)
            for layer, each in zip(layers, maps, strict=True)
        ]
        parts += [self.of_normalised(images)] if OUTPUT in self.grids else []
        if not torch.compiler.is_exporting() and not all(part.isfinite().all() for part in parts):
            raise InputError("The backbone's features of a photo are not numbers. Check its weights and preprocessing.")
        return torch.cat([functional.normalize(part) for part in parts], 1)

    def get_resnet_stages(self) -> nn.Sequential:
        """Return the stem and the layers of a ResNet, up to the last one that has a grid."""
        trunk = self.trunk
        stem = nn.Sequential(trunk.conv1, trunk.bn1, trunk.act1, trunk.maxpool)
        return nn.Sequential(stem, *(getattr(trunk, layer) for layer in self._layers))

    def early_maps(self, images: Tensor) -> Tensor:
        """Return the output of a ResNet's stem and `layer1`."""
        maps: Tensor = self.get_resnet_stages()[:EARLY_STAGE_COUNT](images)
        return maps

    def get_deepest_layer_shape(self) -> tuple[int, int]:
        """Return the channel count and the total stride of the last layer that has a grid."""
        stage = next(stage for stage in self.trunk.feature_info if stage["module"] == self._layers[-1])
        return stage["num_chs"], stage["reduction"]

    def _grid_features(self, early: Tensor) -> Tensor:
        parts = []
        maps = early
        for layer in self._layers:
            maps = maps if layer == LAYERS[0] else getattr(self.trunk, layer)(maps)
            if layer in self.grids:
                pooled = functional.adaptive_avg_pool2d(maps.float(), self.grids[layer])
                parts.append(functional.normalize(pooled.flatten(1).sqrt()))
        frozen = torch.cat(parts, 1).mul(FEATURE_SCALE).round().clamp(max=255)
        return torch.cat([frozen, *(expert(early) for expert in self.experts.values())], 1)

    def encode(self, pixels: Tensor) -> Tensor:
        """What the cache keeps: features if the backbone is frozen, or else the pixels themselves."""
        return self.encode_on_device(pixels).cpu() if self.grids else pixels

    def encode_on_device(self, pixels: Tensor) -> Tensor:
        return map_fixed_batches(self, pixels, self.encoding_batch_size).to(torch.uint8)

    def encode_early_maps(self, pixels: Tensor) -> Tensor:
        """Return `early_maps` of uint8 `pixels`, shape (N, H, W, C), on the device."""

        def compute_maps(batch: Tensor) -> Tensor:
            return self.early_maps(self.normalised(batch)).permute(0, 2, 3, 1)

        return map_fixed_batches(compute_maps, pixels, self.encoding_batch_size)

    def encode_from_early_maps(self, maps: Tensor) -> Tensor:
        """Return what `encode_on_device` gives for the photos whose `encode_early_maps` are `maps`."""

        def compute_features(batch: Tensor) -> Tensor:
            return self._grid_features(batch.permute(0, 3, 1, 2))

        return map_fixed_batches(compute_features, maps, self.encoding_batch_size).to(torch.uint8)

    def encode_by(self, keys: Sequence[str], pixels: Tensor) -> tuple[Tensor, ...]:
        """The features from each of these experts alone, on the device."""

        def features(batch: Tensor) -> Tensor:
            early = self.early_maps(self.normalised(batch))
            return torch.stack([self.experts[key](early) for key in keys], 1)

        return map_fixed_batches(features, pixels, self.encoding_batch_size).to(torch.uint8).unbind(1)

    @cached_property
    def encoding_batch_size(self) -> int:
        if self._takes_embeddings:
            return accelerator().encoding_batch_size
        if accelerator().is_gpu and not self._is_onnx:
            return select_gpu_batch_size(self, self._image_size)
        # On a CPU, a matrix product rounds a photo by its index in a batch. Convolutions and scaling do not.
        return accelerator().encoding_batch_size if self._is_cut else 1
