"""Prints the catalogue from which the API learns the recipes and methods without importing torch."""

import json
from dataclasses import asdict, fields

from pydantic import TypeAdapter

from worker.engine.methods.base import METHODS
from worker.engine.recipes.base import RECIPES

AUTO = {
    "name": "auto",
    "description": "The quickest method that can meet the model's policy, then stronger ones, then retrain.",
    "recipes": sorted(RECIPES),
    "exact": None,
    "adapts": None,
    "presets": {},
    "settings": {"type": "object", "properties": {}, "additionalProperties": False},
}


def catalogue() -> str:
    methods = [
        {
            "name": name,
            "description": method.__doc__,
            "recipes": [each for each in sorted(RECIPES) if method.suits(RECIPES[each])],
            "exact": method.exact,
            "adapts": method.adapts,
            "presets": {"published": asdict(method()) | dict(method.authors_settings)}
            if (method.published or method.authors_settings) and fields(method)
            else {},
            "settings": {
                "type": "object",
                "properties": TypeAdapter(method).json_schema()["properties"],
                "additionalProperties": False,
            },
        }
        for name, method in sorted(METHODS.items())
    ]
    recipes = [
        {
            "name": name,
            "description": recipe.__doc__,
            "learns_features": recipe.learns_features,
            "trains_backbone": recipe.trains_backbone,
            "shards": recipe.shards,
            "default_for": recipe.default_for,
        }
        for name, recipe in sorted(RECIPES.items())
    ]
    return json.dumps({"recipes": recipes, "methods": [AUTO, *methods]}, indent=2) + "\n"


if __name__ == "__main__":
    print(catalogue(), end="")
