"""What users send."""

import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from expunge.schemas.enums import DEFAULT_BACKBONE, Decision, Level, Question, Regulation
from expunge.sheets import plain_name

MAX_IDS = 10_000
MAX_LABELS = 100_000
MAX_SHARDS = 48
MAX_TARGETS = 100
FALSE_ACCEPT_RATE = 0.05
NOT_TARGETS = ("image_path", "embedding", "identity_id", "photo_id", "split", "image_subset")
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar", ".onnx")


def _id_text(value: object) -> object:
    if type(value) in (int, str):
        return unicodedata.normalize("NFC", str(value).strip())
    return value


def _as_date_text(value: object) -> object:
    # pydantic would read 20270131 as seconds since 1970.
    if isinstance(value, int | float) or (isinstance(value, str) and "-" not in value):
        raise ValueError("give a date such as 2027-01-31, or a time such as 2027-01-31T09:30:00Z")
    return value


def _with_zone(moment: datetime) -> datetime:
    if not 1970 < moment.year < 9999:
        raise ValueError("its year is out of range")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _past(moment: datetime) -> datetime:
    # A day's grace, for a date typed east of Greenwich.
    if moment > datetime.now(UTC) + timedelta(days=1):
        raise ValueError("it lies in the future")
    return moment


def _single_values(settings: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(value, dict | list) for value in settings.values()):
        raise ValueError("each setting is a single value, not a list or an object. GET /v1/methods lists them")
    return settings


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


def describe_fault(where: Sequence[object], message: str) -> str:
    message = message.removeprefix("Value error, ")
    return f"{'.'.join(map(str, where))}: {message}." if where else f"{message[:1].upper()}{message[1:]}."


def first_fault(error: ValidationError) -> str:
    return describe_fault(error.errors()[0]["loc"], error.errors()[0]["msg"])


IdentityId = Annotated[
    str, Field(min_length=1, max_length=256), BeforeValidator(_id_text, json_schema_input_type=str | int)
]
Subjects = Annotated[list[IdentityId], Field(min_length=1, max_length=MAX_IDS)]
PhotoName = Annotated[
    str,
    Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$"),
    BeforeValidator(_id_text, json_schema_input_type=str | int),
]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
TargetName = Annotated[str, Field(pattern=r"^\w[\w ()/-]{0,63}$")]
Line = Annotated[str, Field(min_length=1, max_length=500, pattern=r"^[^\x00-\x1f]*$")]
Moment = Annotated[datetime, BeforeValidator(_as_date_text), AfterValidator(_with_zone)]
PastMoment = Annotated[Moment, AfterValidator(_past)]
Note = Annotated[str, Field(max_length=2000)]
Overrides = Annotated[dict[str, Any], AfterValidator(_single_values)]
Share = Annotated[float, Field(gt=0, le=1)]
Channel = Annotated[float, Field(ge=0, le=1)]


class Input(BaseModel):
    """A misspelt field is refused, never ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Policy(Input):
    min_level: Level = Level.AUDITED
    age: Literal["like_strangers", "scrambled"] = "like_strangers"


class Preprocessing(Input):
    """What is left out takes its default: the backbone's own mean and deviation, no crop, bilinear."""

    mean: tuple[Channel, Channel, Channel] | None = None
    std: tuple[Share, Share, Share] | None = None
    crop: Annotated[float, Field(ge=0.1, le=1)] | None = None
    interpolation: Literal["bilinear", "bicubic"] | None = None


class Training(Input):
    """Defaults: Adam at 0.001, shifts of 8%, and batches of 64 without mirroring, or for classes of 32 with it.

    A `sharded` model takes batches of 32, and a `hybrid` one batches of 48 at 0.002. Both warp their photos, in
    proportion to the shift.
    """

    learning_rate: Share | None = None
    batch_size: Annotated[int, Field(ge=2, le=4096)] | None = None
    shift: Annotated[float, Field(ge=0, le=0.5)] | None = None
    mirror: bool | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = Field(default=None, description="Of every draw. By default 0.")


Layer = Literal["layer1", "layer2", "layer3", "layer4", "output"]
Labels = Annotated[list[IdentityId], Field(min_length=2, max_length=MAX_LABELS)]
Activation = Literal["relu", "gelu", "silu", "hardswish", "leaky_relu", "tanh", "none"]


class ModelCreate(Input):
    model_config = _example(name="door", data="staff", image_size=112)

    name: Name
    data: Line | None = Field(
        default=None,
        description="A folder of identity or class folders, or a manifest. A class import needs none.",
    )
    task: Literal["identity", "class", "attribute"] = "identity"
    targets: Annotated[list[TargetName], Field(min_length=1, max_length=MAX_TARGETS)] | None = Field(
        default=None, description="For `task: attribute`: the manifest's columns to predict. By default, `label`."
    )
    false_accept_rate: Share | None = Field(
        default=None,
        description="For `task: identity`: the share of strangers' photos that may be given a name. By default 0.05.",
    )
    recipe: Name | None = Field(
        default=None, description="`exact`, `hybrid`, `sharded` or `finetune`. The default depends on task and data."
    )
    shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] | None = Field(
        default=None, description="For `sharded`. More of them heal sooner, and make inference cost more. By default 8."
    )
    image_size: int = Field(default=224, ge=32, le=1024)
    epochs: Annotated[int, Field(ge=1, le=1000)] | None = None
    backbone: Line = Field(
        default=DEFAULT_BACKBONE,
        description="A timm model, `torchvision/NAME`, `hf/NAME`, or a weights or `.onnx` file under the data root.",
    )
    architecture: Line = Field(default="resnet18", description="Of a backbone that is given as a file.")
    backbone_never_saw_subjects: bool = Field(
        default=False, description="Your declaration, for a backbone given as a file, and for `initial_weights`."
    )
    grids: Annotated[dict[Layer, Annotated[int, Field(ge=1, le=16)]], Field(min_length=1)] | None = None
    weights: Line | None = Field(default=None, description="A checkpoint to import, under the data root.")
    labels: Labels | dict[TargetName, Labels] | None = Field(
        default=None, description="One for each row of an import's head. With several `targets`, a list for each."
    )
    initial_weights: Line | None = Field(
        default=None, description="A file for an import's retraining to start from, in place of public weights."
    )
    head_layers: dict[Line, Line] = Field(
        default_factory=dict, description="For each of an import's heads, its layer. Needed only where that is unclear."
    )
    head_activation: Activation | None = Field(
        default=None, description="In an import's head of several layers. By default `relu`."
    )
    trainer: Name | None = Field(
        default=None, description="Your own code for retraining an import: an entry point in `expunge.trainers`."
    )
    trainer_never_saw_subjects: bool = Field(
        default=False,
        description="Your declaration that it starts from weights that never saw the subjects, and reads nothing else.",
    )
    preprocessing: Preprocessing = Preprocessing()
    training: Training | None = None
    strangers: Line | Annotated[int, Field(ge=0, strict=True)] | list[IdentityId] | None = Field(
        default=None, description="A path to other people's photos, or how many or which identities to leave untrained."
    )
    population: Line | None = None
    policy: Policy = Policy()

    @property
    def backbone_file(self) -> str | None:
        return self.backbone if PurePosixPath(self.backbone).suffix.lower() in WEIGHTS_SUFFIXES else None

    @property
    def declared_file(self) -> str | None:
        """The weights that training starts from, if they are the user's own."""
        return self.initial_weights or self.backbone_file

    @property
    def encodes_with_onnx(self) -> bool:
        return self.backbone.lower().endswith(".onnx")

    @property
    def network(self) -> str:
        """The name of the backbone's architecture, which may also name its public weights."""
        return "onnx" if self.encodes_with_onnx else self.architecture if self.backbone_file else self.backbone

    @property
    def paths(self) -> dict[str, str]:
        named = {
            "data": self.data,
            "weights": self.weights,
            "backbone": self.backbone_file,
            "initial_weights": self.initial_weights,
            "strangers": self.strangers,
        }
        return {field: path for field, path in named.items() if isinstance(path, str)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.data and not (self.weights and self.task == "class"):
            raise ValueError("give data, the photos to train on. Only an import with task: class can do without")
        if self.targets and self.task != "attribute":
            raise ValueError("targets are for task: attribute. Set that, or leave them out")
        columns = [plain_name(name) for name in (*(self.targets or ()), *NOT_TARGETS)]
        if len(set(columns)) < len(columns):
            raise ValueError(f"give each target once, and none of {', '.join(NOT_TARGETS)}")
        if self.false_accept_rate and self.task != "identity":
            raise ValueError("false_accept_rate is for task: identity, whose models name people. Leave it out")
        if self.policy.age == "scrambled" and self.task == "attribute":
            raise ValueError("a model that is oddly wrong about somebody gives them away. Leave out policy.age")
        if bool(self.weights) != bool(self.labels):
            raise ValueError("an import needs both weights and labels, one label for each row of its head, in order")
        if self.weights and isinstance(self.strangers, int):
            raise ValueError("an import's strangers must be people whom it never saw, so give their IDs or a path")
        return self

    @model_validator(mode="after")
    def _usable_weights(self) -> Self:
        if not self.weights and (self.initial_weights or self.head_layers or self.head_activation):
            raise ValueError("initial_weights, head_layers and head_activation are for an import, so give weights too")
        targets = (self.targets or ["label"]) if self.task == "attribute" else []
        if (set(self.labels) != set(targets)) if isinstance(self.labels, dict) else self.labels and len(targets) > 1:
            raise ValueError(
                'labels must be one list, or for an attribute model a list for each of its targets, as in {"mood": '
                '["calm", "cross"]}'
            )
        if self.initial_weights and self.backbone_file:
            raise ValueError("with initial_weights, backbone must name the architecture, and not a second file")
        if self.weights and any(path.lower().endswith(".onnx") for path in (self.weights, self.declared_file or "")):
            raise ValueError(
                "an ONNX file cannot be trained, so it cannot be part of an import. Import a PyTorch checkpoint, or "
                "give an ONNX encoder as the backbone of a new model"
            )
        if self.encodes_with_onnx and set(self.grids or ()) - {"output"}:
            raise ValueError("an ONNX encoder gives only its output, so leave out grids")
        if self.declared_file and not self.backbone_never_saw_subjects:
            raise ValueError(
                "nobody can be erased from a backbone or initial weights of your own. If they were never trained on "
                "the people in this data, set backbone_never_saw_subjects; certificates will record that you said so"
            )
        return self

    @model_validator(mode="after")
    def _usable_trainer(self) -> Self:
        if self.trainer and not (self.weights and self.data):
            raise ValueError("a trainer retrains an import from its photos, so give weights and data too")
        if self.trainer and (self.epochs or self.training):
            raise ValueError("a trainer has its own settings, so leave out epochs and training")
        if self.trainer and not self.trainer_never_saw_subjects:
            raise ValueError(
                "the service cannot see what a trainer reads. If it starts from weights that never saw the people in "
                "this data, and reads only the photos that it is given, set trainer_never_saw_subjects; certificates "
                "will record that you said so"
            )
        if self.trainer_never_saw_subjects and not self.trainer:
            raise ValueError("trainer_never_saw_subjects is about a trainer, so name one")
        return self


class Target(Input):
    model: Name | None = None
    population: Line | None = Field(
        default=None, description="Instead of a model: each of its models that held these people."
    )
    record_not_held: bool = Field(default=False, description="Record IDs that were never held, instead of refusing.")

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.model is None) == (self.population is None):
            raise ValueError("give either model or population")
        return self


class Discovery(Input):
    count: int = Field(ge=1, le=MAX_IDS, description="How many classes the target is thought to lack.")


class RequestCreate(Target):
    model_config = _example(model="door", identity_ids=["007"], reference="DSR-1042", received_at="2026-12-31")

    identity_ids: Subjects | None = None
    photos: Annotated[list[PhotoName], Field(min_length=1, max_length=MAX_IDS)] | None = Field(
        default=None, description="Single photos, for a model of any task: paths under the data root, or `photo_id`s."
    )
    classes: Subjects | None = Field(default=None, description="By name, for a model with `task: class`.")
    discover: Discovery | None = Field(
        default=None, description="Instead of classes: find those that the target lacks."
    )
    target_data: Line | None = Field(default=None, description="Images of the new domain, in any layout.")
    audit_data: Line | None = Field(default=None, description="Labelled images that no method sees.")
    into: Name | None = Field(default=None, description="A new model to make. Without it, the model is replaced.")
    method: Name = "auto"
    settings: Overrides = Field(default_factory=dict, description="Overrides of the method's settings.")
    reference: Note | None = None
    received_at: PastMoment | None = Field(
        default=None, description="When the person asked. UTC unless it has an offset."
    )
    regulation: Regulation = Field(default=Regulation.GDPR, description="The law that sets the deadline.")

    @property
    def subjects(self) -> list[str]:
        return self.identity_ids or self.photos or self.classes or []

    @property
    def task(self) -> str:
        return "identity" if self.identity_ids else "photo" if self.photos else "class"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(each is not None for each in (self.identity_ids, self.photos, self.classes, self.discover)) != 1:
            raise ValueError("give one of identity_ids, photos, classes and discover")
        if not self.target_data and (self.audit_data or self.into or self.discover):
            raise ValueError("audit_data, into and discover need target_data, the images to adapt to")
        if self.target_data and (self.identity_ids or self.photos or self.population or self.record_not_held):
            raise ValueError(
                "target_data is for classes of one model, without identity_ids, photos, population or record_not_held"
            )
        return self


class Adaptation(Input):
    """What the ledger keeps of a request with target data, for its worker."""

    target_data: str
    audit_data: str | None
    discover: Discovery | None


class ModelRetire(Input):
    confirm: Literal[True] = Field(description="Every version of the model is destroyed for good.")


class RequestExtend(Input):
    model_config = _example(months=2, reason="Forty requests arrived in one week.")

    months: int = Field(ge=1, le=2)
    reason: Annotated[Note, Field(min_length=1)]
    notified_at: PastMoment | None = Field(default=None, description="When the person was told. Today, if left out.")


class ModelEnrol(Input):
    model_config = _example(data="staff/joined-in-march")

    data: Line = Field(description="A folder of identity folders, or a manifest, under the data root.")
    replace_import: bool = Field(default=False, description="Agree that a retraining replaces imported weights.")


class PersonSearch(Input):
    model_config = _example(identity_id="007")

    identity_id: IdentityId
    population: Line | None = None


class ConsentCreate(Input):
    model_config = _example(population="staff", identity_id="007", note="Form signed on 2027-01-02.")

    population: Line
    identity_id: IdentityId
    note: Annotated[Note, Field(min_length=1)] = Field(description="Where the consent is on file.")


class WebhookCreate(Input):
    model_config = _example(url="https://example.com/hooks/expunge")

    url: Line


class ModelConvert(Input):
    model_config = _example(confirm=False)

    recipe: Name | None = Field(default=None, description="`exact` (the default), `hybrid` or `sharded`.")
    confirm: bool = Field(
        default=False, description="Without it, the model stays as it is and both accuracies are shown."
    )


class RequestRetry(Input):
    model_config = _example(method="auto")

    method: Name | None = None
    settings: Overrides | None = None


class RequestReview(Input):
    model_config = _example(decision="dismiss")

    decision: Decision
    question: Question | None = Field(
        default=None, description="If given, the decision is refused for any other question."
    )
    classes: Subjects | None = Field(default=None, description="For `which_classes`: these, instead of all candidates.")
    copies: Annotated[list[int], Field(min_length=1, max_length=MAX_IDS)] | None = Field(
        default=None, description="For `near_copies`: the numbers of those to add, instead of all."
    )


class ChecklistTick(Input):
    model_config = _example(item="source_files", done=True)

    item: Line
    done: bool = True


class RequestSearch(Input):
    model_config = _example(reference="dsr-10")

    identity_id: IdentityId | None = None
    reference: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] | None = Field(
        default=None,
        description="Any part of it, in any letter case. Or the first 8 or more characters of a request's ID.",
    )

    @model_validator(mode="after")
    def _narrow(self) -> Self:
        if not (self.identity_id or self.reference):
            raise ValueError("give identity_id or reference")
        return self


class CertificateSearch(RequestSearch):
    model_config = _example(reference="DSR-1042")

    reference: Note | None = Field(default=None, description="All of it, in any letter case.")
    model: Name | None = None
