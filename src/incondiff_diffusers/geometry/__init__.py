"""Where things are: views aligned to an image, as candidate fills for its hole. Knows nothing of diffusion."""

from .alignment import Matcher
from .detail import enlarge_fill
from .guide import Guide, build_guide
from .quilt import quilted
from .refinement import zoom
from .view import View
from .windows import Window, plan_windows, window_around

__all__ = [
    "Guide",
    "Matcher",
    "View",
    "Window",
    "build_guide",
    "enlarge_fill",
    "plan_windows",
    "quilted",
    "window_around",
    "zoom",
]
