"""An `exact` model with ten times the photos, with ten times the identities, and with 100,000 people's embeddings."""

import random
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from PIL import Image

from benchmarks.attributes import made_up_embeddings
from benchmarks.measuring import built, erased, peak_gb, report, seconds_for, serving, timed
from expunge.demo.faces import Person, photograph

POSES = 4


def draw(folder, people, photos, side):
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(draw_person, folder, photos, side), range(people), chunksize=8))


def draw_person(directory, photo_count, image_size, number):
    """Each photo is a different crop of one of a few, which is many times quicker than drawing it."""
    rng = random.Random(number)
    person = Person.random(rng)
    poses = [photograph(person, rng).resize((image_size + 16,) * 2, Image.Resampling.BILINEAR) for _ in range(POSES)]
    (person_directory := directory / f"{number:05}").mkdir(parents=True)
    for index, offset in enumerate(rng.sample(range(256), photo_count)):
        left, top = divmod(offset, 16)
        crop = poses[index % POSES].crop((left, top, left + image_size, top + image_size))
        crop.save(person_directory / f"{index}.jpg")


def _drawn(folder, people, photos, side=32):
    draw(folder / (name := f"{people}x{photos}"), people, photos, side)
    return _measured(folder, name, image_size=side)


def _embedded(folder, people):
    made_up_embeddings(people, each=4).to_parquet(folder / (name := f"{people}x4.parquet"))
    return _measured(folder, name)


def _measured(folder, name, **options):
    with serving(folder / f"{name}-service", folder, embedded_workers=1) as (client, _, _):
        _, building = timed(built, client, "model", data=name, **options)
        subjects = ([f"{5 * step + at:05}" for at in range(5)] for step in range(5))
        erasing = median(seconds_for(erased, client, "model", each) for each in subjects)
    peak = peak_gb(resource.RUSAGE_CHILDREN)
    print(f"       {name}: build {building:.0f} s, erasure {erasing:.2f} s, at most {peak:.1f} GB", flush=True)
    return erasing


def compare_embedding_counts(folder):
    few_seconds = _embedded(folder, 750)
    report("100,000 people's embeddings, over 750", _embedded(folder, 100_000) / few_seconds, "", at_most=20)
    report("GB in the largest process", peak_gb(resource.RUSAGE_CHILDREN), "", at_most=4)


def run(folder, *_, **__):
    usual = _drawn(folder, 750, 20)
    report("with ten times the photos, over the usual", _drawn(folder, 750, 200) / usual, "", at_most=1.5)
    report("with ten times the identities, over the usual", _drawn(folder, 7500, 8) / usual, "", at_most=6)
    compare_embedding_counts(folder)
