import json

import pandas as pd
import pytest
from safetensors.torch import load
from typer.testing import CliRunner

from expunge.cli.main import cli
from worker.engine.models.weights import load_network

TARGETS = ["age_group", "Hair colour"]
ATTRIBUTE = {"task": "attribute", "targets": TARGETS, "population": "faces", "recipe": "exact"}


@pytest.fixture
def table(faces):
    """Hair colour is missing for some photos, and only person-003 has green hair."""
    rows = pd.read_csv(faces / "dataset.csv").drop(columns="split")
    rows["Hair colour"] = [None if at % 7 == 0 else ("red", "grey")[at // 10 % 2] for at in range(len(rows))]
    rows.loc[rows["identity_id"] == "person-003", "Hair colour"] = "green"
    return rows


def saved(service, rows, name="labels"):
    rows.to_csv(service.root / f"faces/{name}.csv", index=False)
    return f"faces/{name}.csv"


def network_of(service, name="model"):
    (service.folder / "weights").write_bytes(service.weights(name))
    return load_network(service.folder / "weights")


def certified(service, request):
    """On so few strangers, accuracy can fall by chance."""
    service.work()
    for part in service.request(request)["requests"] or [service.request(request)]:
        if part["question"] == "accuracy_loss":
            service.post(f"/v1/requests/{part['id']}/review", decision="accept")
    return service.finish(request)


def strangers_of(service, name="model"):
    roster = pd.read_parquet(service.version_folder(name) / "roster.parquet")
    return set(roster.loc[roster["role"] == "stranger", "identity"])


def test_erasing_people_gives_a_new_models_bytes_and_drops_only_labels_that_were_theirs_alone(each_ledger, table):
    service = each_ledger
    model = service.add(data=saved(service, table), **ATTRIBUTE)
    strangers = strangers_of(service)
    assert 0 < len(strangers) < 6
    assert (model["recipe"], model["counts"]["identities"]) == ("exact", 22 - len(strangers))
    assert list(model["target_accuracy"]) == TARGETS
    assert model["accuracy"] == model["target_accuracy"]["age_group"] > 0
    assert dict(network_of(service).card.targets)["Hair colour"] == ("green", "grey", "red")

    gone = ["person-003", "person-004", min(strangers)]
    request = certified(service, service.submit(*gone))
    assert request["level"] == "exact"
    assert "forget_accuracy" not in [gate["name"] for gate in request["attempts"][0]["gates"]]
    assert dict(network_of(service).card.targets) == {"age_group": tuple("0123"), "Hair colour": ("grey", "red")}
    assert strangers_of(service) == strangers - set(gone)
    assert not service.holding(b"person-003") + service.holding(b"green")
    service.verify(service.bundle(request), service.weights())
    service.add("fresh", saved(service, table[~table["identity_id"].isin(gone)][::-1], "rest"), **ATTRIBUTE)
    assert service.weights() == service.weights("fresh")


def test_erasing_a_calibration_person_solves_the_heads_again(service, table):
    before = service.add(data=saved(service, table), **ATTRIBUTE)
    stranger = min(strangers_of(service))
    request = certified(service, service.submit(stranger))
    assert (request["level"], request["attempts"][0]["method"]) == ("exact", "subtract")
    fresh = service.add("fresh", saved(service, table[table["identity_id"] != stranger], "rest"), **ATTRIBUTE)
    assert service.model()["sha256"] == fresh["sha256"] != before["sha256"]


@pytest.fixture
def table_with_strangers(service, table):
    return table.assign(split=pd.read_csv(service.root / "faces/dataset.csv")["split"])


def test_enrolling_gives_a_new_models_bytes_even_for_a_target_that_had_no_labels(service, table):
    early = table["identity_id"] < "person-011"
    table.loc[early, "Hair colour"] = None
    model = service.add(data=saved(service, table[early], "early"), **ATTRIBUTE)
    assert any("'Hair colour' has fewer than two labels" in warning for warning in model["warnings"])
    assert service.enrol(saved(service, table[~early], "late"))["error"] is None
    service.add("fresh", saved(service, table), **ATTRIBUTE)
    assert service.weights() == service.weights("fresh")


def test_a_fine_tuned_model_refuses_unchanged_weights_at_every_level_and_is_retrained(service, table_with_strangers):
    options = {"recipe": "finetune", "epochs": 1, "policy": {"min_level": "output_only"}}
    before = service.add(data=saved(service, table_with_strangers), **ATTRIBUTE | options)
    request = service.erase("person-001", "person-003", method="drop_rows", expect="rolled_back")
    assert {gate["name"]: gate["verdict"] for gate in request["attempts"][0]["gates"]}["loss"] != "pass"
    assert service.model()["sha256"] == before["sha256"]

    service.post(f"/v1/requests/{request['id']}/retry", method="auto")
    assert certified(service, request)["level"] == "exact"
    assert dict(network_of(service).card.targets)["Hair colour"] == ("grey", "red")

    for confirm in (False, True):
        service.post("/v1/models/model/convert", confirm=confirm)
        service.work()
    assert (service.model()["recipe"], list(service.model()["target_accuracy"])) == ("exact", TARGETS)


def test_a_populations_request_reaches_its_identity_and_attribute_models_and_survives_a_restore(service, table):
    service.add("door")
    service.add(data=saved(service, table), **ATTRIBUTE)
    service.back_up()
    request = certified(service, service.submit("person-004", model=None, population="faces"))
    assert {part["model"] for part in request["requests"]} == {"door", "model"}
    erased = service.weights()
    service.restore(ledger=False)
    service.work()
    assert service.weights() == erased


def test_a_person_is_asked_before_a_model_that_has_one_label_left_is_retired(service, table):
    table["label"] = (table["identity_id"] == "person-003").map({True: "ill", False: "well"})
    service.add(data=saved(service, table), task="attribute")
    assert service.erase("person-003", expect="needs_review")["question"] == "nothing_left"


def test_labels_are_read_alike_however_a_spreadsheet_saved_them(service, table):
    table.loc[::9, "age_group"] = None
    service.add(data=saved(service, table.astype({"age_group": "Int64"})), **ATTRIBUTE)
    table.rename(columns=str.upper).to_csv(service.root / "faces/other.csv", sep=";", decimal=",", na_rep="N/A")
    service.add("other", "faces/other.csv", **ATTRIBUTE)
    assert load(service.weights()).keys() >= {"heads.label:age_group.weight", "heads.label:Hair colour.weight"}
    assert service.weights() == service.weights("other")


def test_predict_gives_every_target(service, table):
    service.add(data=saved(service, table), **ATTRIBUTE)
    network_of(service)
    photos = [str(service.root / "faces" / path) for path in table["image_path"][30:40]]
    result = CliRunner().invoke(cli, ["predict", "--weights", str(service.folder / "weights"), "--json", *photos])
    said = json.loads(result.stdout)
    assert {each["targets"]["Hair colour"]["label"] for each in said} == {"green"}
    assert [each["label"] for each in said] == [each["targets"]["age_group"]["label"] for each in said]


def test_bad_input_names_its_cause(service, table):
    data = saved(service, table.assign(label="same"))
    assert "needs 2 to" in service.add(data=data, task="attribute", expect="failed")["error"]
    assert "and mood" in service.add(data=data, task="attribute", targets=["mood"], expect="failed")["error"]
    assert "gives no labels" in service.add(data="faces/person-001", task="attribute", expect="failed")["error"]
    assert any("label column is not used" in warning for warning in service.add(data=data)["warnings"])
    for options, cause in [
        ({"targets": ["label"]}, "are for task: attribute"),
        ({"task": "attribute", "targets": ["Identity ID"]}, "none of image_path"),
        ({"task": "attribute", "false_accept_rate": 0.1}, "is for task: identity"),
    ]:
        assert cause in service.post("/v1/models", 422, name="bad", data=data, **options)["detail"]
