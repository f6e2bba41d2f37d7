"""The `hybrid` recipe: briefly trained middle layers, under heads that are solved in closed form."""

from worker.engine.recipes.hybrid import recipe  # noqa: F401
