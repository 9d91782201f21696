"""Time this bundle's models on this device. Needs NumPy and ONNX Runtime; keep the device quiet."""

import argparse
import hashlib
import json
import sys
import time
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

from trimlab.measure.timing import hardware, time_files
from trimlab.runtimes.runners import open_runner

MANIFEST = "bundle.json"
PROBE_IMAGES = 4


def probe(path: Path) -> list[list[float]]:
    """Logits for made-up images, to be compared between machines."""
    runner = open_runner("onnxruntime", path, 1)
    return runner.logits(runner.made_up(PROBE_IMAGES)).tolist()


def main() -> None:
    with zipfile.ZipFile(sys.argv[0]) as bundle, TemporaryDirectory() as scratch:
        manifest = json.loads(bundle.read(MANIFEST))
        request = manifest["request"]
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--name", default=hardware()["cpu"], help="the device, in the report")
        parser.add_argument("--to", type=Path, default=Path("device-result.json"))
        for key in ("threads", "batch_size", "throughput_batch"):
            parser.add_argument(f"--{key.replace('_', '-')}", type=int, default=request[key])
        asked = vars(parser.parse_args())
        name, target = asked.pop("name"), asked.pop("to")
        if min(asked.values()) < 1:
            parser.error("threads and batches must be 1 or more")
        if target.exists() or not target.parent.is_dir():
            parser.error(f"{target} exists, or its folder does not; choose another with --to")
        paths = [Path(bundle.extract(member, scratch)) for member in manifest["models"]]
        print(f"Timing {len(paths)} models...", flush=True)
        timings = time_files([*map(str, paths)], "onnxruntime", **asked)
        models = {
            hashlib.sha256(path.read_bytes()).hexdigest(): {"timing": timing, "probe": probe(path)}
            for path, timing in zip(paths, timings, strict=True)
        }
    runtime = {"runtime": f"ONNX Runtime {onnxruntime.__version__}", "engine": "onnxruntime"}
    machine = {**hardware(), **runtime, **asked, "device": name}
    result = {"date": time.strftime("%Y-%m-%d"), "machine": machine, "models": models}
    target.write_text(json.dumps({"format": manifest["format"], **result}))
    print(
        f"Wrote {target}. Take it back, and run: trimlab report paths.report=... timings={target}"
    )
