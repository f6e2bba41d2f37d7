import os
from collections.abc import Iterator
from functools import partial

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from app.api.parameters import Paging, RowId, TheService
from app.api.responses import attachment
from app.auth.dependencies import Admin, Anyone, Operator, WeightsReader
from app.models import service as models
from app.models.serving import open_weights
from expunge.schemas.inputs import ModelConvert, ModelCreate, ModelEnrol, ModelRetire
from expunge.schemas.responses import Holder, ModelResponse, Page, VersionResponse

CHUNK_BYTES = 2**20

router = APIRouter(prefix="/v1/models", tags=["models"])


@router.post("", status_code=202)
def create_model(params: ModelCreate, service: TheService, token: Operator, response: Response) -> ModelResponse:
    """Trains or imports a model. The name of one that failed can be used again."""
    models.add_model(service, params, token)
    response.headers["Location"] = f"{router.prefix}/{params.name}"
    return models.get_model(service, params.name, token)


@router.get("")
def list_models(service: TheService, token: Anyone, paging: Paging) -> Page[ModelResponse]:
    return models.list_models(service, paging, token)


@router.get("/{name}")
def get_model(name: RowId, service: TheService, token: Anyone) -> ModelResponse:
    return models.get_model(service, name, token)


@router.post("/{name}/convert", status_code=202)
def convert_model(name: RowId, params: ModelConvert, service: TheService, token: Operator) -> ModelResponse:
    """Moves a `finetune` model to the `exact`, `hybrid` or `sharded` recipe, under the same name."""
    models.convert(service, name, params, token)
    return models.get_model(service, name, token)


@router.post("/{name}/enrol", status_code=202)
def enrol_people(name: RowId, params: ModelEnrol, service: TheService, token: Operator) -> ModelResponse:
    """Adds people or photos. An `exact` model takes them in at once, and others train what they must."""
    models.enrol(service, name, params, token)
    return models.get_model(service, name, token)


@router.post("/{name}/cancel", status_code=202)
def cancel_change(name: RowId, service: TheService, token: Operator) -> ModelResponse:
    """Ends a build, an enrolment or a conversion. A model that was being built fails, and its name is free again."""
    models.cancel(service, name, token)
    return models.get_model(service, name, token)


@router.post("/{name}/retire", status_code=202)
def retire_model(name: RowId, _: ModelRetire, service: TheService, token: Admin) -> ModelResponse:
    """Destroys every version of a model. Requests that wait for it are certified."""
    models.retire(service, name, token)
    return models.get_model(service, name, token)


@router.get("/{name}/versions")
def list_versions(name: RowId, service: TheService, _: Anyone, paging: Paging) -> Page[VersionResponse]:
    """Their history only. The weights of earlier versions no longer exist."""
    return models.list_versions(service, name, paging)


@router.get("/{name}/holders")
def list_holders(name: RowId, service: TheService, _: Anyone) -> Page[Holder]:
    """Who has downloaded the weights, and who must replace their copy."""
    return Page(items=models.list_holders(service, name), next=None)


@router.get("/{name}/weights", response_class=StreamingResponse)
def get_weights(name: RowId, service: TheService, token: WeightsReader) -> Response:
    """The current version, as one safetensors file. No call serves an earlier one."""
    version, file = open_weights(service, name, token)

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")

    headers = {"Content-Length": str(os.fstat(file.fileno()).st_size), "ETag": f'"{version.sha256}"'}
    return attachment(f"{name}-v{version.number}.safetensors", chunks(), "application/octet-stream", **headers)
