"""From a stage and its settings to the models that it needs, each with its name and key."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, fields, replace
from typing import Any

from trimlab import options, steps
from trimlab.errors import TrimlabError
from trimlab.files import digest
from trimlab.networks import user_code
from trimlab.settings import Settings, spread_out
from trimlab.steps import Encoding, Method, Trained
from trimlab.training.schedule import Situation

_LONGEST_LABEL = 60
_TRAINING_KEYS = {field.name for field in fields(Trained)}


@dataclass(frozen=True)
class Link:
    """One step of a chain, as the user set it."""

    name: str
    step: Method
    #: The settings that the recipe fixes, and the step's own section therefore does not.
    pinned: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Chain:
    links: tuple[Link, ...]
    #: One of a comparison's default rows: it may be left out where it cannot work.
    optional: bool = False


@dataclass(frozen=True)
class Node:
    """A model to be made. The baseline has no parent and no step."""

    key: str
    labels: tuple[str, ...]
    seed: int
    settings: tuple[dict[str, Any], ...]
    parent: "Node | None" = None
    step: Method | None = None
    #: Its steps, each with the settings that are not its defaults.
    recipe: tuple[dict[str, dict[str, Any]], ...] = ()

    @property
    def name(self) -> str:
        name = "+".join(self.labels)
        if len(name) > 3 * _LONGEST_LABEL:
            name = f"{name[: 2 * _LONGEST_LABEL]}-{digest(name)[:6]}"
        return name + (f"-seed{self.seed}" if self.seed else "")

    @property
    def method(self) -> str:
        return "+".join(entry["step"] for entry in self.settings[1:]) or "baseline"

    def lineage(self) -> list["Node"]:
        return [*self.parent.lineage(), self] if self.parent else [self]


def chains_for(stage: str, settings: Settings) -> list[Chain]:
    """What `stage` makes besides the baseline."""
    if stage == "run":
        if not settings.recipe.steps:
            raise TrimlabError("`run` needs recipe=NAME, or a list: recipe.steps=[prune,int8].")
        return [_recipe(settings.recipe.steps, settings)]
    if stage in steps.built_in():
        rows = _rows(stage, settings)
        return [Chain((link,), optional=len(rows) > 1) for link in rows]
    if stage != "all":
        return []
    plain = [(), *((link,) for name in settings.methods for link in _rows(name, settings))]
    endings = [(), *((link,) for name in settings.encodings for link in _rows(name, settings))]
    chains = [Chain(start + end, optional=True) for end in endings for start in plain]
    return [*map(_checked, chains), *(_recipe(recipe, settings) for recipe in settings.recipes)]


def exactly(entries: Sequence[Any]) -> Chain:
    """A recipe on which the steps' own sections have no bearing."""
    return _recipe(entries, Settings())


def resolved(chain: Chain, situation: Situation) -> Iterator[tuple[Link, Method, Situation]]:
    for link in chain.links:
        yield link, link.step.resolve(situation), situation
        situation = replace(situation, first=False)


def grow(baseline: Node, chain: Chain, situation: Situation) -> Node:
    """The node at the end of `chain`. Chains that begin alike get the same keys for that part."""
    node = baseline
    for link, step, where in resolved(chain, situation):
        kind = type(step)
        source = "" if link.name in steps.built_in() else user_code.source_digest(kind)
        values = {k: v for k, v in asdict(step).items() if k not in step.unused()}
        name = kind.__name__.lower()
        own = _own_settings(link.step, where)
        keeps_name = node is not baseline or isinstance(step, Encoding)
        node = Node(
            key=digest(node.key, name, kind.version, source, values),
            labels=(*(node.labels if keeps_name else ()), _label(name, step, own)),
            seed=node.seed,
            settings=(*node.settings, {"step": name, **values}),
            parent=node,
            step=step,
            recipe=(*node.recipe, {link.name: own}),
        )
    return node


def used_step_keys(chains: Sequence[Chain], situation: Situation) -> set[str]:
    return {
        f"{link.name}.{field.name}"
        for chain in chains
        for link, step, _ in resolved(chain, situation)
        for field in fields(step)
        if field.name not in link.pinned | step.unused()
    }


def _rows(name: str, settings: Settings) -> list[Link]:
    kind = steps.find(name)
    variants = spread_out(kind, settings.sections.get(name, {}))
    return [Link(name, options.build(kind, values, name)) for values in variants]


def _recipe(entries: Sequence[Any], settings: Settings) -> Chain:
    links = []
    for entry in entries:
        entry = {entry: None} if isinstance(entry, str) else entry
        if not isinstance(entry, Mapping) or len(entry) != 1:
            raise TrimlabError(
                f"The recipe entry {entry} is no step. Write `prune` or `prune: {{ratio: 0.5}}`."
            )
        ((name, own),) = entry.items()
        kind, own = steps.find(str(name)), {} if own is None else own
        # A list of values is for the step's own stage, where each makes a row.
        section = settings.sections.get(name, {})
        shared = {
            k: v for k, v in section.items() if not (k in kind.spread and isinstance(v, list))
        }
        values = shared | own if isinstance(own, dict) else own
        links.append(Link(name, options.build(kind, values, name), frozenset(own)))
    return _checked(Chain(tuple(links)))


def _checked(chain: Chain) -> Chain:
    for link, following in zip(chain.links, chain.links[1:], strict=False):
        if isinstance(link.step, Encoding):
            raise TrimlabError(
                f"{following.name} cannot follow {link.name}, which makes the final file. "
                f"Put {link.name} last; a recipe has one such step at most."
            )
    return chain


def _own_settings(step: Method, situation: Situation) -> dict[str, Any]:
    """The headline, and every setting that makes a difference."""
    done = step.resolve(situation)
    own = {step.headline: getattr(done, step.headline)} if step.headline else {}
    for field in fields(step):
        if field.name == step.headline or field.name in done.unused():
            continue
        # One after another, since each of two settings may only repeat what the other implies.
        if field.default is not MISSING and _makes_no_difference(
            step, field.name, field.default, situation
        ):
            step = replace(step, **{field.name: field.default})
        else:
            own[field.name] = getattr(step, field.name)
    return own


def _label(name: str, step: Method, own: Mapping[str, Any]) -> str:
    """What a step is comes first, and how it was trained last."""
    parts = [name, *filter(None, [step.variant()])]
    for key, value in sorted(own.items(), key=lambda item: item[0] in _TRAINING_KEYS):
        if key not in step.in_variant():
            bare = key == step.headline
            parts.append(
                _text(value) if bare else key if value is True else f"{key}_{_text(value)}"
            )
    label = "-".join(parts)
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", label.replace(":", "_"))
    if safe == label.replace(":", "_") and len(safe) <= _LONGEST_LABEL:
        return safe
    return f"{safe[:_LONGEST_LABEL]}-{digest(label)[:6]}"


def _makes_no_difference(step: Method, name: str, default: Any, situation: Situation) -> bool:
    try:
        plainer = replace(step, **{name: default})
        return plainer.resolve(situation) == step.resolve(situation)
    except TrimlabError:
        return False


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return "_".join(map(_text, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).lower()
