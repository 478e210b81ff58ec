"""Train an InConDiff denoiser or judge. See docs/training.md, or run with --help."""

import logging
import sys

from incondiff_diffusers import InputError
from incondiff_diffusers.base.files import stopping_cleanly
from incondiff_diffusers.training.loop import train
from incondiff_diffusers.training.options import parse_options

if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("incondiff_diffusers").setLevel(logging.INFO)
    try:
        with stopping_cleanly():
            train(parse_options())
    except InputError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
