"""What the journal and the log keep, and what a bundle vouches for."""

import json
import re
from base64 import b64decode

import pytest
from safetensors.torch import load, save_file

from app.certificates.rotation import rotate_key
from app.certificates.signing import Signer
from app.core.tables import Base
from app.recovery.event_types import RECORD_TYPES
from app.storage.journal import files_in
from expunge.errors import NotVerifiedError
from tests.harness import sha256
from worker.engine.audit.look_alikes import Match
from worker.engine.audit.two_samples import Likeness
from worker.engine.errors import InputError

LABELS = [f"person-{number:03}" for number in range(12)]
# Changing a table changes its events. Add an upgrade to its record type, and then its new line here.
EVENT_FIELDS = {
    ("key_fingerprints", 1): "68e2c92d",
    ("handovers", 1): "a71193da",
    ("tokens", 1): "6205afc2",
    ("actions", 1): "e5834d4b",
    ("sign_ins", 1): "9f8db568",
    ("models", 3): "6cefdce1",
    ("jobs", 3): "a4801923",
    ("versions", 2): "b53f99ee",
    ("members", 1): "00340d7c",
    ("erased_photos", 1): "fc27ced7",
    ("downloads", 1): "4589dc4b",
    ("certificates", 1): "f64e7157",
    ("requests", 4): "e1d4ccd9",
    ("subjects", 1): "912b9aa2",
    ("attempts", 1): "90edc4c5",
    ("consents", 1): "22785010",
    ("opendsr_requests", 1): "27d766fe",
    ("log_entries", 2): "8ec190ac",
    ("log_nodes", 1): "bf7df58c",
    ("log_head", 1): "e9313269",
    ("webhooks", 2): "67a3428e",
    ("deliveries", 1): "53e1d706",
}


def readable_journal(service):
    """With all encrypted text decrypted."""
    text = "".join(path.read_text() for path in files_in(service.service.journal.folder))
    return text + " ".join(map(service.service.id_key.decrypt, re.findall(r"gAAAA[\w=-]+", text)))


def add_import(service):
    service.add("trained", recipe="finetune", epochs=1, population="other")
    save_file(load(service.weights("trained")), service.root / "own.safetensors")
    fields = {"weights": "own.safetensors", "labels": LABELS, "strangers": ["person-015"], "image_size": 32}
    service.back_up()
    service.post("/v1/models", name="model", data="faces", **fields)


def test_the_journal_never_has_an_id_even_under_the_services_own_key(service, monkeypatch):
    add_import(service)
    service.work()
    assert service.model()["status"] == "ready"
    next((service.root / "faces/person-003").iterdir()).write_bytes(b"torn")
    assert "person-003" in service.add("broken", expect="failed")["error"]
    match = Match("person-002", 10, 10, 10, Likeness(1, 0), Likeness(0, 9))
    monkeypatch.setattr("worker.jobs.erase.look_alikes", lambda _: {"person-001": match})
    request = service.erase("person-001", reference="DSR-9", expect="needs_review")
    assert "DSR-9" in readable_journal(service)
    assert "person-0" not in readable_journal(service)

    service.restore(store=False)
    assert service.finish(request, "needs_review")["probable_twins"] == {"person-001": "person-002"}


def test_an_import_whose_labels_a_restore_lost_says_so(service):
    add_import(service)
    service.tick()
    service.restore(store=False)
    service.work()
    assert "Add the model again" in service.model()["error"]


def test_an_attempts_error_reaches_compliance_and_neither_the_log_nor_a_certificate(service, monkeypatch):
    def fails(*_):
        raise InputError("'person-002/03.jpg' cannot be used.")

    service.add()
    with monkeypatch.context() as patch:
        patch.setattr("worker.engine.methods.subtract.Subtract.run", fails)
        request = service.erase("person-001", expect="rolled_back")
    assert "person-002" in request["reason"]
    assert "person-002" not in service.client("auditor").get(f"/v1/requests/{request['id']}").text
    service.post(f"/v1/requests/{request['id']}/retry")
    certificate, log = service.certificate(service.finish(request)), service.http.get("/v1/log/entries").text
    assert "rollback" in log
    assert "person-002" not in log + json.dumps(certificate) + service.stored()["ledger"].decode()


def test_each_event_has_the_fields_that_its_version_promises():
    found = {
        (name, kind.event_version()): " ".join(sorted(kind.__table__.columns.keys()))
        for name, kind in RECORD_TYPES.items()
    }
    assert {key: sha256(fields.encode())[:8] for key, fields in found.items()} == EVENT_FIELDS
    seen = set()
    for kind in RECORD_TYPES.values():
        table = Base.metadata.tables[kind.__tablename__]
        seen.add(table)
        assert {key.column.table for key in table.foreign_keys} <= seen


@pytest.fixture
def forged(service):
    """A bundle from before a rotation's last link, and a link to other weights that the retired key has signed."""
    service.add()
    request, retired = service.erase("person-001"), Signer.open(service.service)
    service.erase("person-002")
    rotate_key(service.service)
    bundle = service.bundle(request)
    link = json.loads(b64decode(bundle["later_versions"][-1]["payload"]))
    link["predicate"]["model"] |= {"version": 4, "parent": {"version": 3, "sha256": sha256(service.weights())}}
    link["subject"][0]["digest"]["sha256"] = sha256(b"any weights")
    return bundle, link, retired


def test_a_retired_key_cannot_add_a_later_version(service, forged):
    bundle, link, retired = forged
    service.verify(bundle, service.weights())
    bundle["later_versions"].append(retired.sign(link))
    for proofs in (bundle["later_version_proofs"], bundle["later_version_proofs"] * 2):
        with pytest.raises(NotVerifiedError):
            service.verify(bundle | {"later_version_proofs": proofs}, b"any weights")


def test_in_a_format_1_bundle_only_links_that_the_newest_key_signed_count(service, forged):
    bundle, link, retired = forged
    bundle |= {"format": 1, "later_versions": [*bundle["later_versions"], retired.sign(link)]}
    del bundle["later_version_proofs"]
    assert "retired key" in " ".join(service.verify(bundle).not_checked)
    with pytest.raises(NotVerifiedError, match="neither"):
        service.verify(bundle, b"any weights")

    request = service.erase("person-003")
    service.erase("person-004")
    service.verify(service.bundle(request) | {"format": 1}, service.weights())


@pytest.mark.parametrize("depth", [300, 100_000])
def test_deeply_nested_json_is_refused_wherever_a_body_takes_any(service, depth):
    service.add()
    request = service.submit("person-001")
    nested = '{"a":' * depth + "1" + "}" * depth
    bodies = {
        "/v1/requests": f'{{"model": "model", "identity_ids": ["person-001"], "settings": {nested}}}',
        f"/v1/requests/{request['id']}/retry": f'{{"settings": {nested}}}',
        "/v1/models": f'{{"name": "deep", "data": "faces", "grids": {nested}}}',
        "/v2/requests": f'{{"extensions": {nested}}}',
    }
    for path, body in bodies.items():
        answer = service.http.post(path, content=body, headers={"Content-Type": "application/json"})
        assert answer.status_code in (400, 422), path
