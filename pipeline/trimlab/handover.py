"""Hand over the file to ship."""

from pathlib import Path

import torch

from trimlab.baseline.origin import Baseline
from trimlab.checkpoint import weights
from trimlab.data.cache import PHOTOGRAPHS
from trimlab.errors import TrimlabError
from trimlab.files import copy_file, file_digest, staged, write_text
from trimlab.networks import zoo
from trimlab.records import Results, Row
from trimlab.report.pages import model_card
from trimlab.runtimes.export import to_onnx, to_program
from trimlab.settings import Settings


def hand_over(results: Results, report: Path, settings: Settings) -> list[Path]:
    """Write a row's ONNX file and its card, with its packed form and its program if asked."""
    row, to = results.row(settings.row), settings.to.expanduser()
    sources = [measured_file(row, report), *([report / row.packed] if row.packed else [])]
    card, program = (to / f"{sources[0].stem}{suffix}" for suffix in (".md", ".pt2"))
    text = model_card(results, row)
    # The card and the program may be rewritten as long as they are of this very model.
    ours = card.is_file() and row.sha256.encode() in card.read_bytes()
    clashes = [to / s.name for s in sources if _differs(to / s.name, s)]
    clashes += [] if ours else [card, *([program] if settings.program else [])]
    refuse_to_overwrite(clashes, settings)
    written = [to / source.name for source in sources]
    if settings.program:
        factory = Baseline(settings.model).factory(len(results.study.classes))
        with staged(program) as temporary:
            torch.export.save(to_program(weights.load(report / row.weights, factory)), temporary)
        written.append(program)
    for source in sources:
        copy_file(source, to / source.name)
    write_text(card, text)
    return [*written, card]


def measured_file(row: Row, report: Path) -> Path:
    path = report / row.onnx
    present = all((report / name).exists() for name in (row.onnx, row.packed) if name)
    if not present or file_digest(path) != row.sha256:
        raise TrimlabError(
            f"{path} is missing, or is not the file that was measured. "
            "Run the command that made the report again."
        )
    return path


def hand_over_untouched(settings: Settings) -> list[Path]:
    """A pretrained timm network with its own classes and preprocessing. It needs no data."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    baseline = Baseline(settings.model)
    if baseline.family != "timm" or not baseline.pretrained:
        raise TrimlabError("row=untouched needs a pretrained network: model=timm model.name=NAME.")
    config = zoo.timm_config(baseline.name)
    classes = settings.model.classes or config.get("label_names")
    if not classes and (subset := infer_imagenet_subset(config)):
        classes = ImageNetInfo(subset).label_descriptions()
    if not classes or len(classes) != config["num_classes"]:
        raise TrimlabError(f"List the {config['num_classes']} classes in model.classes.")
    target = settings.to.expanduser() / f"{baseline.name}.onnx"
    refuse_to_overwrite([target], settings)
    preprocess = baseline.preprocess(PHOTOGRAPHS, None, len(classes))
    content = to_onnx(baseline.network(preprocess, classes))
    with staged(target) as temporary:
        temporary.write_bytes(content)
    return [target]


def _differs(target: Path, source: Path) -> bool:
    return not target.is_file() or file_digest(target) != file_digest(source)


def refuse_to_overwrite(paths: list[Path], settings: Settings) -> None:
    for path in paths:
        if path.exists() and not settings.overwrite:
            raise TrimlabError(
                f"{path} exists and would be replaced. Choose another to=, or add overwrite=true."
            )
