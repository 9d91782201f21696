"""`dry_run=true`: what would be made, and roughly how long it would train."""

import math
from collections.abc import Sequence

from trimlab.console import say, show_table
from trimlab.job import Job


def preview(jobs: Sequence[Job]) -> None:
    lines, total = {}, 0.0
    for job in jobs:
        for node in job.nodes:
            if node.key in lines:
                continue
            finished = job.store.has_model(node.key)
            seconds = 0.0 if finished else job.maker.rough_seconds(node)
            action = "reuse" if finished else "train" if seconds else "make"
            lines[node.key] = [
                job.study.name,
                node.name,
                action,
                _rough(seconds) if seconds else "",
            ]
            total += seconds
    show_table(["Study", "Model", "Action", "Rough time"], lines.values(), text_columns=3)
    say(f"Dry run: nothing was trained. Training would take about {_rough(total)}.")


def _rough(seconds: float) -> str:
    return f"{math.ceil(seconds)} s" if seconds < 90 else f"{seconds / 60:.0f} min"
