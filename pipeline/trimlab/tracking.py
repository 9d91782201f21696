"""wandb: a run for each model and one for the comparison. Images are never logged.

Everything is logged from finished records, after the report, so no failure here costs a model.
"""

import netrc
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from trimlab.console import program, progress_bar, say, warn
from trimlab.errors import gist
from trimlab.files import digest, write_text
from trimlab.records import FIGURES, RESULTS, Results, Row
from trimlab.report.charts import PLOTS
from trimlab.report.comparison import Comparison
from trimlab.report.folder import DRAWN, WEB_PAGE, ReportFolder
from trimlab.report.spreadsheet import figures
from trimlab.report.sweeps import settings_by_step
from trimlab.settings import WandbSettings

_CONNECT_SECONDS, _UPLOAD_SECONDS = 20, 600


class Tracker:
    def __init__(self, settings: WandbSettings, artifacts: Path) -> None:
        self.home = artifacts
        self.project = settings.project or os.environ.get("WANDB_PROJECT") or "trimlab"
        self.entity = settings.entity or os.environ.get("WANDB_ENTITY")
        self.mode: Any = settings.mode or os.environ.get("WANDB_MODE") or "online"
        if self.mode == "online" and not _has_key():
            self.mode = "offline"

    def log(self, results: Results, report: Path) -> None:
        if self.mode == "disabled":
            return
        # In the report's order, which has parents before their children.
        jobs = {row.key: partial(self._log_model, results, row, report) for row in results.models}
        comparison = digest(results.sitting.id, asdict(results.budget), sorted(jobs))
        pending = {
            key: job
            for key, job in {
                **jobs,
                comparison: partial(self._log_summary, results, report),
            }.items()
            if not self._receipt(key).exists()
        }
        try:
            if pending:
                self._run_all(pending)
        except Exception as error:  # wandb raises many kinds, and none may cost the results
            warn(f"wandb failed ({gist(error)}). The models and the report are safe.")
        if self.mode == "offline":
            folder = shlex.quote(str(self.home / "wandb"))
            tool = program("wandb")
            say(
                f"wandb runs are offline. To upload: {tool} login && {tool} sync {folder}/offline-*"
            )

    def _run_all(self, jobs: Mapping[str, Callable[[], None]]) -> None:
        with _environment(self.home / "wandb"), progress_bar() as bar:
            for key, job in bar.track(jobs.items(), description="Logging to wandb"):
                job()
                write_text(self._receipt(key), "")

    def _receipt(self, key: str) -> Path:
        return self.home / "wandb" / "logged" / digest(key, self.mode, self.project, self.entity)

    def _log_model(self, results: Results, row: Row, report: Path) -> None:
        import wandb

        config = {
            "method": row.method,
            "seed": row.seed,
            "parent": row.parent,
            "data": results.study.data,
            "input": row.input,
            # Latencies compare only within a sitting. The summary run has them all from one.
            "measure": {"sitting": results.sitting.id, **results.sitting.machine},
            **settings_by_step(row),
        }
        with self._start(results, row.name, row.method, config) as run:
            for number, epoch in enumerate(row.log.curve, 1):
                curve = {f"curve/{key}": value for key, value in asdict(epoch).items()}
                run.log({"epoch": number, **curve})
            run.log(
                {name: getattr(row, name) for name in (*FIGURES, "packed_bytes")} | row.log.figures
            )
            parent = row.parent and _artifact_name(results.row(row.parent))
            if parent and self.mode == "online":
                # The parent is not on the server if it was logged offline and never synced.
                with suppress(wandb.errors.CommError, ValueError):
                    run.use_artifact(f"{parent}:latest")
            artifact = wandb.Artifact(_artifact_name(row), "model", metadata={"parent": parent})
            for name in filter(None, (row.onnx, row.packed)):
                artifact.add_file(str(report / name))
            run.log_artifact(artifact)
            if self.mode == "online":
                artifact.wait(_UPLOAD_SECONDS)  # its children will ask for it

    def _log_summary(self, results: Results, report: Path) -> None:
        import wandb

        config = {"budget": asdict(results.budget), "measure": results.sitting.machine}
        lines = figures(Comparison(results, ReportFolder(report).predictions()))
        columns: list[Any] = [*lines[0]]
        table = wandb.Table(columns, [[*line.values()] for line in lines], allow_mixed_types=True)
        with self._start(results, "summary", "summary", config) as run:
            plots = {Path(name).stem: wandb.Image(str(report / name)) for name in PLOTS}
            page = wandb.Html((report / WEB_PAGE).read_text(encoding="utf-8"), inject=False)
            run.log({"comparison": table, "page": page, "best": results.best, **plots})
            artifact = wandb.Artifact(f"report-{results.study.id}", "report")
            for name in (RESULTS, *DRAWN):
                artifact.add_file(str(report / name))
            run.log_artifact(artifact)

    def _start(self, results: Results, name: str, job: str, config: dict[str, Any]) -> Any:
        import wandb

        settings = wandb.Settings(
            silent=True,
            console="off",
            init_timeout=_CONNECT_SECONDS,
            finish_timeout=_UPLOAD_SECONDS,
            # These would describe the moment of logging, and carry the command line's paths.
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
            disable_git=True,
            save_code=False,
        )
        start = partial(
            wandb.init,
            entity=self.entity,
            project=self.project,
            dir=self.home,
            name=name,
            group=results.study.name,
            job_type=job[:64],
            config=config,
            reinit="create_new",
            settings=settings,
        )
        try:
            return start(id=digest(os.urandom(16)), mode=self.mode)
        except wandb.Error as error:
            if self.mode != "online":
                raise
            warn(f"wandb could not go online ({gist(error)}).")
            self.mode = "offline"
            return start(id=digest(os.urandom(16)), mode=self.mode)


def _artifact_name(row: Row) -> str:
    return f"{row.name.replace('+', '.')[:100]}-{row.key[:8]}"


def _has_key() -> bool:
    """Asked without wandb, which would prompt."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    return False


@contextmanager
def _environment(folder: Path) -> Iterator[None]:
    """Keep wandb's staged files with its runs, and its error reports off the network."""
    wanted = {
        "WANDB_DATA_DIR": str(folder.resolve() / "data"),
        "WANDB_CACHE_DIR": str(folder.resolve() / "cache"),
        "WANDB_ERROR_REPORTING": "false",
    }
    added = {key: value for key, value in wanted.items() if key not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for key in added:
            del os.environ[key]
