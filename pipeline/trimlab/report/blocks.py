"""What a report is made of, before it has a format."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from trimlab.report.axes import Axis
from trimlab.report.wording import short

T = TypeVar("T")
_LONGEST_LABEL = 24


@dataclass(frozen=True)
class Cell:
    text: str = ""
    #: What it sorts by, if not by its text.
    value: float | None = None
    #: Lesser text that follows.
    note: str = ""
    #: The length of a bar behind it, from 0 to 1.
    bar: float | None = None

    def __str__(self) -> str:
        return f"{self.text} {self.note}".strip()


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]
    text_columns: int = 1
    #: The number of the recipe on each line, where lines are recipes.
    numbers: Sequence[int] = ()

    @classmethod
    def of(
        cls,
        items: Iterable[T],
        columns: dict[str, Callable[[T], Cell | str]],
        text_columns: int = 1,
        numbers: Sequence[int] = (),
    ) -> "Table":
        """Columns that would be empty are left out."""
        lines = list(items)
        made = {title: [_cell(make(line)) for line in lines] for title, make in columns.items()}
        kept = {title: cells for title, cells in made.items() if any(map(str, cells))}
        rows = [list(row) for row in zip(*kept.values(), strict=True)]
        return cls(list(kept), rows, text_columns, numbers)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    colour: str
    number: int
    name: str
    details: str
    square: bool = False
    #: Worth a name on the chart itself.
    notable: bool = False
    chosen: bool = False
    x_interval: tuple[float, float] | None = None
    y_interval: tuple[float, float] | None = None

    @property
    def label(self) -> str:
        """A searched model's whole name would find no room, or seem to name its neighbours."""
        label = short(self.name, _LONGEST_LABEL)
        return "ship" if self.chosen and label != self.name else label

    @property
    def bars(self) -> list[list[tuple[float, float]]]:
        """The two ends of each error bar."""
        across = [(x, self.y) for x in self.x_interval or ()]
        up = [(self.x, y) for y in self.y_interval or ()]
        return [bar for bar in (across, up) if bar]


@dataclass(frozen=True)
class Line:
    path: Sequence[tuple[float, float]]
    colour: str
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    points: list[Point]
    lines: list[Line]
    #: What each colour stands for.
    legend: dict[str, str]
    #: Its name as a picture, if the Markdown page has it too.
    file: str = ""


@dataclass(frozen=True)
class Charts:
    charts: list[Chart]
    caption: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    """Small print: how to read what is above it."""

    text: str


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Folded:
    """Shown on request."""

    title: str
    blocks: "list[Block]"


Block = str | Heading | Note | Bullets | Table | Charts | Folded


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


def figure(value: float | None, as_text: Callable[[float], str], note: str = "") -> Cell:
    return Cell() if value is None else Cell(as_text(value), value, note)


def _cell(content: Cell | str) -> Cell:
    return content if isinstance(content, Cell) else Cell(content)
