"""Turn users' values into settings dataclasses, whose annotations say what is allowed."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from trimlab.errors import TrimlabError, suggest

MOST_PIXELS, MOST_CLASSES = 1024, 50_000

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Width = Annotated[float, Field(gt=0, le=8)]
Pixels = Annotated[int, Field(ge=8, le=MOST_PIXELS)]

T = TypeVar("T")


def build(kind: type[T], values: object, section: str = "") -> T:
    """Make a `kind` from a mapping, or raise an error that names the key at fault."""
    prefix = f"{section}." if section else ""
    hints = _hints(kind)
    if not isinstance(values, Mapping):
        raise TrimlabError(
            f"{section}={values} is not a setting: {section} is a group. "
            f"Set one of its keys, such as {prefix}{next(iter(hints), 'KEY')}=..."
        )
    checked = {}
    for key, value in values.items():
        if key not in hints:
            known = [prefix + name for name in hints]
            raise TrimlabError(f"Unknown key {prefix}{key}. {suggest(f'{prefix}{key}', known)}")
        checked[key] = _check(hints[key], value, prefix + key)
    return kind(**checked)


def filled(settings: T, **defaults: Any) -> T:
    """A copy of a dataclass with `defaults` in the fields that were left as None."""
    unset = {key: value for key, value in defaults.items() if getattr(settings, key) is None}
    return dataclasses.replace(settings, **unset)  # type: ignore[type-var]


def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _check(hint: Any, value: object, key: str) -> Any:
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, key)
    config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
    try:
        return TypeAdapter(hint, config=config).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it must")
        reason = reason.replace("a valid tuple", "a list, such as [a,b]")
        raise TrimlabError(f"{key}={value} is not allowed: {reason}.") from None
