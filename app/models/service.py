"""Adding and reading models, and changes to them other than erasures."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.auth import actions
from app.auth.tables import Token
from app.core.errors import ConflictError, InvalidError
from app.core.paging import Pager
from app.jobs.service import discard_work, fail_change, running_requests
from app.jobs.workers import job_progress
from app.models.catalogue import default_recipe, get_closed_form_recipes, recipe_for
from app.models.promotion import NewVersion, is_withheld, make_current
from app.models.queries import current_version, find_model, has_data, holders, lock_model, model_named, under_data_root
from app.models.tables import Model, Version, main_accuracy
from app.service import Service
from app.storage.store import PhotoList
from app.subjects.membership import held_by
from expunge.photo_files import FOLDER_MANIFESTS
from expunge.schemas.enums import Change, Level, ModelStatus
from expunge.schemas.inputs import ModelConvert, ModelCreate, ModelEnrol
from expunge.schemas.responses import Holder, ModelResponse, Page, Progress, VersionResponse
from expunge.wording import SIGNING, STORE_FAULTS, WITHHELD

NOT_MADE = "The request that was to make it ended without a result. That request says why, and can be retried."


def model_response(
    service: Service, session: Session, token: Token, model: Model, *, in_list: bool = False
) -> ModelResponse:
    version = current_version(session, model)
    facts = version.facts if version else {}
    warnings, error = list(model.warnings), None

    def photo_list(name: PhotoList) -> Any:
        shown = token.sees_file_names and not in_list
        return service.store.photo_list(model.id, version.job_id, name) if version and shown else []

    if shared := facts.get("counts", {}).get("shared_photos"):
        warnings.append(
            f"Duplicate photos: {shared} filed under more than one identity. Erasing any of them removes every copy."
        )
    if misfiled := facts.get("counts", {}).get("misfiled_photos"):
        warnings.append(
            f"Photos that look like another identity's: {misfiled}. Look at those under `misfiled`. Erasing a person "
            "misses a photo of them that is filed under somebody else, so erase any such photo by its path."
        )
    if model.status == ModelStatus.FAILED or model.encrypted_error:
        readable = model.encrypted_error if token.sees_file_names else None
        error = service.id_key.decrypt(readable) if readable else "The cause is withheld, since it may name people."
    if model.store_fault:
        error = " ".join(filter(None, [STORE_FAULTS[model.store_fault], error]))
    elif model.source_id and model.status == ModelStatus.FAILED:
        error = NOT_MADE
    status, figures = model.status, facts.get("accuracy", {})
    busy = status == ModelStatus.TRAINING or model.change or (model.pending_shards and not model.heal_after)
    progress = job_progress(session, model.id) if busy else None
    if version and version.envelope is None and not model.store_fault:
        # Until then, no certificate's chain reaches these weights.
        progress = Progress(stage=SIGNING)
    if version and not model.store_fault and is_withheld(session, version):
        status, warnings = ModelStatus.TRAINING, [*warnings, WITHHELD]
        progress = progress or Progress(stage="waiting until those who asked are erased")
    return model.to_response(
        ModelResponse,
        status=status,
        sha256=version.sha256 if version else None,
        accuracy=main_accuracy(facts),
        age_accuracy=figures.get("age"),
        target_accuracy=dict(figures.get("targets", ())),
        known_named=figures.get("known_named"),
        strangers_named=figures.get("strangers_named"),
        training_accuracy=facts.get("training_accuracy"),
        counts=facts.get("counts", {}),
        warnings=warnings,
        duplicates=photo_list("shared-photos") if shared else [],
        misfiled=photo_list("misfiled-photos") if misfiled else [],
        error=error,
        progress=progress,
    )


def version_response(version: Version) -> VersionResponse:
    return version.to_response(
        VersionResponse,
        level=version.level if version.cause == "erase" else None,
        accuracy=main_accuracy(version.facts),
        identities=version.facts.get("counts", {}).get("identities"),
    )


@contextmanager
def _idle(service: Service, name: str, token: Token, action: str) -> Iterator[Model]:
    with service.ledger.write() as session:
        model = lock_model(session, find_model(session, name).id)
        if model.status != ModelStatus.READY or model.change:
            state = f"busy with another change ({model.change})" if model.change else model.status
            raise ConflictError(f"The model '{name}' is {state}. Only a ready one can be changed.")
        if model.store_fault or not has_data(session, model):
            raise ConflictError(f"The store has no training photos of '{name}', so it cannot be trained again.")
        model.crashes, model.encrypted_error = 0, None
        actions.record(session, token, action, name)
        yield model


def convert(service: Service, name: str, params: ModelConvert, token: Token) -> None:
    recipe, confirm = params.recipe or default_recipe("conversion"), params.confirm
    if recipe not in get_closed_form_recipes():
        raise InvalidError(
            f"recipe: a model cannot be converted to '{recipe}'. Use one of: {', '.join(get_closed_form_recipes())}."
        )
    with _idle(service, name, token, "model.convert" if confirm else "model.preview") as model:
        if model.recipe in get_closed_form_recipes():
            raise ConflictError(
                f"The model '{name}' has the {model.recipe} recipe already. To change that, add a new model."
            )
        if model.scrambled_age:
            raise ConflictError("An exact model cannot meet this model's policy of scrambled ages.")
        if confirm and recipe not in (model.conversion or {}):
            raise ConflictError("See both accuracies first: send this without confirm, and wait for the preview.")
        model.change = Change.CONVERT if confirm else Change.PREVIEW
        model.encrypted_params = service.id_key.encrypt(json.dumps({"recipe": recipe}))


def enrol(service: Service, name: str, params: ModelEnrol, token: Token) -> None:
    under_data_root(service.settings, "data", params.data)
    with _idle(service, name, token, "model.enrol") as model:
        if model.import_caveats and not params.replace_import:
            caveats = " ".join(model.import_caveats)
            raise ConflictError(f"Enrolling retrains the imported model. {caveats} To go on, set replace_import.")
        model.change, model.encrypted_params = Change.ENROL, service.id_key.encrypt(params.model_dump_json())
        model.restarts, model.listed = 0, False


def cancel(service: Service, name: str, token: Token) -> None:
    """Ends a build, an enrolment or a conversion. What it had made so far is purged."""
    with service.ledger.write(exclusive=True) as session:
        model = lock_model(session, find_model(session, name).id)
        if not (model.is_building or model.change):
            remedy = "Cancel the request that makes it." if model.status == ModelStatus.TRAINING else ""
            raise ConflictError(f"The model '{name}' has no build or change under way. {remedy}".strip())
        # An erasure that runs ahead of the change goes on, and its end purges the same files.
        if not running_requests(session, model.id):
            discard_work(session, model)
        fail_change(service, model, f"The {'build' if model.is_building else 'change'} was cancelled.")
        actions.record(session, token, "model.cancel", name)


def retire(service: Service, name: str, token: Token) -> None:
    """Needs neither a worker nor the model's files. Requests that wait for it are then certified."""
    with service.ledger.write(exclusive=True) as session:
        model = lock_model(session, find_model(session, name).id)
        if model.status != ModelStatus.READY or model.version is None or model.unsettled_job:
            state = "being purged; try again in a moment" if model.unsettled_job else f"{model.status}, not ready"
            raise ConflictError(f"The model '{name}' is {state}.")
        facts = {"erasure": {"method": "retire"}, "not_tested": []}
        everybody = held_by(session, model.id)
        new = NewVersion(
            parent=model.version, sha256=None, cause="retire", level=Level.EXACT, facts=facts, removed=everybody
        )
        make_current(session, model, discard_work(session, model), new)
        model.encrypted_error = None
        actions.record(session, token, "model.retire", name)


def add_model(service: Service, params: ModelCreate, token: Token) -> None:
    recipe = recipe_for(params)
    paths = {field: under_data_root(service.settings, field, path) for field, path in params.paths.items()}
    with service.ledger.write(exclusive=True) as session:
        model = model_named(session, params.name)
        if model is None:
            model = Model(name=params.name)
            session.add(model)
        elif lock_model(session, model.id).status != ModelStatus.FAILED or model.source_id:
            raise ConflictError(f"A model named '{params.name}' exists already. Choose another name.")
        model.population = params.population or _default_population(paths.get("data") or paths["weights"])
        model.task, model.recipe, model.min_level = params.task, recipe, params.policy.min_level
        model.scrambled_age = params.policy.age == "scrambled"
        model.status, model.encrypted_error, model.crashes = ModelStatus.TRAINING, None, 0
        # An import's weights would hold the same people however often it started again.
        model.restarts, model.listed = int(params.weights is not None), False
        fields = params.model_dump(mode="json", exclude_unset=True)
        ids = {name: fields.pop(name) for name in ("labels", "strangers") if isinstance(fields.get(name), list | dict)}
        model.encrypted_params = service.id_key.encrypt(json.dumps(fields | {"lists_ids": bool(ids)}))
        model.encrypted_ids = service.id_key.encrypt(json.dumps(ids)) if ids else None
        actions.record(session, token, "model.add", params.name)


def _default_population(data: Path) -> str:
    """A folder and the `dataset.csv` that stands for it are one population."""
    return (data.parent if data.name in FOLDER_MANIFESTS else data).as_posix()


def get_model(service: Service, name: str, token: Token) -> ModelResponse:
    with service.ledger.read() as session:
        return model_response(service, session, token, find_model(session, name))


def list_models(service: Service, paging: Pager, token: Token) -> Page[ModelResponse]:
    with service.ledger.read() as session:
        view = partial(model_response, service, session, token, in_list=True)
        return paging.page(session, select(Model), Model.seq, view)


def usable_models(service: Service) -> Sequence[tuple[str, str, str]]:
    """The name, population and task of each that a request can name."""
    usable = select(Model.name, Model.population, Model.task).where(Model.status != ModelStatus.FAILED)
    with service.ledger.read() as session:
        return session.execute(usable.order_by(Model.name)).all()


def model_names(service: Service) -> Sequence[str]:
    return service.ledger.all(select(Model.name).order_by(Model.name))


def list_versions(service: Service, name: str, paging: Pager) -> Page[VersionResponse]:
    with service.ledger.read() as session:
        query = select(Version).where(Version.model_id == find_model(session, name).id)
        return paging.page(session, query, Version.number, version_response)


def list_holders(service: Service, name: str) -> list[Holder]:
    with service.ledger.read() as session:
        return holders(session, find_model(session, name))
