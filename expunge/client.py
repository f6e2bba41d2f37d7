"""A typed client for the API."""

import hashlib
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx2
from pydantic import BaseModel

from expunge import DEFAULT_URL
from expunge.errors import ExpungeError, RefusedError
from expunge.schemas.enums import Decision, ModelStatus, Status
from expunge.schemas.responses import (
    AcceptedResponse,
    ActionResponse,
    CertificateSummary,
    ChecklistItem,
    ConsentResponse,
    Holder,
    ImportPreview,
    ImportResponse,
    Keys,
    LogItem,
    ModelResponse,
    Page,
    Progress,
    RequestResponse,
    RequestSummary,
    SubjectLookup,
    VersionResponse,
)
from expunge.wording import SIGNING

FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.05, 1.0
WAIT_SECONDS, WATCHED_WAIT_SECONDS = 25, 0.25
# Only connecting is repeated, so nothing is sent twice. The pauses add up to 7.5 s.
CONNECT_RETRIES = 5
# Each page of a search costs a whole search.
LARGEST_PAGES = {"limit": "500"}

Watcher = Callable[[Progress], None]


class Client:
    """Raises `RefusedError` with the service's explanation when a call is refused."""

    def __init__(self, url: str = DEFAULT_URL, *, token: str, await_start: bool = False) -> None:
        """With `await_start`, a call waits some seconds for a service on this machine to start listening."""
        headers = {"Authorization": f"Bearer {token.strip()}"}
        # A proxy from the environment cannot reach this machine's loopback, and must not be handed the token.
        local = httpx2.URL(url).host in ("127.0.0.1", "localhost", "::1")
        transport = httpx2.HTTPTransport(retries=CONNECT_RETRIES) if local and await_start else None
        self._http = httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=not local, transport=transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def add_model(self, name: str, *, data: str | None = None, **options: Any) -> ModelResponse:
        return ModelResponse(**self._json("POST", "/v1/models", json={"name": name, "data": data, **options}))

    def model(self, name: str) -> ModelResponse:
        return ModelResponse(**self._json("GET", _path("models", name)))

    def models(self) -> Iterator[ModelResponse]:
        return self._all(ModelResponse, "/v1/models")

    def wait_for_model(self, name: str, watch: Watcher | None = None) -> ModelResponse:
        """Until its build, enrolment or conversion has ended, and any new version is signed for."""

        def is_busy(model: ModelResponse) -> bool:
            unsigned = model.progress is not None and model.progress.stage == SIGNING
            return model.status == ModelStatus.TRAINING or bool(model.change) or unsigned

        return _poll(lambda: self.model(name), is_busy, watch)

    def wait_until_whole(self, name: str, watch: Watcher | None = None) -> ModelResponse:
        """Until the shards that erasures have dropped are trained again and signed for, or that has failed."""
        return _poll(lambda: self.model(name), lambda model: model.progress is not None, watch)

    def convert(self, name: str, *, recipe: str | None = None, confirm: bool = False) -> ModelResponse:
        params = _given(recipe=recipe, confirm=confirm)
        return ModelResponse(**self._json("POST", _path("models", name, "convert"), json=params))

    def enrol(self, name: str, *, data: str, replace_import: bool = False) -> ModelResponse:
        params = {"data": data, "replace_import": replace_import}
        return ModelResponse(**self._json("POST", _path("models", name, "enrol"), json=params))

    def cancel_change(self, name: str) -> ModelResponse:
        """Ends the model's build, enrolment or conversion."""
        return ModelResponse(**self._json("POST", _path("models", name, "cancel")))

    def retire(self, name: str) -> ModelResponse:
        return ModelResponse(**self._json("POST", _path("models", name, "retire"), json={"confirm": True}))

    def versions(self, name: str) -> Iterator[VersionResponse]:
        """Newest first."""
        return self._all(VersionResponse, _path("models", name, "versions"))

    def holders(self, name: str) -> list[Holder]:
        return list(self._all(Holder, _path("models", name, "holders")))

    def download_weights(self, name: str, path: Path) -> None:
        """The file appears only once it is whole and has the hash that the service gave."""
        partial, digest = path.with_name(f"{path.name}.part"), hashlib.sha256()
        try:
            with self._call("GET", _path("models", name, "weights")) as response, partial.open("wb") as file:
                for chunk in response.iter_bytes():
                    digest.update(chunk)
                    file.write(chunk)
            if digest.hexdigest() not in response.headers["ETag"]:
                raise ExpungeError("The weights that arrived do not have the published hash. Fetch them again.")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def submit(
        self,
        model: str | None,
        identity_ids: list[str] | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> AcceptedResponse:
        """For a whole population, give `None` as the model, and `population=`. Or name `photos=` or `classes=`."""
        params = {"model": model, "identity_ids": identity_ids, **options}
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return AcceptedResponse(**self._json("POST", "/v1/requests", json=params, headers=headers))

    def import_file(
        self, path: Path, *, model: str | None = None, population: str | None = None, record_not_held: bool = False
    ) -> ImportResponse:
        """A CSV or Excel file of requests."""
        target = _given(model=model, population=population, record_not_held=record_not_held)
        return ImportResponse(**self._upload("/v1/requests/import", path, target))

    def preview_file(
        self, path: Path, *, model: str | None = None, population: str | None = None, record_not_held: bool = False
    ) -> ImportPreview:
        """What `import_file` would do. It changes nothing."""
        target = _given(model=model, population=population, record_not_held=record_not_held)
        return ImportPreview(**self._upload("/v1/requests/import/preview", path, target))

    def requests(self, **filters: str | bool | None) -> Iterator[RequestSummary]:
        return self._all(RequestSummary, "/v1/requests", **filters)

    def search_requests(
        self, *, reference: str | None = None, identity_id: str | None = None, **filters: str | bool | None
    ) -> Iterator[RequestSummary]:
        """By any part of the reference, or by a person's ID. It takes the filters of `requests`."""
        search = _given(reference=reference, identity_id=identity_id)
        return self._pages(RequestSummary, "POST", "/v1/requests/search", filters | LARGEST_PAGES, json=search)

    def extend(
        self,
        request_id: str,
        *,
        months: int,
        reason: str,
        notified_at: str | None = None,
        idempotency_key: str | None = None,
    ) -> RequestResponse:
        params = {"months": months, "reason": reason, "notified_at": notified_at}
        path, headers = _path("requests", request_id, "extend"), _given(**{"Idempotency-Key": idempotency_key})
        return RequestResponse(**self._json("POST", path, json=params, headers=headers))

    def checklist(self, request_id: str) -> list[ChecklistItem]:
        return list(self._all(ChecklistItem, _path("requests", request_id, "checklist")))

    def tick(self, request_id: str, item: str, *, done: bool = True) -> list[ChecklistItem]:
        answer = self._json("POST", _path("requests", request_id, "checklist"), json={"item": item, "done": done})
        return Page[ChecklistItem](**answer).items

    def look_up(self, identity_id: str, *, population: str | None = None) -> list[SubjectLookup]:
        search = {"identity_id": identity_id, "population": population}
        return Page[SubjectLookup](**self._json("POST", "/v1/subjects/lookup", json=search)).items

    def record_consent(self, population: str, identity_id: str, *, note: str) -> ConsentResponse:
        params = {"population": population, "identity_id": identity_id, "note": note}
        return ConsentResponse(**self._json("POST", "/v1/consents", json=params))

    def request(self, request_id: str, *, wait: float | None = None) -> RequestResponse:
        """With `wait`, the service holds the call for up to so many seconds while the request is queued or runs."""
        return RequestResponse(**self._json("GET", _path("requests", request_id), params=_given(wait=wait)))

    def wait(self, request_id: str, watch: Watcher | None = None) -> RequestResponse:
        """Until the request is finished, or needs a person."""
        wait = WATCHED_WAIT_SECONDS if watch else WAIT_SECONDS
        return _poll(
            lambda: self.request(request_id, wait=wait),
            lambda request: request.status in (Status.QUEUED, Status.RUNNING),
            watch,
        )

    def cancel(self, request_id: str) -> RequestResponse:
        return RequestResponse(**self._json("POST", _path("requests", request_id, "cancel")))

    def retry(self, request_id: str, *, method: str | None = None) -> RequestResponse:
        return RequestResponse(**self._json("POST", _path("requests", request_id, "retry"), json={"method": method}))

    def review(
        self, request_id: str, decision: Decision, *, classes: list[str] | None = None, copies: list[int] | None = None
    ) -> AcceptedResponse:
        params = _given(decision=decision, classes=classes, copies=copies)
        return AcceptedResponse(**self._json("POST", _path("requests", request_id, "review"), json=params))

    def certificate(self, request_id: str) -> Any:
        """The bundle that `expunge verify` reads."""
        return self._json("GET", _path("requests", request_id, "certificate"))

    def certificate_pdf(self, request_id: str) -> bytes:
        return self._bytes("GET", _path("requests", request_id, "certificate.pdf"))

    def certificates(self, **filters: str | None) -> Iterator[CertificateSummary]:
        return self._all(CertificateSummary, "/v1/certificates", **filters)

    def search_certificates(
        self, *, reference: str | None = None, identity_id: str | None = None, **filters: str | None
    ) -> Iterator[CertificateSummary]:
        """By the whole reference, or by a person's ID. It takes the filters of `certificates`."""
        search = _given(reference=reference, identity_id=identity_id)
        return self._pages(CertificateSummary, "POST", "/v1/certificates/search", filters | LARGEST_PAGES, json=search)

    def public_key(self) -> bytes:
        return self._bytes("GET", "/v1/keys/current.pem")

    def keys(self) -> Keys:
        return Keys(**self._json("GET", "/v1/keys"))

    def actions(self, *, token_id: str | None = None) -> Iterator[ActionResponse]:
        return self._all(ActionResponse, "/v1/actions", token_id=token_id)

    def checkpoint(self) -> str:
        return self._bytes("GET", "/v1/log/checkpoint").decode()

    def log_entries(self) -> Iterator[LogItem]:
        return self._all(LogItem, "/v1/log/entries")

    def _all[Item: BaseModel](self, kind: type[Item], path: str, **filters: str | bool | None) -> Iterator[Item]:
        return self._pages(kind, "GET", path, filters)

    def _pages[Item: BaseModel](
        self, kind: type[Item], method: str, path: str, filters: Mapping[str, object], **options: Any
    ) -> Iterator[Item]:
        cursor = None
        while True:
            page = self._json(method, path, params=_given(**filters, cursor=cursor), **options)
            yield from map(kind.model_validate, page["items"])
            if (cursor := page["next"]) is None:
                return

    def _upload(self, path: str, file: Path, target: dict[str, Any]) -> Any:
        return self._json("POST", path, params=target, content=file.read_bytes(), timeout=600)

    def _json(self, method: str, path: str, **options: Any) -> Any:
        return json.loads(self._bytes(method, path, **options))

    def _bytes(self, method: str, path: str, **options: Any) -> bytes:
        with self._call(method, path, **options) as response:
            return response.read()

    @contextmanager
    def _call(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                    explained = response.headers.get("Content-Type") == "application/problem+json"
                    detail = response.json()["detail"] if explained else f"The server answered {response.status_code}."
                    raise RefusedError(response.status_code, detail)
                yield response
        except httpx2.TransportError as error:
            raise ExpungeError(
                f"Nothing answers at {self._http.base_url} ({error}). Start `expunge serve`, or set EXPUNGE_URL."
            ) from error


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


def _poll[Polled: (ModelResponse, RequestResponse)](
    fetch: Callable[[], Polled], busy: Callable[[Polled], bool], watch: Watcher | None
) -> Polled:
    started = asked = time.monotonic()
    while busy(response := fetch()):
        if watch and response.progress:
            watch(response.progress)
        # A twentieth of the wait so far: prompt for a quick job, and no burden during a long one.
        interval = min(max((asked - started) / 20, FIRST_POLL_SECONDS), LAST_POLL_SECONDS)
        time.sleep(max(asked + interval - time.monotonic(), 0))
        asked = time.monotonic()
    return response
