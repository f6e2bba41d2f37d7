"""The recipes' accuracy and time to a certificate on one data set, through the API with default settings.

Half of the held-out photos are never given to the service. Accuracy is measured on those, from downloaded weights, so
they have tuned nothing.
"""

import random
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

import pandas as pd

from benchmarks.measuring import built, erased, report, serving, timed
from benchmarks.plain import measure_step_seconds
from benchmarks.protocol import planned_steps
from worker.engine.data.entries import Entry
from worker.engine.models.cost import inference_cost
from worker.engine.models.predicting import predict
from worker.engine.models.weights import load_network
from worker.engine.versions.building import with_picked_strangers

BASELINE_EPOCHS = 30
BASELINE_BATCH_SIZE = 64
# More accurate than the default of 30 on all three data sets.
FINETUNE_EPOCHS = 15


def split_manifest(manifest):
    """Return the rows for the service, those that it trains on, and the test rows. All have a column `truth`."""
    rows = pd.read_csv(manifest, dtype=str)
    rows["image_path"] = [str(manifest.parent / path) for path in rows["image_path"]]
    if "label" in rows:
        rows["truth"] = rows["label"]
        people = with_picked_strangers([Entry(Path(), name) for name in sorted(set(rows["identity_id"]))])
        strangers = [person.identity for person in people if person.stranger]
        test_rows = rows[rows["identity_id"].isin(strangers[1::2])]
        return rows.drop(test_rows.index), rows[~rows["identity_id"].isin(strangers)], test_rows
    rows["truth"] = rows["identity_id"]
    enrolled = rows[rows["split"] != "test"]
    held_out = enrolled[enrolled["image_subset"] == "holdout"]
    test_rows = held_out[held_out.groupby("identity_id").cumcount() % 2 == 1]
    return rows.drop(test_rows.index), enrolled.drop(held_out.index), test_rows


@contextmanager
def save_temporary_manifest(directory, rows):
    with tempfile.NamedTemporaryFile(dir=directory, suffix=".csv") as file:
        rows.drop(columns="truth").to_csv(file.name, index=False)
        yield Path(file.name)


class Comparison:
    def __init__(self, client, scratch_directory, test_rows, options):
        self.client = client
        self.weights_file = scratch_directory / "weights"
        self.test_rows = test_rows
        self.options = options

    def build_model(self, recipe, seed=0):
        """Return the accuracy, in percent, of a new model named RECIPE-SEED."""
        name = f"{recipe}-{seed}"
        options = self.options | {"training": {"seed": seed}}
        options |= {"epochs": FINETUNE_EPOCHS} if recipe == "finetune" else {}
        _, seconds = timed(built, self.client, name, recipe=recipe, population=name, **options)
        self.client.download_weights(name, self.weights_file)
        network = load_network(self.weights_file)
        predictions = predict(network, [*map(Path, self.test_rows["image_path"])])
        labels = [prediction.get("closest", prediction["label"]) for prediction in predictions]
        accuracy = 100 * (self.test_rows["truth"] == labels).mean()
        cost = inference_cost(network)
        print(f"       {name}: {accuracy:.1f}%, built in {seconds:.0f} s, inference {cost} ResNet-18s", flush=True)
        if recipe == "hybrid" and seed == 0:
            report("hybrid's inference, in ResNet-18s", cost, "", at_most=1)
        if network.card.targets and recipe != "finetune":
            confidence = 100 * mean(prediction["confidence"] for prediction in predictions)
            detail = f"Mean confidence {confidence:.1f}%."
            report(f"{name}, points between confidence and accuracy", abs(confidence - accuracy), detail, at_most=5)
        return accuracy

    def time_erasure(self, name, people):
        """Return the seconds from POST to certificate, and the certificate's level."""
        request, seconds = timed(erased, self.client, name, people)
        methods = " then ".join(attempt.method for attempt in request.attempts)
        print(f"       {name} less {len(people)}: {request.level} by {methods} in {seconds:.1f} s", flush=True)
        self.client.wait_until_whole(name)
        return seconds, request.level


def compare_recipes(scratch_directory, manifest, image_size, *, other_recipes, seed_count, speed_target=None):
    """Without `speed_target`, the number of times faster than the baseline, only five people are erased."""
    service_rows, training_rows, test_rows = split_manifest(manifest)
    people = sorted(set(training_rows["identity_id"]))
    items = list(zip(training_rows["image_path"], pd.factorize(training_rows["truth"])[0].tolist(), strict=True))
    baseline_seconds = measure_step_seconds(items, image_size) * BASELINE_EPOCHS * len(items) / BASELINE_BATCH_SIZE
    print(f"       The baseline retrains in {baseline_seconds:.0f} s. Accuracy is on {len(test_rows):,} photos.")
    with (
        save_temporary_manifest(manifest.parent, service_rows) as data,
        serving(scratch_directory, manifest.parent, embedded_workers=1) as (client, _, _),
    ):
        options = {"data": data.name, "image_size": image_size} | (
            {"task": "attribute"} if "label" in test_rows else {}
        )
        comparison = Comparison(client, scratch_directory, test_rows, options)
        # Every model is built first, since later builds leave out the photos of erased people.
        accuracy = mean(comparison.build_model("hybrid", seed) for seed in range(seed_count))
        accuracies = {recipe: comparison.build_model(recipe) for recipe in other_recipes}
        if rivals := [recipe for recipe in ("exact", "finetune") if recipe in accuracies]:
            deficit = max(map(accuracies.get, rivals)) - accuracy
            report(f"hybrid's points below the better of {rivals}", deficit, f"Mean {accuracy:.1f}%.", at_most=0.5)
        for recipe in other_recipes:
            if recipe != "finetune":
                comparison.time_erasure(f"{recipe}-0", people[:5])

        seconds_by_count = {}
        if "forget_step" in service_rows:
            results = [comparison.time_erasure("hybrid-0", subjects) for subjects in planned_steps(manifest)]
            seconds, levels = zip(*results, strict=True)
            report("the protocol's steps at level exact", levels.count("exact"), "", at_least=len(levels))
            detail = f"{sum(seconds):.0f} s."
            report("the protocol, over one baseline retraining", sum(seconds) / baseline_seconds, detail, at_most=1 / 3)
            seconds_by_count[5] = median(seconds[:3])
            people = sorted(set(people).difference(*planned_steps(manifest)))
        # Consecutive writers share an alphabet, so erasing them would remove whole labels.
        random.Random(0).shuffle(people)
        for index, count in enumerate((5, 1, 75) if speed_target else (5,)):
            if count not in seconds_by_count:
                seconds_by_count[count], _ = comparison.time_erasure(f"hybrid-{index % seed_count}", people[-count:])
                people = people[:-count]
        for count, seconds in sorted(seconds_by_count.items()) if speed_target else ():
            work = f"a certificate for {count} on hybrid, times faster than the baseline"
            report(work, baseline_seconds / seconds, f"{seconds:.1f} s.", at_least=speed_target)
