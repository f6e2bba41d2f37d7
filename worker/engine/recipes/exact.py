"""The `exact` recipe: a frozen backbone, and heads solved from sums over its features."""

from typing import TYPE_CHECKING

import pandas as pd

from worker.engine.data.photos import Photos
from worker.engine.models.network import Network
from worker.engine.recipes.base import Fit, Fitting, Recipe, register
from worker.engine.recipes.calibration import select_calibration_photos, solve_calibrated_heads
from worker.engine.recipes.sums import Sums

if TYPE_CHECKING:
    from worker.engine.versions.version import Version

MAX_WIDTH = 20_000


@register
class Exact(Recipe):
    """A frozen backbone, and heads that are solved from sums of its features. Erasing is a subtraction."""

    name = "exact"
    learns_features = False
    updates = True
    default_for = ("identity", "conversion", "encoder")

    def also_reads(self, version: Version) -> pd.DataFrame:
        return select_calibration_photos(version.roster)

    def fit(self, fitting: Fitting) -> Fit:
        sums = Sums.empty(fitting.card.heads, fitting.start.width)
        sums.add(fitting.roster.photos("train"), fitting.cache, fitting.progress)
        return _solve_network(sums, fitting)

    def update(self, previous: Version, fitting: Fitting) -> Fit:
        sums = Sums.load(previous.sums_file, previous.network.card.heads)
        sums.update(previous.roster, previous.cache, fitting.roster, fitting.cache, fitting.progress)
        return _solve_network(sums, fitting)


def _solve_network(sums: Sums, fitting: Fitting) -> Fit:
    held_out = Photos(select_calibration_photos(fitting.roster), fitting.cache, fitting.card.heads)
    network = Network(fitting.card, fitting.start, solve_calibrated_heads(sums, held_out))
    return Fit(network, sums.record + held_out.record(), sums)
