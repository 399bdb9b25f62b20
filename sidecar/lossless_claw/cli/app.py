"""The `lcm` command."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from lossless_claw import __version__
from lossless_claw.cli import keeping, reading, running
from lossless_claw.cli.common import warn
from lossless_claw.errors import LcmError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (reading, keeping, running):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """See, search, keep and trim what lossless-claw has stored.

    Exit codes: 1 a check failed or nothing matched, 2 bad input, 3 not found, 4 bad setting, 5 database.
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy starts in half the time
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    logging.basicConfig(format="[LCM] %(message)s")
    try:
        app(prog_name="lcm")
    except LcmError as error:
        warn(f"lcm: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        warn(f"lcm: {error}")
        sys.exit(1)
