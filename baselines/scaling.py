"""Time and peak private memory of `trimlab baseline` on a tenth of a folder and on all of it.

Usage: FOLDER_OF_CLASS_FOLDERS [key=value ...]. Linux only.
"""

import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from trimlab.console import show_table
from trimlab.data.images import find_images
from trimlab.report.folder import ReportFolder


def measure(root: Path, stride: int, keys: list[str]) -> list[str]:
    paths = find_images(root)[::stride]
    with TemporaryDirectory() as scratch:
        for path in paths:
            link = Path(scratch, "images", path.relative_to(root))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        words = ["baseline", "data=folder", "data.root=images", "paths.report=report", *keys]
        command = [sys.executable, "-m", "trimlab", *words, "wandb.mode=disabled"]
        started, peak = time.perf_counter(), 0
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
                time.sleep(0.05)
        seconds = time.perf_counter() - started
        last = ReportFolder(Path(scratch, "report")).results().models[0].log.curve[-1]
    loading = last.loading_seconds / last.seconds
    return [f"{len(paths):,}", f"{seconds:.0f} s", f"{peak / 1024:.0f} MiB", f"{loading:.1%}"]


if __name__ == "__main__":
    rows = [measure(Path(sys.argv[1]), stride, sys.argv[2:]) for stride in (10, 1)]
    show_table(["Images", "Time", "Peak private memory", "Loading, last epoch"], rows)
