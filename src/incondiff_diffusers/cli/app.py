"""Remove things from photos in the browser."""

import argparse

from ..base import require
from . import model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "on 127.0.0.1; 0 takes a free one (default: 7860)"
    parser.add_argument("--port", type=model.whole(0, 65535), default=7860, help=text)
    model.add_segmenter_argument(parser)
    model.add_inpainter_arguments(parser)
    model.add_model_arguments(parser)


def run(options: argparse.Namespace) -> None:
    for module in ("fastapi", "uvicorn"):
        require(module, "app", "the app")
    model.check_inpainter(options)
    from ..app.server import listen, serve

    with listen(options.port) as listener:  # A taken port is refused before torch is loaded.
        from ..app.api import make_api
        from ..app.engine import Engine
        from ..app.runner import JobRunner

        pipe = model.load_pipeline(options)
        engine = Engine(pipe, options.seed, options.segmenter, options.device, **model.load_handover(options))
        serve(lambda store: make_api(JobRunner(engine, store)), listener)
