"""Run `octseg train` in child processes, forked from a server that has preloaded the slow imports."""

import gc
import multiprocessing
import os
import re
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch

from octseg.cli.main import main
from octseg.core.data.phantom import write_phantoms
from octseg.core.runtime.storage import write_text
from octseg.core.training import trainer
from octseg.core.training.stage import StageRunner
from octseg.core.workflows import train as train_workflow

requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks processes that have imported torch")
STOP_STEP = 5
PRELOADED_MODULES = [
    "pytest", "torch._dynamo", "kornia", "matplotlib.figure", "matplotlib.backends.backend_agg", "octseg.cli.main",
    "octseg.cli.display", "octseg.core.workflows.train", "octseg.plugins.methods.strip_match",
    "torch.utils.tensorboard",
]  # fmt: skip
FILE_AUDIT_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir")
TINY_DEMO_ARGUMENTS = ["--backbone", "unet", "--set", "backbone.width=2", "--size", "32x48", "--steps", 2]
write_minimal_phantoms = partial(write_phantoms, labeled=2, unlabeled=1, val=1, test=1, size=(48, 72))


def write_stub_overlay(*arguments):
    write_text(arguments[-1], "stub")


def write_stub_report(run_directory, *arguments):
    write_text(run_directory.report, "stub")


@contextmanager
def start_training_process(arguments, on_file_event=None, start_method="forkserver"):
    """Yield the process and a stream of its stdout and stderr. The process saves a checkpoint after every step.

    Before each file operation, it calls `on_file_event(file_event, path)`. `file_event` consists of the most recently
    started step, the audit event and the file name, for example `3 os.rename .model.safetensors.partial`.
    """
    context = multiprocessing.get_context(start_method)
    context.set_forkserver_preload(PRELOADED_MODULES)
    reader, writer = context.Pipe(duplex=False)
    parent_state = dict(os.environ), train_workflow.draw_overlay, train_workflow.write_training_report
    process = context.Process(
        target=_run_train_command, args=([*map(str, arguments)], on_file_event, writer, *parent_state)
    )
    process.start()
    try:
        writer.close()
        with reader, os.fdopen(reader.fileno(), closefd=False) as output_stream:
            yield process, output_stream
    finally:
        process.kill()
        process.join()


def run_training_process(arguments, on_file_event=None, start_method="forkserver"):
    """Run `start_training_process` to completion, and return the exit code and the output."""
    with start_training_process(arguments, on_file_event, start_method) as (process, output_stream):
        output = output_stream.read()
        process.join()
        return process.exitcode, output


def _run_train_command(arguments, on_file_event, output_pipe, environment, draw_overlay, write_training_report):
    gc.freeze()  # a garbage collection would trigger copy-on-write of every page shared with the fork server
    for file_descriptor in (1, 2):
        os.dup2(output_pipe.fileno(), file_descriptor)
    os.environ.update(environment)
    sys.dont_write_bytecode = True
    torch.set_num_threads(1)
    trainer.CHECKPOINT_SECONDS, train_workflow.write_phantoms = 0, write_minimal_phantoms
    train_workflow.draw_overlay, train_workflow.write_training_report = draw_overlay, write_training_report
    current_step, original_run_step = 0, StageRunner.run_step

    def run_and_track_step(runner, step_index):
        nonlocal current_step
        current_step = step_index + 1 if len(runner.span) < 1000 else 0  # trial steps are reported as step 0
        return original_run_step(runner, step_index)

    def handle_audit_event(audit_event, event_arguments):
        if audit_event in FILE_AUDIT_EVENTS and not isinstance(event_arguments[0], int):
            path = Path(os.fsdecode(event_arguments[0]))
            on_file_event(f"{current_step} {audit_event} {re.sub(r'[0-9]{9,}', 'TIME', path.name)}", path)

    if on_file_event:
        StageRunner.run_step = run_and_track_step
        sys.addaudithook(handle_audit_event)
    main(["train", *arguments])
