"""Rank script for `test_distributed.py`. Usage: `train_ranks.py SCENARIO MANIFEST OUTPUT_DIRECTORY`."""

import os
import signal
import sys
from pathlib import Path

import torch

import octseg
from octseg.core.runtime.distributed import init_world
from octseg.core.training import trainer
from octseg.core.training.stage import StageRunner
from octseg.core.training.step import Learner
from octseg.testing.runs import train_tiny_model
from tests.helpers import list_built_in_names

scenario, manifest, output_directory = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
world, original_run_step, original_augment_batch = init_world(), StageRunner.run_step, Learner.augment_batch
signal_by_step = {}


def run_checked_step(self, step):
    metrics = original_run_step(self, step)
    state = torch.cat([tensor.flatten().double() for tensor in self.learner.state_dict().values()])
    assert len(set(world.all_gather(hash(tuple(state.tolist()))))) == 1, "the ranks' weights differ"
    if world.rank == 1 and step in signal_by_step:
        os.kill(os.getpid(), signal_by_step.pop(step))
    return metrics


def augment_checked_batch(self, stage, inputs):
    batch = original_augment_batch(self, stage, inputs)
    assert len(set(world.all_gather(batch.labeled.sum().item()))) == 2, "the ranks sampled the same batch"
    return batch


StageRunner.run_step, Learner.augment_batch = run_checked_step, augment_checked_batch

if scenario == "methods":
    for method in list_built_in_names("methods"):
        train_tiny_model(manifest, output_directory / method / "uninterrupted", method=method, steps=6)
        signal_by_step[2] = signal.SIGTERM
        try:
            train_tiny_model(manifest, output_directory / method / "resumed", method=method, steps=6)
        except octseg.Interrupted:
            octseg.train(out=output_directory / method / "resumed", resume=True)
        else:
            sys.exit("SIGTERM to rank 1 did not interrupt every rank")
    train_tiny_model(manifest, output_directory / "time_limited", minutes=0.03)
    early_stopping_settings = {"validation.every": 1, "validation.patience": 1, "optimizer.lr": 0.3}
    train_tiny_model(manifest, output_directory / "early_stopped", early_stopping_settings, steps=200)
elif scenario == "killed_rank":
    trainer.CHECKPOINT_SECONDS, signal_by_step[3] = 0, signal.SIGKILL
    train_tiny_model(manifest, output_directory, method="tcus", steps=6)
