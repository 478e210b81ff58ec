"""What belongs to one call of a pipeline, which several threads may be calling at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_READABLE = "guidance_scale", "clip_skip", "cross_attention_kwargs"


@dataclass
class Call:
    timesteps: int = 0
    interrupted: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)
    """The arguments that callbacks can read from the pipeline."""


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
    def enter(self, call: Call) -> Iterator[None]:
        thread = threading.get_ident()
        outer = self.running.get(thread)  # A callback or an inpainter may call the pipeline again.
        self.running[thread] = self.last = call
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


def tracked(method: Method) -> Method:
    """Give each run of a pipeline's `__call__` its own `Call`, from its first line, so that no interrupt is lost."""

    @wraps(method)
    def run(pipe: Any, *args: Any, **kwargs: Any) -> Any:
        with pipe._calls.enter(Call(arguments={name: kwargs.get(name) for name in _READABLE})):
            return method(pipe, *args, **kwargs)

    return cast(Method, run)


class CallState:
    """What callbacks written for Stable Diffusion read and set on a pipeline. Each thread sees its own call."""

    _calls: Calls
    do_classifier_free_guidance = False
    """No tensor that a callback is given has a second half for text guidance."""

    @property
    def interrupt(self) -> bool:
        """Whether the call is to skip its remaining steps. A callback sets `pipe._interrupt`, as in diffusers."""
        return self._calls.own.interrupted

    _interrupt = property(lambda self: self.interrupt, lambda self, value: self._calls.interrupt(value))

    @property
    def num_timesteps(self) -> int:
        """The steps planned for each picture of the current or last call, repeats after jumps included."""
        return self._calls.own.timesteps

    @property
    def guidance_scale(self) -> float:
        """The call's text guidance, or 1 without any. A callback may set `pipe._guidance_scale`; no fill reads it."""
        scale = self._calls.own.arguments.get("guidance_scale")
        return 1.0 if scale is None else scale

    _guidance_scale = property(
        lambda self: self.guidance_scale, lambda self, value: self._calls.own.arguments.update(guidance_scale=value)
    )

    @property
    def clip_skip(self) -> int | None:
        return self._calls.own.arguments.get("clip_skip")

    @property
    def cross_attention_kwargs(self) -> dict[str, Any] | None:
        return self._calls.own.arguments.get("cross_attention_kwargs")

    def set_ip_adapter_scale(self, scale: Any) -> None:
        """Changes nothing, as in Stable Diffusion without an IP-Adapter. One of the stock callbacks calls it."""
