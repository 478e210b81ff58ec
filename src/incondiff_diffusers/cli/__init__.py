"""The `incondiff` command. Each subcommand has `add_arguments` and `run`, and imports torch only to run."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

# OpenCV reads this as it is imported. It would warn of each tag in a raw converter's TIFF that it does not know.
os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")

from ..base import InputError
from ..base.files import stopping_cleanly
from . import app, demo, evaluate, inpaint, pairs, video
from .model import warn

COMMANDS = {"inpaint": inpaint, "video": video, "app": app, "demo": demo, "evaluate": evaluate, "pairs": pairs}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="incondiff", description="Fill a hole in a photo from other photos of the place."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    try:
        with stopping_cleanly(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: warn(str(message))  # type: ignore[assignment]
            COMMANDS[options.command].run(options)
    except (InputError, OSError) as error:
        print(f"incondiff: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
