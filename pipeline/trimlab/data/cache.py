"""Pictures decoded once, in parallel, into memory-mapped files."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock

from trimlab.console import progress_bar, warn
from trimlab.data.images import GREY_MODES, Preprocess
from trimlab.data.pictures import ArrayPictures, Pictures
from trimlab.errors import TrimlabError, gist
from trimlab.files import PARTIAL, digest, remove_own, staged, write_text
from trimlab.records import FORMAT

_WINDOW = 256  # pictures in memory at once
_DIGEST_BYTES = 16
_CONTENTS, _CHECKSUMS = ("pixels", "digests", "unreadable.json"), "checksums.json"
_FORM_FILES = (*_CONTENTS, _CHECKSUMS)
#: Ours, in a `pixels-*` folder.
PIXEL_FILES = ("survey.json", *(f"*/{name}" for name in _FORM_FILES))

T = TypeVar("T")


@dataclass(frozen=True)
class Survey:
    channels: int
    side: int  # the median of the shorter sides


#: What to assume where there are no images to look at.
PHOTOGRAPHS = Survey(channels=3, side=1000)


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray
    #: A hash of each picture at its full size: equal for copies, whatever their format.
    digests: np.ndarray
    unreadable: dict[int, str]


class ImageCache:
    """The decoded forms of one source's pictures. `folder` belongs to that source."""

    def __init__(self, pictures: Pictures, folder: Path) -> None:
        self.pictures = pictures
        self.root = folder
        self.folder = folder / f"pixels-{FORMAT}-{pictures.signature}"
        # Once mapped, they outlive their files, which another run may replace.
        self._mapped: dict[Path, Decoded] = {}

    @cached_property
    def survey(self) -> Survey:
        if isinstance(self.pictures, ArrayPictures):
            _, height, width, channels = self.pictures.pixels.shape
            return Survey(channels, min(height, width))
        path = self.folder / "survey.json"
        with suppress(FileNotFoundError, ValueError, TypeError):
            return Survey(**json.loads(path.read_bytes()))
        survey = self._read_headers()
        write_text(path, json.dumps(asdict(survey)))
        return survey

    def pixels(self, preprocess: Preprocess, indices: np.ndarray | None = None) -> np.ndarray:
        if isinstance(self.pictures, ArrayPictures):
            held = self.pictures.pixels
            if held.shape[1:] == (preprocess.resize, preprocess.crop, preprocess.channels):
                return held if indices is None else held[indices]
        return self.decode(preprocess, indices).pixels

    def decode(self, preprocess: Preprocess, indices: np.ndarray | None = None) -> Decoded:
        chosen = np.arange(len(self.pictures)) if indices is None else indices
        if self.pictures.framed:
            preprocess = replace(preprocess, resize=preprocess.crop)
        folder = self.folder / digest(asdict(preprocess), chosen.tobytes())
        if folder not in self._mapped:
            self._mapped[folder] = self._decode(folder, preprocess, chosen, indices is not None)
        return self._mapped[folder]

    def _decode(
        self, folder: Path, preprocess: Preprocess, chosen: np.ndarray, selection: bool
    ) -> Decoded:
        self.folder.mkdir(parents=True, exist_ok=True)
        shape = (len(chosen), preprocess.crop, preprocess.crop, preprocess.channels)
        with FileLock(self.root / "decoding.lock"):
            if folder.exists():
                with suppress(ValueError, FileNotFoundError):
                    if json.loads((folder / _CHECKSUMS).read_bytes()) == _checksums(folder):
                        return _mapped(folder, shape)
                warn(f"{folder} is damaged, so its images are decoded again.")
                remove_own(folder, _FORM_FILES)
            self._drop_outdated()
            with staged(folder) as temporary:
                unreadable = self._write(temporary, preprocess, chosen.tolist())
                # A selection is of pictures that were readable when the run began.
                if unreadable and selection:
                    raise TrimlabError(
                        f"{self.pictures.name(unreadable[0])} can no longer be read. Run again."
                    )
            return _mapped(folder, shape)

    def _read_headers(self) -> Survey:
        modes, sides = set(), []
        for _, header in self._each(self.pictures.header, range(len(self.pictures)), "Reading"):
            if not isinstance(header, Exception):
                modes.add(header[0])
                sides.append(min(header[1]))
        return Survey(1 if modes <= GREY_MODES else 3, int(np.median(sides or 0)))

    def _write(self, folder: Path, preprocess: Preprocess, indices: list[int]) -> list[int]:
        """Returns the pictures that could not be read, which are left blank."""

        def decode(index: int) -> tuple[bytes, bytes]:
            image = self.pictures.open(index).convert("RGB")
            state = hashlib.sha256(image.tobytes())
            state.update(repr(image.size).encode())
            return preprocess(image).tobytes(), state.digest()[:_DIGEST_BYTES]

        blank = bytes(preprocess.crop**2 * preprocess.channels), bytes(_DIGEST_BYTES)
        unreadable = []
        folder.mkdir()
        with (folder / "pixels").open("wb") as pixels, (folder / "digests").open("wb") as digests:
            for index, result in self._each(decode, indices, "Decoding"):
                if isinstance(result, Exception):
                    unreadable.append((index, _reason(result)))
                    result = blank
                pixels.write(result[0])
                digests.write(result[1])
        (folder / "unreadable.json").write_text(json.dumps(unreadable))
        (folder / _CHECKSUMS).write_text(json.dumps(_checksums(folder)))
        return [index for index, _ in unreadable]

    def _each(
        self, read: Callable[[int], T], indices: Sequence[int], verb: str
    ) -> Iterator[tuple[int, T | Exception]]:
        def attempt(index: int) -> tuple[int, T | Exception]:
            try:
                return index, read(index)
            except (TrimlabError, MemoryError):
                raise
            except Exception as error:  # Pillow's decoders raise many kinds
                return index, error

        with ThreadPoolExecutor() as pool, progress_bar() as bar:
            spread: Any = pool.map if self.pictures.parallel else map
            for start in bar.track(range(0, len(indices), _WINDOW), description=f"{verb} images"):
                window = indices[start : start + _WINDOW]
                # A task for each tiny image would cost more than its decoding.
                parts = [window[at : at + 16] for at in range(0, len(window), 16)]
                yield from chain.from_iterable(spread(lambda part: [*map(attempt, part)], parts))

    def _drop_outdated(self) -> None:
        for folder in self.root.glob(f"pixels-{FORMAT}-*"):
            if folder != self.folder:
                remove_own(folder, PIXEL_FILES)
        for left_over in self.folder.glob(PARTIAL):
            if left_over.is_dir():
                remove_own(left_over, _FORM_FILES)


def _checksums(folder: Path) -> dict[str, int]:
    return {name: zlib.crc32(np.memmap(folder / name, mode="r").data) for name in _CONTENTS}


def _mapped(folder: Path, shape: tuple[int, ...]) -> Decoded:
    return Decoded(
        np.memmap(folder / "pixels", np.uint8, "r", shape=shape),
        np.fromfile(folder / "digests", f"S{_DIGEST_BYTES}").reshape(shape[0]),
        dict(json.loads((folder / "unreadable.json").read_bytes())),
    )


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return gist(error)
