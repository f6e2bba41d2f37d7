"""The libraries whose networks can be a trunk, the part of a backbone that is not Expunge's own."""

from worker.engine.models.card import EMBEDDING
from worker.engine.models.families.base import Family
from worker.engine.models.families.embeddings import Embeddings
from worker.engine.models.families.hub import cap_timeouts
from worker.engine.models.families.hugging_face import HuggingFace
from worker.engine.models.families.onnx_encoders import ONNX, Onnx
from worker.engine.models.families.timm_models import Timm
from worker.engine.models.families.torchvision_models import Torchvision

cap_timeouts()

BY_PREFIX: dict[str, Family] = {
    "torchvision": Torchvision(),
    "hf": HuggingFace(),
    ONNX: Onnx(),
    EMBEDDING: Embeddings(),
}


def family_of(name: str) -> Family:
    return BY_PREFIX.get(name.partition("/")[0]) or Timm()
