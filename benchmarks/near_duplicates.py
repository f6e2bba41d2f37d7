"""Erasure time on an `exact` model with 5,000 near-identical frames of one person, relative to 5,000 unlike frames."""

from statistics import median

import numpy as np
from PIL import Image

from benchmarks.measuring import built, erased, report, seconds_for, serving, timed
from benchmarks.scale import draw

FRAME_COUNT = 5000
IMAGE_SIZE = 32
PERSON_COUNT = 30
REPETITIONS = 3
CAMERA_IDENTITY = "camera"


def write_frames(output_directory, *, near_identical):
    """Write one scene with sensor noise, or a different scene per frame."""
    rng = np.random.default_rng(0)
    shape = (IMAGE_SIZE, IMAGE_SIZE, 3)
    output_directory.mkdir()
    scene = rng.integers(16, 240, shape)
    for index in range(FRAME_COUNT):
        pixels = scene + rng.integers(-4, 5, shape) if near_identical else rng.integers(16, 240, shape)
        Image.fromarray(pixels.astype(np.uint8)).save(output_directory / f"{index}.png")


def measure_erasures(client, data_root, name):
    """Build the model `name`, and return the seconds from POST to certificate for each kind of erasure."""
    draw(data_root / name, PERSON_COUNT, 10, IMAGE_SIZE)
    write_frames(data_root / name / CAMERA_IDENTITY, near_identical=name == "near-identical")
    model, build_seconds = timed(built, client, name, data=name, image_size=IMAGE_SIZE)
    print(f"       {name}: build {build_seconds:.0f} s. {' '.join(model.warnings)}", flush=True)
    frames = [f"{name}/{CAMERA_IDENTITY}/{index}.png" for index in range(REPETITIONS)]
    return {
        "another person": median(seconds_for(erased, client, name, [f"{index:05}"]) for index in range(REPETITIONS)),
        "one frame": median(seconds_for(erased, client, name, None, photos=[frame]) for frame in frames),
        "the person in the frames": seconds_for(erased, client, name, [CAMERA_IDENTITY]),
    }


def run(folder, *_, **__):
    results = []
    # Erased photos are banned across a service, and both models have the same other people.
    for name in ("unlike", "near-identical"):
        with serving(folder / f"{name}-service", folder, embedded_workers=1) as (client, _, _):
            results.append(measure_erasures(client, folder, name))
    baseline, measured = results
    for target, seconds in measured.items():
        description = f"erasing {target} with {FRAME_COUNT:,} near-identical frames, over unlike frames"
        report(description, seconds / baseline[target], f"{seconds:.2f} s and {baseline[target]:.2f} s", at_most=2)
