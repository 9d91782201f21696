"""What an exported file says about itself. Every value is JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path

from trimlab.data.images import Preprocess
from trimlab.errors import TrimlabError
from trimlab.records import FORMAT, require_format


def write_metadata(classes: Sequence[str], preprocess: Preprocess) -> dict[str, str]:
    values = {"trimlab_format": FORMAT, "classes": list(classes), **asdict(preprocess)}
    return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}


def read_metadata(metadata: Mapping[str, str], path: Path) -> tuple[list[str], Preprocess]:
    if "trimlab_format" not in metadata:
        raise TrimlabError(
            f"{path} names no classes or preprocessing. Use `trimlab export`'s file."
        )
    require_format(json.loads(metadata["trimlab_format"]), path)
    values = {field.name: json.loads(metadata[field.name]) for field in fields(Preprocess)}
    return json.loads(metadata["classes"]), Preprocess(**values)
