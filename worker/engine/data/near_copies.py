"""The perceptual hash that identifies re-encoded or resized copies of a photo. `hash_search` compares hashes."""

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 16
# Of 256. On LFW and Omniglot, saving a photo again changes up to 18, and different people are over 30 apart.
MAX_BITS_APART = 24


def perceptual_hash(pixels: NDArray[np.uint8]) -> bytes:
    bits = imagehash.phash(Image.fromarray(pixels), SIDE, highfreq_factor=2).hash
    # By diagonals, so that each pair of bytes has some of the fine detail in which photos differ most.
    return np.packbits([np.roll(row, at) for at, row in enumerate(bits)], axis=0).T.tobytes()
