"""Fifteen erasures in a row through the API, against building the model anew: python -m benchmarks.protocol"""

import csv
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import typer

from benchmarks.measuring import built, erased, seconds_for, serving, timed
from expunge.demo.faces import draw_people
from worker.engine.models.weights import load_network
from worker.engine.progress import unwatched
from worker.studies.bench import Bench, Setup
from worker.studies.sequence import FollowUp

STEPS, PER_STEP = 15, 5


def planned_steps(manifest):
    steps = defaultdict(set)
    with manifest.open() as file:
        for row in csv.DictReader(file):
            steps[int(row["forget_step"])].add(row["identity_id"])
    return [sorted(steps[step]) for step in sorted(steps) if step >= 0]


def main(manifest: Path | None = None, recipe: str = "exact", image_size: int = 48, epochs: int = 5):
    """Without a manifest that has a forget_step column, it draws 750 synthetic people.

    After each step, the sequence study's follow-up tests the served weights for everybody erased so far.
    """
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if manifest:
            steps = planned_steps(manifest)
        else:
            people = draw_people(folder / "faces", people=750, strangers=150, photos=20)
            steps = [people[step * PER_STEP :][:PER_STEP] for step in range(STEPS)]
            manifest = folder / "faces/dataset.csv"
        options = {"data": manifest.name, "recipe": recipe, "image_size": image_size, "epochs": epochs}
        with serving(folder, manifest.parent) as (client, _, _):
            print(f"before: {built(client, 'model', **options).accuracy:.1%}")
            setup = Setup(data=str(manifest.resolve()), recipe=recipe, image_size=image_size, epochs=epochs)
            follow_up, seconds = FollowUp(Bench(setup, folder, unwatched, lambda _, entries: entries)), []
            healing = []
            for number, subjects in enumerate(steps, 1):
                request, spent = timed(erased, client, "model", subjects)
                seconds.append(spent)
                healing.append(seconds_for(client.wait_until_whole, "model"))
                client.download_weights("model", folder / "weights")
                traces = follow_up.after(subjects, load_network(folder / "weights"))
                methods = ", ".join(attempt.method for attempt in request.attempts)
                print(
                    f"step {number}: {request.status} {request.level} by {methods} in {seconds[-1]:.1f} s, "
                    f"{client.model('model').accuracy:.1%}, reviews: {len(request.reviews)}, "
                    + ", ".join(f"{name} {value:.2f}" for name, value in traces.items())
                )
                for attempt in request.attempts[:-1]:
                    print(f"  {attempt.method}: {attempt.reason}")
            print(f"all steps: {sum(seconds):.0f} s to the certificates, and {sum(healing):.0f} s of healing")
            # A later model of the same population leaves the erased out.
            fresh, rebuild = timed(built, client, "fresh", **options)
            same = fresh.sha256 == client.model("model").sha256
            print(f"a model that never had them: {fresh.accuracy:.1%}, same bytes: {same}, built in {rebuild:.1f} s")
            print(
                f"median step: {median(seconds):.2f} s, {rebuild / median(seconds):.1f} times faster than building anew"
            )


if __name__ == "__main__":
    typer.run(main)
