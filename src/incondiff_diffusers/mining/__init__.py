"""Choose training pairs by overlap and viewpoint angle. Work grows in step with the number of frames."""

from .run import mine, mine_once
from .selection import Settings

__all__ = ["Settings", "mine", "mine_once"]
