"""Paths and labels from a CSV file, as a spreadsheet saves it."""

import csv
import io
import os
import re
from collections import defaultdict
from pathlib import Path

from trimlab.data.images import is_image
from trimlab.data.pictures import SPLIT_NAMES, FilePictures, Listing
from trimlab.errors import TrimlabError

DELIMITERS = ",;\t|"
LABEL_TITLES = ("label", "labels", "class", "classname", "category", "target")
PATH_TITLES = ("path", "filepath", "imagepath", "file", "filename", "image")
SPLIT_TITLES = ("split", "set", "subset", "partition")

Line = tuple[int, list[str]]


def read_table(file: Path, label_column: str | None = None) -> Listing:
    """Paths are relative to the file's folder. A `split` column is optional."""
    lines = _lines(file)
    if not any(_paths_in(cells) for _, cells in lines):
        raise TrimlabError(
            f"{file} has no row with an image path and a label. "
            "Its rows should look like: photos/001.jpg,cat"
        )
    titles, below = _header_and_rows(lines)
    rows = [line for line in below if [_plain(cell) for cell in line[1]] != titles]
    columns = _columns(file, titles, [cells for _, cells in rows], label_column)
    entries: dict[tuple[Path, str], str] = {}
    for number, cells in rows:
        name, label, split = (_cell(cells, column) for column in columns)
        where = f"{file}, line {number}"
        if not name or not label:
            raise TrimlabError(f"{where}: the {'label' if name else 'path'} is empty. Fill it in.")
        if titles and any(cells[len(titles) :]):
            raise TrimlabError(f"{where} has more cells than the header. Quote cells with commas.")
        if columns[2] is not None and split.lower() not in SPLIT_NAMES:
            raise TrimlabError(f"{where}: the split {split!r} is not train, val or test.")
        path = file.parent / _path(name)
        earlier = entries.setdefault((path, SPLIT_NAMES.get(split.lower(), "")), label)
        if earlier != label:
            raise TrimlabError(f"{where}: {name} is both {earlier!r} and {label!r}. Keep one.")
    _refuse_two_spellings(file, set(entries.values()))
    paths, splits = zip(*entries, strict=True)
    return Listing(file.stem, FilePictures(paths), list(entries.values()), splits)


def _lines(file: Path) -> list[Line]:
    """The rows that are not blank, split at the delimiter that frees the most image paths."""
    if not file.is_file():
        raise TrimlabError(f"data.root={file} is not a file. For class folders, use data=folder.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        readings = [_split(text, delimiter) for delimiter in DELIMITERS]
    except (UnicodeDecodeError, csv.Error):
        raise TrimlabError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from None

    def merit(lines: list[Line]) -> tuple[int, int]:
        paths = [cells[found[0]] for _, cells in lines if (found := _paths_in(cells))]
        # A decimal comma frees as many as the semicolon does, but they lead nowhere.
        return len(paths), sum(os.path.exists(file.parent / _path(p)) for p in paths[:20])  # noqa: PTH110

    return max(readings, key=merit)


def _split(text: str, delimiter: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [line for line in lines if any(line[1])]


def _paths_in(cells: list[str]) -> list[int]:
    if sum(map(bool, cells)) < 2:
        return []
    return [at for at, cell in enumerate(cells) if is_image(_path(cell))]


def _path(cell: str) -> Path:
    return Path(cell.replace("\\", "/"))


def _header_and_rows(lines: list[Line]) -> tuple[list[str], list[Line]]:
    """Above the first path, headings and notes have one cell. Of the other rows there, the header
    is the last with a known title, or else the last."""
    first = next(at for at, line in enumerate(lines) if any(map(is_image, map(_path, line[1]))))
    wide = [line for line in lines[:first] if sum(map(bool, line[1])) >= 2]
    if not wide:
        return [], lines[first:]
    titles = [[_plain(cell) for cell in cells] for _, cells in wide]
    known = [at for at, own in enumerate(titles) if {*own} & {*PATH_TITLES, *LABEL_TITLES}]
    header = max(known, default=len(wide) - 1)
    return titles[header], [*wide[header + 1 :], *lines[first:]]


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _columns(
    file: Path, titles: list[str], rows: list[list[str]], label_column: str | None
) -> tuple[int, int, int | None]:
    """Which columns hold the path, the label and the split."""

    def titled(names: tuple[str, ...]) -> list[int]:
        return [at for at, title in enumerate(titles) if title in names]

    with_paths = next(filter(None, map(_paths_in, rows)))
    path = next((at for at in titled(PATH_TITLES) if at in with_paths), with_paths[0])
    others = [
        at
        for at in range(max(map(len, rows)))
        if at != path and any(_cell(cells, at) for cells in rows)
    ]
    splits = titled(SPLIT_TITLES) or [
        at for at in others if all(_cell(cells, at).lower() in SPLIT_NAMES for cells in rows)
    ]
    if label_column is not None:
        labels = titled((_plain(label_column),))
    else:
        # pandas writes its row numbers as a column with no title.
        unnamed = titled(("",))
        labels = titled(LABEL_TITLES) or [at for at in others if at not in splits + unnamed]
    if len(labels) != 1:
        raise TrimlabError(
            f"{file}: cannot tell which column holds the labels. Give it the title 'label', "
            "or name it with data.label_column=TITLE."
        )
    return path, labels[0], splits[0] if splits else None


def _refuse_two_spellings(file: Path, labels: set[str]) -> None:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(label.casefold().split()))].append(label)
    for alike in spellings.values():
        if len(alike) > 1:
            raise TrimlabError(
                f"{file} has the labels {alike[0]!r} and {alike[1]!r}. If they are one class, "
                "spell them alike; if they are two, name them further apart."
            )
