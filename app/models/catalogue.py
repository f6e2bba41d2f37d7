"""The recipes, and the methods with their settings, from the file that `make catalogue` generates out of the engine."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from app.core.errors import InvalidError
from app.core.id_key import IdKey
from app.models.tables import Model
from expunge.schemas.enums import Level
from expunge.schemas.inputs import ModelCreate


def _listed(kind: str) -> dict[str, dict[str, Any]]:
    return {each["name"]: each for each in json.loads(files("app").joinpath("catalogue.json").read_text())[kind]}


@cache
def methods() -> dict[str, dict[str, Any]]:
    return _listed("methods")


@cache
def recipes() -> dict[str, dict[str, Any]]:
    return _listed("recipes")


@cache
def get_closed_form_recipes() -> list[str]:
    """Return the recipes whose heads are solved from stored features. They always erase exactly."""
    return [name for name, recipe in recipes().items() if not recipe["learns_features"]]


@cache
def get_frozen_recipes() -> list[str]:
    """Return the recipes that can erase without training."""
    return [name for name, recipe in recipes().items() if not recipe["trains_backbone"]]


def default_recipe(purpose: str) -> str:
    return next(name for name, each in recipes().items() if purpose in each["default_for"])


def conversion_recipe(id_key: IdKey, model: Model) -> str:
    """The one that the model's waiting conversion asks for."""
    params = id_key.decrypt_json(model.encrypted_params) if model.encrypted_params else {}
    return str(params.get("recipe") or default_recipe("conversion"))


def recipe_for(params: ModelCreate) -> str:
    purposes = {"import": params.weights, "encoder": params.encodes_with_onnx, "shards": params.shards}
    purpose = next((name for name, is_given in purposes.items() if is_given), params.task)
    recipe = params.recipe or default_recipe(purpose)
    if recipe not in recipes():
        raise InvalidError(f"recipe: there is no recipe '{recipe}'. Use one of: {', '.join(recipes())}.")
    if params.shards and not recipes()[recipe]["shards"]:
        sharded = " or ".join(name for name, each in recipes().items() if each["shards"])
        raise InvalidError(f"The {recipe} recipe has no shards. Set recipe to {sharded}, or leave out shards.")
    if params.weights and recipe in get_closed_form_recipes():
        raise InvalidError(
            f"An import keeps its own weights, which {recipe} cannot. Leave out recipe, and convert it later."
        )
    if params.encodes_with_onnx and (recipes()[recipe]["trains_backbone"] or recipes()[recipe]["shards"]):
        raise InvalidError(f"An ONNX encoder cannot be trained, as {recipe} would need. Leave out recipe.")
    if params.policy.age == "scrambled" and (
        recipe in get_closed_form_recipes() or params.policy.min_level == Level.EXACT
    ):
        raise InvalidError(
            "A model that never saw a person still guesses their age, so no exact erasure can meet age: scrambled. "
            "Use the finetune recipe with a lower min_level, or leave out age."
        )
    return recipe


@cache
def exact_methods() -> list[str]:
    """Those that compute a model from its own remaining photos alone."""
    return [name for name, method in methods().items() if method["exact"] and not method["adapts"]]


def require_exact(name: str) -> None:
    if name in methods() and name not in (usable := ["auto", *exact_methods()]):
        raise InvalidError(
            f"Single photos are too few for an audit to test, so '{name}' cannot serve them. Leave out method, or use "
            f"one of: {', '.join(usable)}."
        )


def require_usable(model: Model, name: str, settings: dict[str, Any], *, adapts: bool) -> None:
    recipe, min_level = model.recipe, model.min_level
    usable = [
        method["name"]
        for method in methods().values()
        if recipe in method["recipes"]
        and (method["exact"] is not False or min_level != Level.EXACT)
        and method["adapts"] in (adapts, None)
    ]
    if adapts and recipe in get_closed_form_recipes():
        raise InvalidError(f"A model with the {recipe} recipe cannot adapt. Leave out target_data, or use finetune.")
    if adapts and min_level == Level.EXACT:
        usable.remove("auto")
    if name not in usable:
        cause = "does not exist" if name not in methods() else "is ruled out by this model's recipe or policy"
        if name in methods() and methods()[name]["adapts"] == (not adapts):
            cause = "takes no target_data" if adapts else "needs classes and target_data"
        raise InvalidError(f"The method '{name}' {cause}. Use one of: {', '.join(usable)}.")
    # NaN passes every bound, and is not JSON.
    if any(value != value for value in settings.values()):
        raise InvalidError(f"The settings of {name} must be numbers, not NaN.")
    if settings and (error := best_match(Draft202012Validator(methods()[name]["settings"]).iter_errors(settings))):
        where = "".join(f"{part}: " for part in error.path)
        raise InvalidError(f"Bad settings for {name}: {where}{error.message}. GET /v1/methods lists them.")
