"""The `trimlab` command. Heavy imports wait until a stage needs them."""

import sys
import time
from importlib.metadata import version
from pathlib import Path

from trimlab.errors import TrimlabError

HELP = """\
trimlab: which compressed version of this image classifier should I ship?

Usage: trimlab STAGE [-m] [--config-dir FOLDER] [key=value ...]
       trimlab predict FILE.onnx IMAGE_OR_FOLDER ...
       trimlab compare REPORT_FOLDER REPORT_FOLDER

Stages. Each makes what it needs, reuses what is finished, and ends with the report:
  all         the baseline, pruning, distillation and MobileNet, in float32 and int8
  baseline    train or load the dense network
  prune       remove the weakest channels, then fine-tune
  distill     teach a small student
  mobilenet   train a depthwise separable network
  STEP        any other step: factorise, lowrank, resolution, sparsify, share, tailor, int8
  run         a chain of steps: recipe=NAME, or recipe.steps=[prune,distill,int8]
  search      find the best model for a budget: budget.accuracy_drop=1 budget.minutes=60
  measure     time the study's models together (again, with measure.fresh=true)
  report      write results.json, the page and the plots
  export      hand over a model: row=best|NAME to=FOLDER
  bundle      pack the models to be timed on your own device; then report timings=FILE

Tools:
  inspect     parameters, MACs and measured time for each layer of model=NAME
  paper       the MobileNet paper's tables, with latency on this machine
  predict     label images from an exported file
  compare     set two report folders side by side
  artifacts   list what is stored, or delete some of it

Common keys (`trimlab STAGE --help` lists a stage's keys and defaults):
  data=sample|fashion_mnist|cifar10|cifar100|folder|csv   data.root=PATH   data.size=N
  model=vgg|mobilenet|timm|torchvision|custom|...   model.name=NAME   model.checkpoint=FILE
  train.epochs=N   prune.ratio=0.7   distill.temperature=4   mobilenet.width=0.5
  budget.accuracy_drop=POINTS   budget.latency_ms=MS   budget.size_mb=MB
  runtime=onnxruntime|openvino|torch|onnxruntime_cuda|torch_cuda   controls=true
  experiment=NAME   seed=N   paths.artifacts=FOLDER   paths.report=FOLDER   dry_run=true

With -m, commas sweep: trimlab prune -m prune.ratio=0.3,0.6 prune.norm=1,2
"""


def main() -> None:
    try:
        sys.exit(_dispatch(sys.argv[1:]))
    except (TrimlabError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from the last finished epoch.", file=sys.stderr)
        sys.exit(130)


def _dispatch(words: list[str]) -> int:
    asks_help = not words or bool({"-h", "--help"} & set(words))
    if asks_help and (
        len(words) < 2 or words[0] in ("predict", "compare") or words[0].startswith("-")
    ):
        print(HELP, end="")
        return 0
    if words == ["--version"]:
        print(f"trimlab {version('trimlab')}")
        return 0
    if words[0] == "predict":
        return _predict([Path(word).expanduser() for word in words[1:]])
    if words[0] == "compare":
        return _compare([Path(word).expanduser() for word in words[1:]])
    if words[0] == "report" and len(words) == 2 and _redraw(words[1]):
        return 0
    started = time.perf_counter()

    from trimlab.cli import keys, stages
    from trimlab.cli.overrides import parse

    if asks_help:
        keys.describe(words[0])
        return 0
    return stages.run(parse(words), started)


def _redraw(word: str) -> bool:
    """Drawing a folder as it is has no settings to check, and so need not wait for torch."""
    from trimlab.report import terminal
    from trimlab.report.folder import ReportFolder

    key, _, path = word.partition("=")
    folder = ReportFolder(Path(path).expanduser())
    if key != "paths.report" or not path or not (stored := folder.stored()):
        return False
    terminal.show(folder.redraw(stored.budget), folder.path)
    return True


def _compare(folders: list[Path]) -> int:
    from trimlab.report.side_by_side import show

    if len(folders) != 2:
        raise TrimlabError("Usage: trimlab compare REPORT_FOLDER REPORT_FOLDER")
    show(*folders)
    return 0


def _predict(paths: list[Path]) -> int:
    from trimlab.runtimes.predict import predict

    if len(paths) < 2:
        raise TrimlabError("Usage: trimlab predict FILE.onnx IMAGE_OR_FOLDER ...")
    status = 0
    for prediction in predict(paths[0], paths[1:]):
        if prediction.error:
            print(f"Error: {prediction.path}: {prediction.error}", file=sys.stderr)
            status = 1
        else:
            print(f"{prediction.path}\t{prediction.label}\t{prediction.confidence:.3f}")
    return status
