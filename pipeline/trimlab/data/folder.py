"""A folder for each class, inside train, val and test folders or not."""

from pathlib import Path

from trimlab.console import warn
from trimlab.data.images import find_images, is_clutter, is_image
from trimlab.data.pictures import SPLIT_NAMES, FilePictures, Listing
from trimlab.errors import TrimlabError, listed


def read_folder(root: Path) -> Listing:
    if not root.is_dir():
        raise TrimlabError(f"data.root={root} is not a folder. For a table, use data=csv.")
    paths, labels, splits = [], [], []
    for split, parent in _split_folders(root):
        if loose := [path.name for path in parent.iterdir() if is_image(path) and path.is_file()]:
            if not _subfolders(parent):
                raise TrimlabError(
                    f"{parent} holds images but no class folders. Put each image in a folder "
                    "named after its class, or list the labels in a table and use data=csv."
                )
            warn(f"Left out, as they are in no class folder of {parent}: {listed(sorted(loose))}")
        for folder in _subfolders(parent):
            found = find_images(folder)
            paths += found
            labels += [folder.name] * len(found)
            splits += [split] * len(found)
    if not paths:
        raise TrimlabError(f"{root} holds no images. It needs a folder of images for each class.")
    return Listing(root.resolve().name, FilePictures(paths), labels, splits)


def _subfolders(parent: Path) -> list[Path]:
    return [
        path for path in sorted(parent.iterdir()) if path.is_dir() and not is_clutter(path.name)
    ]


def _split_folders(root: Path) -> list[tuple[str, Path]]:
    folders = _subfolders(root)
    named = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
    # A folder of locomotives called "train" is a class: a split holds folders.
    others = [folder for folder in folders if folder not in named and find_images(folder)]
    if not any(_subfolders(folder) for folder in named) and (others or len(named) < 2):
        return [("", root)]
    if others:
        raise TrimlabError(
            f"{root} has split folders ({listed(folder.name for folder in named)}) beside other "
            f"folders of images ({listed(folder.name for folder in others)}). "
            "Move those into a split, or out of data.root."
        )
    return [(SPLIT_NAMES[folder.name.lower()], folder) for folder in named]
