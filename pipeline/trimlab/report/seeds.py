"""Which rows are seeds of one recipe."""

from collections.abc import Iterable

from trimlab.records import M, Model


def recipe_name(model: Model) -> str:
    return model.name.removesuffix(f"-seed{model.seed}") if model.seed else model.name


def by_recipe(models: Iterable[M]) -> dict[str, list[M]]:
    recipes: dict[str, list[M]] = {}
    for model in models:
        recipes.setdefault(recipe_name(model), []).append(model)
    return recipes


def reading_order(name: str) -> tuple:
    """The baseline first, and each recipe before those that continue it."""
    parts = name.split("+")
    return parts[0] != "baseline", [part.split("-") for part in parts]
