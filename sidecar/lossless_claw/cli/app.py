"""The `lcm` command."""

import io
import logging
import os
import sys

import click

from lossless_claw import __version__
from lossless_claw.cli import keeping, reading, running
from lossless_claw.cli.common import warn
from lossless_claw.errors import LcmError


@click.group(commands={**reading.app.commands, **keeping.app.commands, **running.app.commands})
@click.version_option(__version__, message="%(version)s")
def app() -> None:
    """See, search, keep and trim what lossless-claw has stored. A SESSION is a session's key, id or number.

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
