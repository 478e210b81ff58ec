"""Remove things from photos in the browser."""

import argparse

from ..base import require
from .model import (
    add_inpainter_arguments,
    add_model_arguments,
    add_segmenter_argument,
    check_inpainter,
    load_handover,
    load_pipeline,
    whole,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=whole(0, 65535), default=7860, help="on 127.0.0.1; 0 takes a free one (default: 7860)"
    )
    add_segmenter_argument(parser)
    add_inpainter_arguments(parser)
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> None:
    for module in ("fastapi", "uvicorn"):
        require(module, "app", "the app")
    check_inpainter(options)
    from ..app.server import listen, serve

    with listen(options.port) as listener:  # A taken port is refused before torch is loaded.
        from ..app.api import make_api
        from ..app.engine import Engine
        from ..app.remover import Remover

        engine = Engine(
            load_pipeline(options), options.seed, options.segmenter, options.device, **load_handover(options)
        )
        serve(lambda store: make_api(Remover(engine, store)), listener)
