"""Content hashes, and writes that appear whole or not at all."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

KEY_LENGTH = 16


def digest(*parts: object) -> str:
    """A key for bytes, buffers and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if not isinstance(part, bytes | memoryview):
            part = json.dumps(part, sort_keys=True, default=str).encode()
        state.update(hashlib.sha256(part).digest())
    return state.hexdigest()[:KEY_LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial{target.suffix}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with staged(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def copy_file(source: Path, target: Path) -> None:
    with staged(target) as temporary:
        shutil.copyfile(source, temporary)
