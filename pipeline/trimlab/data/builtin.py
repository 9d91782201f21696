"""The public data sets. Validation is the last 5,000 training images."""

import gzip
import zlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from filelock import FileLock

from trimlab.data.pictures import SPLITS, ArrayPictures, Listing
from trimlab.errors import TrimlabError, gist

FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
VALIDATION_IMAGES = 5000


def sample() -> Listing:
    with np.load(Path(__file__).with_name("sample") / "fashion_mnist.npz") as file:
        images, labels = file["images"][..., None], file["labels"]
    return _listing("sample", images, labels, FASHION_CLASSES, (10_000, 2_000, 3_000))


def fashion_mnist(root: Path | None, downloads: Path) -> Listing:
    if root is None:
        _torchvision("FashionMNIST", downloads, train=True, download=True)
        root = downloads
    parts = [
        (_idx(root, f"{prefix}-images", 3)[..., None], _idx(root, f"{prefix}-labels", 1))
        for prefix in ("train", "t10k")
    ]
    for images, labels in parts:
        if len(images) != len(labels) or labels.max(initial=0) >= len(FASHION_CLASSES):
            raise TrimlabError(f"The label files in {root} do not fit the image files.")
    return _with_validation("fashion_mnist", parts, FASHION_CLASSES)


def cifar(name: str, root: Path | None, downloads: Path) -> Listing:
    if root is not None and root.name in ("cifar-10-batches-py", "cifar-100-python"):
        root = root.parent
    sets = [
        _torchvision(name.upper(), root or downloads, train=train, download=root is None)
        for train in (True, False)
    ]
    parts = [(part.data, np.array(part.targets)) for part in sets]
    return _with_validation(name, parts, tuple(sets[0].classes))


def _torchvision(name: str, root: Path, *, train: bool, download: bool):  # type: ignore[no-untyped-def]
    from torchvision import datasets

    try:
        # Jobs that share an artifacts folder would write to the same archive.
        with FileLock(root / "download.lock") if download else nullcontext():
            return getattr(datasets, name)(root, train=train, download=download)
    except (RuntimeError, OSError) as error:
        if download:
            raise TrimlabError(
                f"Could not download {name} ({gist(error)}). Set data.root to a copy on disk."
            ) from None
        raise TrimlabError(
            f"{root} does not hold {name} in its Python format. Leave data.root out to "
            "download it, or use data=folder for folders of image files."
        ) from None


def _idx(root: Path, stem: str, dimensions: int) -> np.ndarray:
    pattern = f"{stem}[-.]idx{dimensions}-ubyte"
    candidates = [
        path
        for folder in (root, root / "raw", root / "FashionMNIST" / "raw")
        for suffix in ("", ".gz")
        for path in folder.glob(pattern + suffix)
        if path.is_file()
    ]
    if not candidates:
        raise TrimlabError(
            f"{root} has no {stem}-idx{dimensions}-ubyte or .gz. "
            "Set data.root to the folder of the four idx files."
        )
    path = candidates[0]
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(raw, ">u4", dimensions, offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise TrimlabError(f"{path} is damaged ({gist(error)}). Fetch it again.") from None


def _with_validation(
    name: str, parts: list[tuple[np.ndarray, np.ndarray]], classes: tuple[str, ...]
) -> Listing:
    train, test = (len(labels) for _, labels in parts)
    val = min(VALIDATION_IMAGES, train // 5)
    images, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return _listing(name, images, labels, classes, (train - val, val, test))


def _listing(
    name: str,
    images: np.ndarray,
    labels: np.ndarray,
    classes: tuple[str, ...],
    counts: tuple[int, int, int],
) -> Listing:
    splits = np.repeat(SPLITS, counts).tolist()
    return Listing(name, ArrayPictures(images), [classes[i] for i in labels], splits, classes)
