"""A study's images, as its baseline takes them."""

import json
from contextlib import suppress
from pathlib import Path

from trimlab.baseline.origin import Baseline
from trimlab.console import say
from trimlab.data.cache import ImageCache
from trimlab.data.dataset import Data, DataSettings, class_order, list_images, prepare
from trimlab.data.pictures import Listing
from trimlab.files import digest, write_text
from trimlab.settings import Settings
from trimlab.training.device import choose_device, seeded
from trimlab.training.head import has_no_upright


def load_data(
    settings: Settings, baseline: Baseline, source: tuple[Listing, ImageCache] | None = None
) -> Data:
    """`source` is for images that do not come from `settings.data`."""
    listing, images = source or _open(settings.data, settings.paths.artifacts)
    classes = class_order(listing, settings.model.classes, baseline.trained)
    preprocess = baseline.preprocess(images.survey, settings.data.size, len(classes))
    data = prepare(listing, images, settings.data, preprocess, classes, trained=baseline.trained)
    return data.with_turns() if _turns(settings, baseline, data) else data


def cache_for(listing: Listing, artifacts: Path, *source: object) -> ImageCache:
    home = artifacts.expanduser().resolve() / "images" / digest(*source)
    return ImageCache(listing.pictures, home)


def _turns(settings: Settings, baseline: Baseline, data: Data) -> bool:
    if settings.data.turn is not None:
        return settings.data.turn
    if data.preprocess.small or not data.flip or not baseline.pretrained or baseline.trained:
        return False
    key = digest(data.fingerprint, baseline.identity(len(data.classes)))
    verdict = data.cache.root / f"turns-{key}.json"
    with suppress(FileNotFoundError, ValueError):
        return json.loads(verdict.read_bytes())
    say("Trying the baseline on turned images, once for this data. data.turn skips this.")
    with seeded(0):
        network = baseline.network(data.preprocess, data.classes)
    found = has_no_upright(network, data, choose_device(settings.device))
    write_text(verdict, json.dumps(found))
    if found:
        say("These images seem to have no upright, so training turns them (see data.turn).")
    return found


def _open(settings: DataSettings, artifacts: Path) -> tuple[Listing, ImageCache]:
    listing = list_images(settings, artifacts.expanduser() / "downloads")
    root = settings.root and settings.root.expanduser().resolve()
    return listing, cache_for(listing, artifacts, settings.source, root)
