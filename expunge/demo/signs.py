"""Draws signs in two domains: crisp on white for a catalogue, and tilted on a coloured wall for the street."""

import math
import random
from collections.abc import Collection
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

CANVAS, SIZE = 128, 64

Outline = list[tuple[float, float]]


def _round(corners: int, radius: float = 1, dent: float = 1, x: float = 0, y: float = 0) -> Outline:
    """A regular polygon, or with a dent in every other corner, a star."""
    polar = ((radius * (dent if at % 2 else 1), math.tau * at / corners) for at in range(corners))
    return [(x + length * math.sin(angle), y - length * math.cos(angle)) for length, angle in polar]


def _box(left: float, top: float, right: float, bottom: float) -> Outline:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


SIGNS: dict[str, list[Outline]] = {
    "arrow": [[(0, -1), (0.8, 0), (-0.8, 0)], _box(-0.25, 0, 0.25, 1)],
    "bars": [_box(-0.9, top, 0.9, top + 0.25) for top in (-0.9, -0.4, 0.1, 0.6)],
    "cross": [_box(-1, -0.22, 1, 0.22), _box(-0.22, -1, 0.22, 1)],
    "disc": [_round(32, 0.85)],
    "dots": [_round(16, 0.22, x=x, y=y) for x in (-0.7, 0, 0.7) for y in (-0.7, 0, 0.7)],
    "fence": [_box(left, -0.9, left + 0.2, 0.9) for left in (-0.9, -0.4, 0.1, 0.6)],
    "frame": [
        _box(-0.9, -0.9, 0.9, -0.65),
        _box(-0.9, 0.65, 0.9, 0.9),
        _box(-0.9, -0.9, -0.65, 0.9),
        _box(0.65, -0.9, 0.9, 0.9),
    ],
    "hourglass": [[(-0.8, -0.9), (0.8, -0.9), (-0.8, 0.9), (0.8, 0.9)]],
    "star": [_round(10, dent=0.4)],
    "triangle": [_round(3)],
}


def _picture(sign: str, rng: random.Random, *, street: bool) -> Image.Image:
    def colour(low: int, high: int) -> tuple[int, int, int]:
        return rng.randint(low, high), rng.randint(low, high), rng.randint(low, high)

    wall = colour(150, 240) if street else (255, 255, 255)
    image, ink, scale = Image.new("RGB", (CANVAS, CANVAS), wall), colour(0, 110), rng.uniform(38, 52)
    x, y = (CANVAS / 2 + rng.uniform(-8, 8) for _ in range(2))
    for outline in SIGNS[sign]:
        ImageDraw.Draw(image).polygon([(x + scale * across, y + scale * down) for across, down in outline], ink)
    if street:
        image = image.rotate(rng.uniform(-12, 12), fillcolor=wall).filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
    return image.reduce(CANVAS // SIZE)


def draw_signs(folder: Path, *, each: int, street: bool, without: Collection[str] = (), seed: int = 0) -> None:
    """One folder for each sign."""
    for sign in SIGNS.keys() - set(without):
        (folder / sign).mkdir(parents=True)
        rng = random.Random(f"{seed}/{street}/{sign}")
        for number in range(each):
            _picture(sign, rng, street=street).save(folder / sign / f"{number:03}.png")
