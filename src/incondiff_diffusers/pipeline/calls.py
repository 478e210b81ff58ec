"""What belongs to one call of a pipeline, which several threads may be calling at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Call:
    timesteps: int = 0
    interrupted: bool = False


@dataclass
class Calls:
    running: dict[int, Call] = field(default_factory=dict)
    """By thread."""
    last: Call = field(default_factory=Call)

    @property
    def own(self) -> Call:
        """That of this thread, or else the latest."""
        return self.running.get(threading.get_ident(), self.last)

    @contextmanager
    def enter(self, timesteps: int) -> Iterator[None]:
        thread = threading.get_ident()
        outer = self.running.get(thread)  # A callback or an inpainter may call the pipeline again.
        self.running[thread] = self.last = Call(timesteps)
        try:
            yield
        finally:
            del self.running[thread]
            if outer:
                self.running[thread] = outer

    def interrupt(self, value: bool) -> None:
        """A callback stops its own call. Any other thread, such as that of a stop button, stops them all."""
        for call in [self.own] if threading.get_ident() in self.running else [self.last, *self.running.copy().values()]:
            call.interrupted = value
