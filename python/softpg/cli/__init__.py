"""The ``softpg`` command. Each subcommand is a module with ``add_arguments`` and ``run``."""

import argparse
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import gymnasium

from softpg._support.version import __version__
from softpg.cli import demo, info, paper, recovery, report, sweep, train
from softpg.sweeps.user_code import is_users_file

_COMMANDS = {
    "demo": demo,
    "train": train,
    "sweep": sweep,
    "report": report,
    "paper": paper,
    "recovery": recovery,
    "info": info,
}
_USER_ERRORS = (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("softpg", description="Policy gradients for softmax policies.")
    parser.add_argument("--version", action="version", version=f"softpg {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    for name, value in vars(options).items():
        if isinstance(value, Path):  # A shell leaves the tilde in --out=~/study, and in quotes.
            setattr(options, name, Path(os.path.expanduser(value)))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: print(
                f"softpg: warning: {text}", file=sys.stderr
            )
            options.run(options)
    except KeyboardInterrupt:
        print("softpg: interrupted", file=sys.stderr)
        return 130
    except (*_USER_ERRORS, gymnasium.error.Error) as error:
        if options.traceback or _is_from_users_code(error):
            raise
        print(
            f"softpg: error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr
        )
        return 1
    return 0


def _is_from_users_code(error: BaseException) -> bool:
    """Such as an environment's. A worker's traceback arrives as text, in the error's cause."""
    files = re.findall(r'File "([^<"]+)"', "".join(traceback.format_exception(error)))
    return any(map(is_users_file, files))
