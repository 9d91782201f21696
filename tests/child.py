"""trimlab in a process of its own, which starts without waiting for the imports."""

import multiprocessing
import os
import resource
import sys

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "trimlab.cli.stages",
        "trimlab.report.plots",
        "torch_pruning",
        "torch._dynamo",
        "onnxscript",
        "scipy.stats",
    ]
)


def start(*words, most_bytes=None):
    process = _PROCESSES.Process(target=_run, args=(os.getcwd(), [*map(str, words)], most_bytes))  # noqa: PTH109
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join(240)
    return [process.exitcode for process in processes]


def _run(folder, words, most_bytes):
    import torch

    from trimlab.cli.main import main

    torch.set_num_threads(1)
    os.chdir(folder)
    if most_bytes:  # writes then fail part-way, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    sys.argv = ["trimlab", *words, "wandb.mode=disabled"]
    main()
