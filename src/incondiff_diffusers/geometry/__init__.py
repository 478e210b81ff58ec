"""Where things are: views aligned to an image, as candidate fills for its hole. Knows nothing of diffusion."""

from .alignment import Matcher
from .guide import Guide, build_guide
from .layers import AlignedView
from .quilt import quilted
from .view import View

__all__ = ["AlignedView", "Guide", "Matcher", "View", "build_guide", "quilted"]
