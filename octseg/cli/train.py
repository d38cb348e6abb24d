"""`octseg train`."""

from typing import Any

import click

import octseg
from octseg.cli import options
from octseg.cli.rank import is_rank_zero


@click.command("train")
@options.data_option
@click.option(
    "--method",
    metavar="NAME",
    shell_complete=options.create_component_completer("methods"),
    help="See 'octseg list methods'.  [default: strip-match]",
)
@options.backbone_option
@click.option(
    "--uncertainty",
    metavar="NAME",
    shell_complete=options.create_component_completer("uncertainty"),
    help="Override the method's uncertainty estimator.",
)
@click.option("--out", type=options.PATH, metavar="RUN", help="Run directory.  [default: a new directory under runs/]")
@click.option(
    "--config",
    metavar="FILE|PRESET",
    shell_complete=options.complete_config,
    help="A TOML file of settings, or a preset.",
)
@click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="Override a setting; see 'octseg describe settings'.",
)
@click.option("--steps", type=int, help="Total number of training steps.")
@click.option("--minutes", type=float, help="Time budget, from which the number of steps is derived.")
@options.size_option
@options.batch_option
@click.option(
    "--labeled", metavar="10%|N", help="Percentage or number of training labels to keep, selected by patient."
)
@click.option("--seed", type=int, help="Random seed of the splits, initial weights and sampling.  [default: 0]")
@options.device_option(default=None)
@click.option("--resume", is_flag=True, help="Resume the run in --out.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
def run_train(assignments: tuple[str, ...], **arguments: Any) -> None:
    """Train a model. Without --data, run a short demo on synthetic phantoms."""
    from octseg.cli.display import show_progress
    from octseg.configs.sources import parse_assignments

    settings = parse_assignments(assignments)
    with show_progress() as progress:
        run = octseg.train(settings=settings, progress=progress, **arguments)
    if not is_rank_zero():
        return
    click.echo(f"Saved {run.path}, with the weights of step {run.shipped_step} of {run.steps}.")
    if run.val_dice is not None:
        click.echo(f"Mean Dice on the validation scans: {run.val_dice:.4f}")
    if run.test_dice is not None:
        click.echo(f"Mean Dice on held-out synthetic phantoms: {run.test_dice:.4f}")
    click.echo(f"Overlay image: {run.path / 'overlay.png'}")
    if run.report:
        click.echo(f"Report: {run.report}")
