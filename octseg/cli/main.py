"""The `octseg` entry point. Commands import `octseg.core` lazily, so that `--help` does not import torch."""

import logging
import signal
import sys
from typing import Any

import click

from octseg.cli.check import run_check
from octseg.cli.compare import run_compare
from octseg.cli.describe import run_describe
from octseg.cli.evaluate import run_evaluate
from octseg.cli.export import run_export
from octseg.cli.list import run_list
from octseg.cli.measure import run_measure
from octseg.cli.new_plugin import run_new_plugin
from octseg.cli.predict import run_predict
from octseg.cli.rank import is_rank_zero
from octseg.cli.report import run_report
from octseg.cli.suggest import run_suggest
from octseg.cli.train import run_train
from octseg.errors import Interrupted, OctsegError


class ErrorHandlingGroup(click.Group):
    """Prints errors without a traceback. The exit code is 2 for an `OctsegError`, and 128 + N for signal N."""

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("octseg"), StderrHandler()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO if is_rank_zero() else logging.ERROR)
        try:
            return super().invoke(ctx)
        except OctsegError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt as interrupt:
            click.echo(str(interrupt) or "Stopped.", err=True)
            ctx.exit(128 + (interrupt.signal if isinstance(interrupt, Interrupted) else signal.SIGINT))
        finally:
            logger.removeHandler(handler)


class StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, so that messages appear above a progress bar that redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


@click.group(
    cls=ErrorHandlingGroup,
    commands=[
        run_check,
        run_train,
        run_predict,
        run_evaluate,
        run_measure,
        run_report,
        run_compare,
        run_suggest,
        run_export,
        run_list,
        run_describe,
        run_new_plugin,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="octseg")
def main() -> None:
    """Train retinal OCT segmentation from a few labeled B-scans and many unlabeled ones."""
