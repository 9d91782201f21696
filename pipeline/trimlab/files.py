"""Content hashes, and writes that appear whole or not at all."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

KEY_LENGTH = 16
#: The names of writes in progress, which a killed process leaves behind.
PARTIAL = f".{'[0-9a-f]' * 32}.partial*"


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
def staged(target: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch or target.parent
    scratch.mkdir(parents=True, exist_ok=True)
    temporary = scratch / f".{uuid.uuid4().hex}.partial{target.suffix}"
    try:
        yield temporary
        temporary.replace(target)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def own_files(place: Path, patterns: Sequence[str]) -> list[Path]:
    """The file `place`, or the files that match in that folder. Links are never ours."""
    found = [place] if place.is_file() else [p for pattern in patterns for p in place.glob(pattern)]
    linked = {path for path in (place, *place.rglob("*")) if path.is_symlink()}
    return [path for path in found if path.is_file() and not linked & {path, *path.parents}]


def remove_own(place: Path, patterns: Sequence[str]) -> None:
    """Folders go only if that leaves them empty."""
    files = own_files(place, patterns)
    for path in files:
        path.unlink(missing_ok=True)
    inner = {folder for path in files for folder in path.parents if folder.is_relative_to(place)}
    for folder in sorted(inner | {place}, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def write_text(path: Path, text: str) -> None:
    with staged(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def copy_file(source: Path, target: Path) -> None:
    with staged(target) as temporary:
        shutil.copyfile(source, temporary)
