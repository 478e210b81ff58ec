"""Where things are: views aligned to an image, as candidate fills for its hole. Knows nothing of diffusion."""

from .alignment import Matcher
from .guide import Guide, build_guide
from .quilt import quilted
from .view import View

__all__ = ["Guide", "Matcher", "View", "build_guide", "quilted"]
