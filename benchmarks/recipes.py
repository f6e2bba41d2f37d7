"""Prints the recipes' accuracy, speed and cost: python -m benchmarks.recipes DATA_DIRECTORY

The directory holds omniglot/dataset.csv, omniglot/writers.csv and lfw/dataset.csv.
"""

import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated
from unittest.mock import patch

import torch
import typer

from benchmarks import near_duplicates
from benchmarks.comparison import compare_recipes
from benchmarks.gpu import run_gpu_benchmark
from benchmarks.measuring import built, erased, report, seconds_for, serving
from benchmarks.protocol import planned_steps
from benchmarks.scale import compare_embedding_counts

PARTS = ("omniglot", "writers", "lfw", "exact", "embeddings", "frames", "gpu")
OTHER_RECIPES = ("exact", "sharded", "finetune")
EXACT_REQUEST_COUNT = 7


def time_exact_erasures(scratch_directory, manifest):
    with serving(scratch_directory, manifest.parent, embedded_workers=1) as (client, _, _):
        built(client, "model", data=manifest.name, recipe="exact", image_size=48)
        steps = planned_steps(manifest)[:EXACT_REQUEST_COUNT]
        return median(seconds_for(erased, client, "model", subjects) for subjects in steps)


def compare_with_checkout(scratch_directory, manifest, checkout):
    seconds = time_exact_erasures(scratch_directory / "current", manifest)
    print(f"       exact, 5 of 750: {seconds:.2f} s")
    if checkout:
        with patch.dict(os.environ, PYTHONPATH=str(checkout.resolve())):
            other_seconds = time_exact_erasures(scratch_directory / "other", manifest)
        report("that, over the other checkout's", seconds / other_seconds, f"{other_seconds:.2f} s.", at_most=0.5)


def main(
    data_directory: Path,
    parts: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(PARTS)}.")] = None,
    recipe: Annotated[list[str] | None, typer.Option(help="A recipe to compare hybrid with. By default all.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many hybrid models to build for each data set.")] = 3,
    checkout: Annotated[Path | None, typer.Option(help="Another commit's source, for the part `exact`.")] = None,
):
    data_directory = data_directory.resolve()
    omniglot = data_directory / "omniglot/dataset.csv"
    compare = partial(compare_recipes, other_recipes=recipe or OTHER_RECIPES, seed_count=seeds)
    benchmarks = {
        "omniglot": partial(compare, manifest=omniglot, image_size=48, speed_target=50),
        "writers": partial(compare, manifest=omniglot.with_name("writers.csv"), image_size=48, speed_target=15),
        "lfw": partial(compare, manifest=data_directory / "lfw/dataset.csv", image_size=80),
        "exact": partial(compare_with_checkout, manifest=omniglot, checkout=checkout),
        "embeddings": compare_embedding_counts,
        "frames": near_duplicates.run,
        "gpu": run_gpu_benchmark,
    }
    for part in parts or [part for part in PARTS if part != "gpu" or torch.cuda.is_available()]:
        print(f"== {part}", flush=True)
        with tempfile.TemporaryDirectory() as scratch_directory:
            benchmarks[part](Path(scratch_directory))


if __name__ == "__main__":
    typer.run(main)
