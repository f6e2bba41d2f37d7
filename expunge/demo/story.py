"""The demo's script. It stops with an error if any step does not end as it says."""

import json
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expunge.client import Client
from expunge.demo.faces import draw_people
from expunge.demo.signs import draw_signs
from expunge.display import console, progress_bar, show_model, show_request
from expunge.errors import ExpungeError
from expunge.local import Installation
from expunge.schemas.enums import Decision, ModelStatus, Status
from expunge.schemas.responses import ModelResponse, RequestResponse

PEOPLE, STRANGERS, PHOTOS = 45, 30, 20
IMAGE_SIZE, TUNED_SIZE, SIGN_SIZE, EPOCHS = 64, 32, 48, 8
SHARDS, SHARD_EPOCHS = 4, 3


def run_demo(keep: Path | None, *, people: bool, classes: bool) -> None:
    started = time.monotonic()
    with ExitStack() as stack:
        if keep:
            keep.mkdir(parents=True)
        folder = (keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="expunge-demo-")))).resolve()
        _step("Starting the service")
        settings = {"EXPUNGE_HOME": str(folder / "home"), "EXPUNGE_DATA_ROOT": str(folder / "data")}
        installation = Installation(settings, folder / "service.log")
        url, _ = stack.enter_context(installation.serving())
        token = installation.run("token", "create", "--role", "admin").stdout
        console.print(f"The API is at {url}")
        story = _Story(stack.enter_context(Client(url, token=token)), installation, folder)
        if people:
            _step(f"Drawing {PEOPLE} synthetic people and {STRANGERS} strangers")
            drawn = draw_people(folder / "data" / "faces", people=PEOPLE, strangers=STRANGERS, photos=PHOTOS)
            story.erase_exactly(drawn[7])
            story.erase_by_rebuilding(drawn[20:25])
            story.erase_from_an_age_model(drawn[3])
            story.catch_a_shortcut(drawn[10:20])
        if classes:
            story.erase_a_class("star")
    _step(f"Done in {time.monotonic() - started:.0f} s")
    console.print(f"The files are in {keep}." if keep else "To keep its files: expunge demo --keep expunge-demo")


def _step(title: str) -> None:
    console.print(f"\n== {title}", style="bold cyan")


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise ExpungeError(f"The demo expected {what}, but that did not happen.")


@dataclass(frozen=True)
class _Story:
    client: Client
    installation: Installation
    folder: Path

    def erase_exactly(self, person: str) -> None:
        _step("Building an `exact` model: personal data never reaches its backbone")
        self._add_model("door")
        _step(f"{person} asks to be erased")
        started = time.monotonic()
        accepted = self.client.submit("door", [person], reference="DSR-0001")
        self._outcome(accepted, Status.CERTIFIED)
        console.print(f"  From POST to certificate: {time.monotonic() - started:.1f} s")
        self._verify(accepted, person, accepted.salts[person])

    def erase_by_rebuilding(self, people: list[str]) -> None:
        _step("Training a `hybrid` model: its middle layers learn briefly, so that it is quick to build again")
        self._add_model("lobby", recipe="hybrid", image_size=TUNED_SIZE)
        _step(f"{len(people)} people ask to be erased. One rebuild serves them all")
        started = time.monotonic()
        accepted = self.client.submit("lobby", people)
        self._outcome(accepted, Status.CERTIFIED)
        console.print(f"  From POST to certificate: {time.monotonic() - started:.1f} s")
        self._verify(accepted, people[0], accepted.salts[people[0]])

    def erase_from_an_age_model(self, person: str) -> None:
        _step(f"Training a `sharded` model of age groups: its people are in {SHARDS} shards, each with its own expert")
        self._add_model(
            "ages",
            recipe="sharded",
            task="attribute",
            targets=["age_group"],
            image_size=TUNED_SIZE,
            shards=SHARDS,
            epochs=SHARD_EPOCHS,
        )
        _step(f"{person} asks to be erased from it. Their shard's expert is dropped, and nothing is trained")
        started, accepted = time.monotonic(), self.client.submit("ages", [person])
        self._outcome(accepted, Status.CERTIFIED)
        console.print(f"  From POST to certificate: {time.monotonic() - started:.1f} s")
        _step("That expert is trained again in the background, and the certificate holds for the result too")
        with progress_bar() as watch:
            healed = self.client.wait_until_whole("ages", watch)
        show_model(healed)
        _expect(not healed.pending_shards, "the model to be whole again")
        self._verify(accepted, person, accepted.salts[person])

    def catch_a_shortcut(self, people: list[str]) -> None:
        _step("Training a `finetune` model: its whole network learns from the people")
        before = self._add_model("kiosk", recipe="finetune", image_size=TUNED_SIZE, epochs=EPOCHS)
        _step(f"{len(people)} people ask to be erased, and somebody tries just deleting their rows (`drop_rows`)")
        accepted = self.client.submit("kiosk", people, method="drop_rows")
        self._outcome(accepted, Status.ROLLED_BACK)
        _expect(self.client.model("kiosk").sha256 == before.sha256, "the served model to stay as it was")
        console.print("  The served weights have the same hash as before.")
        _step("The request is still owed, so it is retried with `auto`")
        self._outcome(self.client.retry(accepted.id, method="auto"), Status.CERTIFIED, already_shown=1)
        self._verify(accepted, people[0], accepted.salts[people[0]])

    def erase_a_class(self, sign: str) -> None:
        _step("Training a class model on a catalogue of ten signs")
        data = self.folder / "data"
        draw_signs(data / "catalogue", each=40, street=False)
        draw_signs(data / "street", each=30, street=True, without=[sign])
        draw_signs(data / "street-labelled", each=15, street=True, seed=1)
        before = self._add_model("signs", data="catalogue", task="class", image_size=SIGN_SIZE, epochs=EPOCHS)
        _step(f"A team adapts it to unlabelled street photos, and must not inherit the class '{sign}'")
        accepted = self.client.submit(
            "signs", classes=[sign], target_data="street", audit_data="street-labelled", into="street-signs"
        )
        self._outcome(accepted, Status.CERTIFIED)
        _expect(self.client.model("signs").sha256 == before.sha256, "the source model to stay as it was")
        self._verify(accepted, sign, accepted.salts[sign])

    def _add_model(self, name: str, data: str = "faces", image_size: int = IMAGE_SIZE, **options: Any) -> ModelResponse:
        self.client.add_model(name, data=data, image_size=image_size, **options)
        with progress_bar() as watch:
            model = self.client.wait_for_model(name, watch)
        show_model(model)
        _expect(model.status == ModelStatus.READY, "the model to be ready")
        return model

    def _outcome(self, request: RequestResponse, expected: Status, *, already_shown: int = 0) -> None:
        with progress_bar() as watch:
            request = self.client.wait(request.id, watch)
            if request.probable_twins:
                console.print(
                    "  A subject looks like somebody else. These people are all different, so that is dismissed."
                )
                request = self.client.wait(self.client.review(request.id, Decision.DISMISS).id, watch)
        show_request(request.model_copy(update={"attempts": request.attempts[already_shown:]}), {})
        _expect(request.status == expected, f"the request to be {expected}")

    def _verify(self, request: RequestResponse, person: str, salt: str) -> None:
        _step("An auditor verifies the certificate, the weights and the subject, offline")
        bundle, weights = (self.folder / f"{request.model}{suffix}" for suffix in ("-certificate.json", ".safetensors"))
        key = self.folder / "public.pem"
        bundle.write_text(json.dumps(self.client.certificate(request.id), indent=2))
        key.write_bytes(self.client.public_key())
        self.client.download_weights(str(request.model), weights)
        command = ["verify", bundle, "--key", key, "--weights", weights, "--subject", person, "--salt", salt]
        console.print("$ expunge", *(part.name if isinstance(part, Path) else part for part in command), soft_wrap=True)
        result = self.installation.run(*map(str, command))
        console.print((result.stdout + result.stderr).rstrip(), soft_wrap=True)
        _expect(result.returncode == 0, "the certificate to verify")
