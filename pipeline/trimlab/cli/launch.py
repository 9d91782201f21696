"""Fan the training out through one of Hydra's launchers. Timing stays with the caller."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from hydra import compose, initialize_config_dir
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.types import HydraContext
from omegaconf import DictConfig

from trimlab import plan
from trimlab.baseline.origin import Baseline
from trimlab.cli.overrides import CONF, Command
from trimlab.console import say, warn
from trimlab.errors import TrimlabError, gist
from trimlab.job import Job
from trimlab.loading import load_data
from trimlab.settings import read_settings
from trimlab.store import Store
from trimlab.training.device import keep_freed_memory

#: A job's values, and the keys of the models to make from them.
Task = tuple[dict[str, Any], list[str]]


def fan_out(command: Command, jobs: Sequence[Job]) -> None:
    """The baselines, then everything that starts from them: no worker waits for another."""
    for depth in (0, 1):
        tasks: dict[str, Task] = {}
        claimed: set[str] = set()
        for values, job in zip(command.jobs, jobs, strict=True):
            branches: dict[str, list[str]] = defaultdict(list)
            for node in job.nodes:
                wanted = (node.parent is not None) == depth and job.root.name not in job.failed
                if wanted and node.key not in claimed and job.lacks(node):
                    claimed.add(node.key)
                    branches[node.lineage()[depth].key] += [n.key for n in node.lineage()]
            tasks |= {keys[-1]: (values, keys) for keys in branches.values()}
        causes = _launch(command, [*tasks.values()], jobs[0].store) if tasks else {}
        for job in jobs:
            for node in job.nodes:
                if node.key in causes:
                    job.failed[node.name] = causes[node.key]
                    warn(f"{node.name} failed: {causes[node.key]}.")


def _launch(command: Command, tasks: list[Task], store: Store) -> dict[str, str]:
    logs = store.root.resolve() / "launches" / time.strftime("%Y%m%d-%H%M%S")
    overrides = [
        f"hydra.sweep.dir={json.dumps(str(logs), ensure_ascii=False)}",
        *("hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"),
        *command.launcher,
    ]
    with initialize_config_dir(str(CONF), version_base="1.3"):
        try:
            config = compose("config", overrides, return_hydra_config=True)
            launcher = Plugins.instance().instantiate_launcher(
                HydraContext(GlobalHydra.instance().config_loader(), Callbacks()),
                partial(_work, command.stage, tasks),
                config,
            )
        except MissingConfigException as error:
            raise TrimlabError(
                f"{gist(error)}. For joblib and submitit: pip install 'trimlab[launchers]'."
            ) from None
        except HydraException as error:
            raise TrimlabError(f"Cannot set up the launcher: {gist(error)}") from None
        say(f"Launching {len(tasks)} job(s). Their logs go to {logs}.")
        try:
            returns = launcher.launch([[f"+task={n}"] for n in range(len(tasks))], 0)
        except Exception as error:  # each launcher has its own kinds
            cause = f"its job was lost or had not ended ({gist(error)}); the same command goes on"
            # It gives up at its first lost job. Those that still train hold the folder's lock.
            with store.alone():
                return _unmade(tasks, store, cause)
    causes: dict[str, str] = {}
    for task, done in zip(tasks, returns, strict=True):
        try:
            causes |= done.return_value
        except Exception as error:  # what the worker met outside any one model
            causes |= _unmade([task], store, gist(error).removesuffix("."))
    return causes


def _unmade(tasks: list[Task], store: Store, cause: str) -> dict[str, str]:
    return {key: cause for _, keys in tasks for key in keys if not store.has_model(key)}


def _work(stage: str, tasks: list[Task], config: DictConfig) -> dict[str, str]:
    """Runs in the worker. Returns the cause of each failure, by key."""
    values, keys = tasks[config.task]
    keep_freed_memory()
    settings = read_settings(values)
    baseline = Baseline(settings.model)
    job = Job(settings, plan.chains_for(stage, settings), baseline, load_data(settings, baseline))
    job.check()
    with _own_gpu(job, config.task):
        job.make([node for node in job.nodes if node.key in keys])
    return {node.key: job.failed[node.name] for node in job.nodes if node.name in job.failed}


@contextmanager
def _own_gpu(job: Job, task: int) -> Iterator[None]:
    """Local workers see all the GPUs. Each takes a free one, or else waits for its turn."""
    count = torch.cuda.device_count()
    if count < 2 or job.maker.device.type != "cuda":
        yield
        return
    locks = [
        job.store.lock(f"gpu-{torch.cuda.get_device_properties(n).uuid}") for n in range(count)
    ]
    for lock in locks:
        with suppress(TimeoutError):
            lock.acquire(blocking=False)
            break
    else:
        lock = locks[task % count]
        lock.acquire()
    try:
        torch.cuda.set_device(locks.index(lock))
        yield
    finally:
        torch.cuda.empty_cache()
        lock.release()
