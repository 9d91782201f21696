"""`trimlab artifacts`: what the folder holds, and deleting some of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trimlab.console import say, show_table
from trimlab.data.cache import PIXEL_FILES
from trimlab.errors import TrimlabError, suggest
from trimlab.files import KEY_LENGTH, PARTIAL, own_files, remove_own
from trimlab.records import FORMAT
from trimlab.report import wording
from trimlab.store import MODEL_FILES, NETWORK_FILES, PROGRESS_FILES, Store

_KEY = "[0-9a-f]" * KEY_LENGTH
_RESULT_FILES = (*NETWORK_FILES, *MODEL_FILES)
_STUDY_FILES = ("study.json", *(f"{part}/{_KEY}.json" for part in ("rows", "controls", "searches")))


@dataclass(frozen=True)
class Holding:
    name: str
    what: str
    #: Files, and folders with the patterns of our own files in them.
    places: list[tuple[Path, Sequence[str]]]

    @property
    def size(self) -> int:
        files = {path for place in self.places for path in own_files(*place)}
        return sum(path.stat().st_size for path in files)


def keep_house(root: Path, delete: Sequence[str]) -> None:
    if not root.is_dir():
        raise TrimlabError(f"There is no folder {root}. Set paths.artifacts.")
    store = Store(root)
    if not delete:
        lines = [[h.name, h.what, wording.size(size)] for h in _holdings(store) if (size := h.size)]
        show_table(["Name", "What", "Size"], lines, text_columns=2)
        say("To delete: trimlab artifacts 'delete=[NAME,...]'. Report folders are not touched.")
        return
    with store.alone():
        holdings = {holding.name: holding for holding in _holdings(store)}
        if unknown := [name for name in delete if name not in holdings]:
            raise TrimlabError(f"{root} holds no {unknown[0]}. {suggest(unknown[0], holdings)}")
        for holding in (holdings[name] for name in delete):
            size = holding.size
            for place in holding.places:
                remove_own(*place)
            say(f"Deleted {holding.name}: {wording.size(size)}.")


def _holdings(store: Store) -> Iterator[Holding]:
    root, listed = store.root, set()

    def results(key: str) -> list[tuple[Path, Sequence[str]]]:
        return [(root / part / key, _RESULT_FILES) for part in ("networks", "models")]

    for study in store.studies():
        models = sorted(store.finished(study.id), key=lambda model: model.name)
        keys = {member.key for member in store.members(study.id)}
        listed |= keys
        places = [place for key in keys for place in results(key)]
        places.append((store.study_folder(study.id), _STUDY_FILES))
        yield Holding(study.name, f"a study of {len(models)} model(s)", places)
        for model in models:
            # Its descendants are rows no longer, once it is gone.
            family = {model.name}
            for _ in models:
                family |= {other.name for other in models if other.parent in family}
            places = [place for m in models if m.name in family for place in results(m.key)]
            places += [(store.member_path(study.id, name), ()) for name in family]
            what = "a model" + f", with the {len(family) - 1} made from it" * (len(family) > 1)
            yield Holding(f"{study.name}/{model.name}", what, places)
    stored = {path.name for part in ("networks", "models") for path in root.glob(f"{part}/{_KEY}")}
    replaced = [place for key in stored - listed for place in results(key)]
    yield Holding(
        "unlisted", "models that are in no study: replaced, or not yet exported", replaced
    )
    partial = [*PROGRESS_FILES, *(f"{PARTIAL}/{name}" for name in _RESULT_FILES)]
    for name, what, pattern, files in (
        ("unfinished", "epochs of interrupted training", f"unfinished/{_KEY}", partial),
        ("damaged", "files that were found damaged", f"damaged/{_KEY}-*", _RESULT_FILES),
        (
            "images",
            "decoded images; the splits stay",
            f"images/{_KEY}/pixels-{FORMAT}-*",
            PIXEL_FILES,
        ),
        ("timings", "sittings", f"sittings/{_KEY}.json", ()),
    ):
        yield Holding(name, what, [(path, files) for path in root.glob(pattern)])
