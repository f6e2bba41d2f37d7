"""Folders of photos as people really keep them."""

import shutil

import pandas as pd
import pytest
from PIL import Image

PEOPLE = [f"person-{number:03}" for number in range(4)]


@pytest.fixture
def staff(service):
    for person in PEOPLE:
        shutil.copytree(service.root / "faces" / person, service.root / "staff" / person)
    return service.root / "staff"


def roster_of(service, name="model"):
    return pd.read_parquet(service.version_folder(name) / "roster.parquet")


def warned(model, words):
    return next((warning for warning in model["warnings"] if words in warning), "")


def save_again(source, target, scale=1.0):
    with Image.open(source) as photo:
        photo.resize((round(photo.width * scale), round(photo.height * scale))).save(target, quality=80)


def test_recycle_bins_and_loose_photos_are_left_out_and_counted(service, staff):
    clean = service.add("clean", "staff")
    for bin_name in ("#recycle", "$RECYCLE.BIN", "System Volume Information", f"{PEOPLE[0]}/@Recycle"):
        shutil.copytree(service.root / "faces/person-009", staff / bin_name / "deleted")
    for photo in sorted((service.root / "faces/person-008").iterdir())[:3]:
        shutil.copy(photo, staff)
    model = service.add(data="staff")
    assert model["sha256"] == clean["sha256"]
    assert warned(model, "recycle bins").endswith(": 4.")
    assert warned(model, "lie beside").endswith(": 3.")
    assert "a folder of their own" in service.add("flat", "faces/person-008", expect="failed")["error"]


def test_train_and_val_folders_are_a_split_and_not_two_people(service, staff):
    for person in PEOPLE:
        for at, photo in enumerate(sorted((staff / person).iterdir())):
            part = "Test" if person == PEOPLE[3] or at == 0 else "val" if at < 4 else "Train"
            (service.root / "split" / part / person).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, service.root / "split" / part / person)
    counts = service.add(data="split")["counts"]
    assert [counts[what] for what in ("identities", "strangers", "training_photos", "held_out_photos")] == [
        3,
        1,
        18,
        12,
    ]
    shutil.copytree(staff / PEOPLE[0], service.root / "split/extra")
    assert "one part of a split" in service.add("mixed", "split", expect="failed")["error"]
    (staff / PEOPLE[0]).rename(staff / "Val")
    assert service.add("named", "staff")["counts"]["identities"] == 4


def test_heic_photos_are_read_and_a_cut_one_is_named(service, staff):
    for photo in list((staff / PEOPLE[0]).iterdir()):
        save_again(photo, last := photo.with_suffix(".HEIC"))
        photo.unlink()
    assert service.add(data="staff")["counts"]["identities"] == 4
    last.write_bytes(last.read_bytes()[:-200])
    assert last.name in service.add("cut", "staff", expect="failed")["error"]


def test_copies_of_a_picture_stay_on_one_side_of_the_split_and_are_counted(service, staff):
    for photo in list(staff.glob("*/*")):
        save_again(photo, photo.with_name(f"{photo.stem}-again.jpg"))
        save_again(photo, photo.with_name(f"{photo.stem}-large.jpg"), 1.5)
    model = service.add(data="staff")
    roster = roster_of(service)
    sides = roster.groupby(roster["near_path"].str.replace(r"-again|-large", "", regex=True))["role"].nunique()
    assert (len(sides), sides.max()) == (40, 1)
    assert model["counts"]["held_out_photos"] >= 24
    assert ": 120." in warned(model, "copies of one another")


def test_ids_that_differ_only_by_case_or_zeros_are_warned_of(service, staff):
    (staff / PEOPLE[0]).rename(staff / "Person-1")
    assert warned(service.add(data="staff"), "only by case").endswith(": 1.")


def test_near_copies_under_another_id_are_asked_about_and_only_those_confirmed_go_and_stay_out(each_ledger, faces):
    service = each_ledger
    staff = shutil.copytree(faces, service.root / "staff", ignore=shutil.ignore_patterns("*.csv", "person-0[12]*"))
    for at, photo in enumerate(sorted((staff / PEOPLE[0]).iterdir())[:2]):
        save_again(photo, staff / PEOPLE[1] / f"again-{at}.jpg", 0.8)
    assert warned(service.add(data="staff"), "near copies of another identity's")
    service.back_up()
    request = service.erase(PEOPLE[0], expect="needs_review")
    assert request["question"] == "near_copies"
    assert request["near_copies"] == [
        {
            "number": at + 1,
            "identity_id": PEOPLE[1],
            "image_path": f"staff/{PEOPLE[1]}/again-{at}.jpg",
            "copy_of": PEOPLE[0],
        }
        for at in range(2)
    ]
    assert service.client("auditor").get(f"/v1/requests/{request['id']}").json()["near_copies"] == []

    review = f"/v1/requests/{request['id']}/review"
    assert "numbers 1 to 2" in service.post(review, 422, decision="add", copies=[3])["detail"]
    service.client("compliance").post(review, json={"decision": "add", "copies": [2]}).raise_for_status()
    certificate = service.certificate(service.finish(request))
    assert not any("recompressed" in line for line in certificate["not_tested"])
    kept, gone = (service.digests(f"staff/{PEOPLE[1]}/again-{at}.jpg") for at in range(2))
    assert service.photos() & (kept | gone) == kept
    assert not service.holding(b"again-")

    service.restore(ledger=False)
    service.work()
    service.add("fresh", "staff")
    assert service.weights() == service.weights("fresh")


def test_a_photo_in_the_wrong_folder_is_named_to_those_who_may_know_until_the_next_version(service, staff):
    assert service.add("clean", "staff")["misfiled"] == []
    (staff / PEOPLE[1] / "00.jpg").rename(staff / PEOPLE[2] / "stray.jpg")
    model = service.add(data="staff")
    stray = {"identity_id": PEOPLE[2], "image_path": f"staff/{PEOPLE[2]}/stray.jpg", "looks_like": PEOPLE[1]}
    assert model["misfiled"][0] == stray
    assert f"another identity's: {len(model['misfiled'])}." in warned(model, "`misfiled`")
    assert service.client("auditor").get("/v1/models/model").json()["misfiled"] == []
    service.finish(service.post("/v1/requests", model="model", photos=[stray["image_path"]]))
    assert service.model()["misfiled"] == service.holding(b"stray.jpg") == []
