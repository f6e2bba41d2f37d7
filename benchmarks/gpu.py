"""The recipes on a GPU through the API, at the size of SFHQ-VirtualID: 750 people, 72 + 18 photos each, at 224 px."""

import math
import re
from statistics import median

import httpx2

from benchmarks.comparison import BASELINE_BATCH_SIZE, BASELINE_EPOCHS
from benchmarks.measuring import built, erased, report, seconds_for, serving, timed
from benchmarks.plain import measure_step_seconds
from benchmarks.scale import draw

PHOTO_COUNT = 90
IMAGE_SIZE = 224
FINETUNE_EPOCHS = 3
ERASURE_COUNT = 3
MAX_SECONDS = {"exact": 1, "hybrid": 15}


def read_stage_seconds(url, token):
    text = httpx2.get(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"}, trust_env=False).text
    return {stage: float(value) for stage, value in re.findall(r'expunge_stage_seconds_sum{stage="(.+?)"} (\S+)', text)}


def run_gpu_benchmark(scratch_directory, person_count=750):
    data_directory = scratch_directory / "faces"
    draw(data_directory, person_count, PHOTO_COUNT, IMAGE_SIZE)
    items = [(str(file), int(file.parent.name)) for file in sorted(data_directory.glob("*/*"))]
    baseline_step_seconds = measure_step_seconds(items, IMAGE_SIZE)
    with serving(scratch_directory / "service", scratch_directory, embedded_workers=1) as (client, url, token):

        def build_model(name, recipe, **options):
            model, seconds = timed(built, client, name, data="faces", recipe=recipe, **options)
            print(f"       {name}: {model.accuracy:.1%}, built in {seconds:.0f} s", flush=True)
            return model

        model = build_model("finetune", "finetune", epochs=FINETUNE_EPOCHS)
        epoch_steps = math.ceil(model.counts["training_photos"] / BASELINE_BATCH_SIZE)
        step_seconds = read_stage_seconds(url, token)["training"] / (FINETUNE_EPOCHS * epoch_steps)
        detail = f"{step_seconds * 1000:.2f} ms against {baseline_step_seconds * 1000:.2f} ms."
        report("a finetune step, times faster", baseline_step_seconds / step_seconds, detail, at_least=2.5)
        print(f"       The baseline retrains in {baseline_step_seconds * BASELINE_EPOCHS * epoch_steps:.0f} s.")

        groups = [[f"{5 * group + index:05}" for index in range(5)] for group in range(ERASURE_COUNT)]
        for recipe in MAX_SECONDS:
            build_model(recipe, recipe)
        for recipe, max_seconds in MAX_SECONDS.items():
            before = read_stage_seconds(url, token)
            seconds = [seconds_for(erased, client, recipe, subjects) for subjects in groups]
            stages = {stage: total - before.get(stage, 0) for stage, total in read_stage_seconds(url, token).items()}
            detail = ", ".join(f"{stage} {total / ERASURE_COUNT:.2f}" for stage, total in stages.items() if total)
            report(
                f"seconds to a certificate on {recipe}", median(seconds), f"By stage: {detail}.", at_most=max_seconds
            )
        for recipe in MAX_SECONDS:
            is_identical = build_model(f"new-{recipe}", recipe).sha256 == client.model(recipe).sha256
            report(f"the erased {recipe} model has a new one's bytes", int(is_identical), "", at_least=1)
