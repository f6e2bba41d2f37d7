"""Draws faces of people who do not exist. Identity is in the shapes and colours; age in hair, lines and proportions."""

import colorsys
import csv
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from PIL import Image, ImageDraw, ImageEnhance

from worker.engine.data.entries import AGE_GROUPS

CANVAS, SIZE = 192, 96
CHILD, MIDDLE_AGED, OLD = 0, 2, 3

Colour = tuple[int, int, int]


def _colour(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, value))
    return red, green, blue


@dataclass(frozen=True)
class Person:
    age: int
    skin: Colour
    hair: Colour
    iris: Colour
    width: float
    hair_length: float
    fringe: float
    eye_gap: float
    eye_size: float
    brow_tilt: float
    nose: float
    mouth: float
    glasses: bool
    beard: bool

    @classmethod
    def random(cls, rng: random.Random) -> Self:
        age, tone = rng.randrange(AGE_GROUPS), rng.random()
        dyed = _colour(rng.uniform(0, 0.14), rng.uniform(0.5, 0.95), rng.uniform(0.1, 0.8))
        greyed = _colour(0.1, 0.06, rng.uniform(0.85, 1) if age == OLD else rng.uniform(0.35, 0.6))
        return cls(
            age=age,
            skin=_colour(rng.uniform(0.04, 0.1), 0.2 + 0.45 * tone, 1 - 0.55 * tone),
            hair=greyed if age >= MIDDLE_AGED else dyed,
            iris=_colour(rng.uniform(0.05, 0.65), 0.8, rng.uniform(0.3, 0.8)),
            width=rng.uniform(44, 64),
            hair_length=rng.uniform(-10, 85),
            fringe=rng.uniform(10, 40),
            eye_gap=rng.uniform(17, 28),
            eye_size=rng.uniform(7, 11) + 3 * (age == CHILD),
            brow_tilt=rng.uniform(-6, 6),
            nose=rng.uniform(5, 14),
            mouth=rng.uniform(11, 28),
            glasses=rng.random() < 0.3,
            beard=age != CHILD and rng.random() < 0.3,
        )


def photograph(person: Person, rng: random.Random) -> Image.Image:
    """Each photo has its own background, pose, light and expression."""
    background = _colour(rng.random(), rng.uniform(0.05, 0.3), rng.uniform(0.6, 0.9))
    image = Image.new("RGB", (CANVAS, CANVAS), background)
    _draw(ImageDraw.Draw(image), person, turn=rng.uniform(-5, 5), smile=rng.uniform(3, 12))
    shift = (rng.randint(-7, 7), rng.randint(-7, 7))
    image = image.rotate(rng.uniform(-9, 9), Image.Resampling.BILINEAR, translate=shift, fillcolor=background)
    return ImageEnhance.Brightness(image.reduce(CANVAS // SIZE)).enhance(rng.uniform(0.88, 1.1))


def _draw(pen: ImageDraw.ImageDraw, person: Person, *, turn: float, smile: float) -> None:
    middle, height = CANVAS / 2, 56 if person.age == CHILD else 72
    top, face = middle - height, middle + turn
    red, green, blue = (part * 3 // 5 for part in person.skin)
    shade = red, green, blue

    def around(x: float, y: float, across: float, down: float) -> tuple[float, float, float, float]:
        return x - across, y - down, x + across, y + down

    hair = (middle - person.width - 9, top - 12, middle + person.width + 9, middle + person.hair_length)
    pen.rounded_rectangle(hair, 34, person.hair)
    head = around(middle, middle, person.width, height)
    pen.ellipse(head, person.skin)
    pen.chord(head, 270 - 30 - person.fringe, 270 + 30 + person.fringe, person.hair)
    if person.beard:
        pen.chord(head, 22, 158, person.hair)
    for line in range(max(0, 2 * person.age - 3)):
        pen.arc(around(face, middle - 26 - 5 * line, 26, 4), 200, 340, shade, 2)
    for side in (-1, 1):
        x, y, size = face + side * person.eye_gap, middle - 4, person.eye_size
        pen.ellipse(around(x, y, size, size * 0.7), "white")
        pen.ellipse(around(x + turn / 2, y, size * 0.55, size * 0.55), person.iris)
        pen.line((x - side * 10, y - 14, x + side * 12, y - 14 + person.brow_tilt), person.hair, 4)
        if person.glasses:
            pen.ellipse(around(x, y, 16, 14), outline="black", width=3)
        if person.age == CHILD:
            pen.ellipse(around(x + side * 8, y + 24, 9, 7), (235, 130, 130))
        if person.age == OLD:
            pen.line((face + side * 17, middle + 16, face + side * 31, middle + 42), shade, 3)
    pen.polygon([(face, middle), (face - person.nose, middle + 21), (face + person.nose, middle + 21)], shade)
    pen.chord(around(face, middle + height * 0.52, person.mouth, smile), 0, 180, (165, 45, 60))


def draw_people(folder: Path, *, people: int, strangers: int, photos: int, seed: int = 0) -> list[str]:
    """Writes their photos and a `dataset.csv`. Returns the IDs of the people who are not strangers."""
    identities = [f"person-{number:03}" for number in range(people + strangers)]
    folder.mkdir(parents=True)
    with (folder / "dataset.csv").open("w", newline="") as file:
        manifest = csv.writer(file)
        manifest.writerow(["image_path", "identity_id", "age_group", "split"])
        for number, identity in enumerate(identities):
            rng = random.Random(f"{seed}/{number}")
            person = Person.random(rng)
            (folder / identity).mkdir()
            for shot in range(photos):
                path = f"{identity}/{shot:02}.jpg"
                photograph(person, rng).save(folder / path, quality=90)
                manifest.writerow([path, identity, person.age, "retain" if number < people else "test"])
    return identities[:people]
