"""The `mptbayes` command."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from mptbayes.cli import analyse, classroom, demo, fit, models, plans, questions
from mptbayes.cli.options import READING, with_options
from mptbayes.errors import MPTError
from mptbayes.progress import lasting, waiting
from mptbayes.version import __version__

# As Typer exits once a command has begun.
_INTERRUPTED = 130


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mptbayes {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Multinomial processing tree models: hierarchical Bayes, maximum likelihood and more."""


def _commands() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_overview)
    # Finding these loads estimators, for which no other command should wait.
    with waiting("Starting"):
        flags = list(fit.estimator_flags(sys.argv[2:])) if sys.argv[1:2] == ["fit"] else []
    for command in (
        lasting(demo.demo),
        classroom.app,
        classroom.notebooks,
        classroom.examples,
        models.models,
        lasting(with_options(analyse.check, *READING.values())),
        lasting(with_options(fit.fit, *flags, *READING.values())),
        lasting(with_options(analyse.multiverse, *READING.values())),
        lasting(questions.test),
        lasting(questions.sample_size),
        plans.init,
        lasting(plans.run),
        lasting(plans.report),
    ):
        app.command()(command)
    return app


def main() -> None:
    # A last collection of numba's objects would delay the exit by a second or two.
    atexit.register(gc.freeze)
    try:
        _commands()()
    except MPTError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
