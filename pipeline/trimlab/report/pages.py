"""The templates: a study's two pages and a model's card."""

import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from trimlab.records import Results, Row, baseline_of
from trimlab.report import wording
from trimlab.report.blocks import Table
from trimlab.report.command import remake_command


def _fenced(code: str) -> str:
    fence = "```" + max(re.findall("`+", code), default="")
    return f"{fence}\n{code}\n{fence}"


def _markdown_table(table: Table) -> str:
    header = [wording.markdown_text(title) for title in table.header]
    if not table.numbers:
        return wording.markdown_table(header, table.rows, table.text_columns)
    rows = ([number, *row] for number, row in zip(table.numbers, table.rows, strict=True))
    return wording.markdown_table(["#", *header], rows, table.text_columns + 1)


_TEMPLATES = Environment(
    loader=PackageLoader("trimlab.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "text": wording.markdown_text,
    "fenced": _fenced,
    "markdown_table": _markdown_table,
    "kind": lambda block: type(block).__name__,
}
_TEMPLATES.globals["wording"] = wording


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def model_card(results: Results, row: Row) -> str:
    return render(
        "card.md",
        results=results,
        row=row,
        baseline=baseline_of(row, results.models),
        command=remake_command(results.study, row),
    )
