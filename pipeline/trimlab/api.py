"""trimlab from Python. No Hydra, and nothing of the caller's is changed."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.data import Dataset

from trimlab import plan, records, steps
from trimlab.baseline.origin import Baseline
from trimlab.checkpoint import packed, weights
from trimlab.data.cache import PIXEL_FILES
from trimlab.data.dataset import DataSettings
from trimlab.data.pictures import SPLITS, Pictures
from trimlab.data.torch_sets import DatasetPictures, read_datasets
from trimlab.errors import TrimlabError, listed, suggest
from trimlab.files import remove_own
from trimlab.job import Job
from trimlab.loading import cache_for, load_data
from trimlab.networks.network import Network
from trimlab.options import filled
from trimlab.records import Row
from trimlab.report.folder import ReportFolder
from trimlab.settings import Settings, read_settings
from trimlab.study import run_jobs, search_in_turn, train_in_turn

Images = str | PathLike | Dataset | Sequence[Dataset] | Mapping[str, Dataset]

_DATA_KEYS = {field.name for field in fields(DataSettings)} - {"source", "root"}
_MODEL_KEYS = ("classes", "mean", "std", "resize", "squash", "interpolation", "pretrained")


def compare(
    model: nn.Module,
    data: Images,
    *,
    trained: bool = True,
    stage: str | None = None,
    **settings: Any,
) -> list[Row]:
    """Compress `model` in every default way, and return the report's rows.

    `data` is a folder of class folders, a CSV file, a Dataset of (image, label) pairs, or Datasets
    as `(train, val, test)` or `{"train": ..., "val": ..., "test": ...}`. With `trained=False`,
    the model is trained first. `settings` are the command line's, with a dict for each group:
    `prune={"ratio": 0.7}`. The keys of the groups `data` and `model` stand alone: `size=160`.
    `stage="search"` searches for `budget={...}`. The rows' file paths are absolute.
    """
    started = time.perf_counter()
    if stage not in (None, *(stages := ("all", "baseline", "search", *steps.built_in()))):
        raise TrimlabError(f"Unknown stage {stage}. {suggest(str(stage), stages)}")
    if not isinstance(model, nn.Module):
        raise TrimlabError(f"compare() takes a torch.nn.Module, not a {type(model).__name__}.")
    values = dict(settings)
    for group, keys in (("data", _DATA_KEYS), ("model", _MODEL_KEYS)):
        values[group] = {key: values.pop(key) for key in keys if key in values}
    values["model"]["family"] = "custom"
    if isinstance(data, str | PathLike):
        values["data"] |= {
            "source": "csv" if Path(data).expanduser().is_file() else "folder",
            "root": data,
        }
    if trained and "train" in values:
        raise TrimlabError("train= has no effect on a trained model. Pass trained=False too.")
    chosen = read_settings(values)
    chains = plan.chains_for(stage or ("run" if chosen.recipe.steps else "all"), chosen)
    with ExitStack() as stack:
        source = None
        if not isinstance(data, str | PathLike):
            given = chosen.model
            listing = read_datasets(_by_split(data), given.classes, given.mean, given.std)
            source = listing, cache_for(listing, chosen.paths.artifacts, "datasets")
            # No later call can use them, as a Dataset cannot say whether it changed.
            stack.callback(remove_own, source[1].folder, PIXEL_FILES)
            chosen = _as_given(chosen, listing.pictures)
        baseline = Baseline(chosen.model, _unwrapped(model), trained)
        job = Job(chosen, chains, baseline, load_data(chosen, baseline, source))
        given_keys = {
            f"{name}.{key}" for name, section in chosen.sections.items() for key in section
        }
        if unused := sorted(given_keys - plan.used_step_keys(chains, job.situation)):
            raise TrimlabError(f"{listed(unused)} would have no effect on this comparison.")
        work = partial(search_in_turn, started=started) if stage == "search" else train_in_turn
        outcomes = run_jobs([job], work)
    for outcome in outcomes:
        outcome.announce()
    return [_located(row, o.folder.resolve()) for o in outcomes for row in o.results.models]


def load(source: Row | str | PathLike, row: str = "best", base: nn.Module | None = None) -> Network:
    """A model as an `nn.Module` in eval mode, which takes images in [0, 1] and returns logits.

    `source` is a row from `compare`, a report folder (with the `row`'s name), or a `.safetensors`
    or packed `.trim` file of trimlab's. An int8 row gives its float network. A model that was
    made from your own network needs an instance of that as `base`, which is not changed.
    """
    path = Path(source.weights if isinstance(source, Row) else source).expanduser()
    if path.name == records.RESULTS:
        path = path.parent
    if path.is_dir():
        path /= ReportFolder(path).results().row(row).weights
    factory = None if base is None else lambda: deepcopy(_unwrapped(base)).cpu().float()
    return (packed if path.suffix == ".trim" else weights).load(path, factory)


def _by_split(data: Dataset | Sequence[Dataset] | Mapping[str, Dataset]) -> Mapping[str, Dataset]:
    if isinstance(data, Mapping):
        return data
    if isinstance(data, Sequence) and 0 < len(data) <= 3 and isinstance(data[0], Dataset):
        return dict(zip(SPLITS, data, strict=False))
    if not isinstance(data, Dataset):
        raise TrimlabError("data must be a folder, a CSV file or torch Datasets (not loaders).")
    return {"": data}


def _as_given(settings: Settings, pictures: Pictures) -> Settings:
    """The model sees a Dataset's finished images whole, and its file repeats their resizing."""
    assert isinstance(pictures, DatasetPictures)
    side = pictures.common_side()
    if side is None or settings.data.size not in (None, side):
        return settings
    pictures.framed = True
    model = filled(settings.model, **pictures.resizing(side))
    return replace(settings, data=replace(settings.data, size=side), model=model)


def _unwrapped(model: nn.Module) -> nn.Module:
    model = getattr(model, "_orig_mod", model)  # torch.compile
    parallel = isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return _unwrapped(model.get_submodule("module")) if parallel else model


def _located(row: Row, folder: Path) -> Row:
    packed_file = row.packed and str(folder / row.packed)
    return replace(
        row, onnx=str(folder / row.onnx), weights=str(folder / row.weights), packed=packed_file
    )
