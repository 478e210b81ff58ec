"""Remove things from photos in the browser."""

import argparse
from importlib.util import find_spec

from ..images import InputError
from .model import add_model_arguments, add_segmenter_argument, load_pipeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=_port, default=7860, help="on 127.0.0.1; 0 takes any free one (default: 7860)")
    add_segmenter_argument(parser)
    add_model_arguments(parser)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("must be a whole number from 0 to 65535")
    return int(text)


def run(options: argparse.Namespace) -> None:
    if find_spec("gradio") is None:
        raise InputError('the app needs an extra: run `pip install ".[app]"` in a clone')

    from ..app.server import listen, serve

    with listen(options.port) as listener:  # A taken port is refused before torch is loaded.
        from ..app.remover import Remover

        serve(Remover(load_pipeline(options), options.seed, options.segmenter, options.device), listener)
