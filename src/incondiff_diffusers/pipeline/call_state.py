"""The state of one call of a pipeline, which several threads may be calling at once."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from operator import attrgetter
from typing import Any, Concatenate, ParamSpec

P = ParamSpec("P")
_READABLE_ARGUMENTS = "guidance_scale", "clip_skip", "cross_attention_kwargs"


@dataclass
class CallState:
    guidance_scale: float = 1.0
    clip_skip: int | None = None
    cross_attention_kwargs: dict[str, Any] | None = None
    num_timesteps: int = 0
    """The steps planned for each picture, including repeats after jumps."""
    interrupt: bool = False


def with_call_state(call: Callable[Concatenate[Any, P], Any]) -> Callable[Concatenate[Any, P], Any]:
    """Give each run of `__call__` its own `CallState` from its first line, so that no interrupt is lost."""

    @wraps(call)
    def run(pipe: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        readable: Any = {name: kwargs[name] for name in _READABLE_ARGUMENTS if kwargs.get(name) is not None}
        thread = threading.get_ident()
        outer = pipe._running_calls.get(thread)  # A callback or an inpainter may call the pipeline again.
        pipe._running_calls[thread] = pipe._latest_call = CallState(**readable)
        try:
            return call(pipe, *args, **kwargs)
        finally:
            del pipe._running_calls[thread]
            if outer:
                pipe._running_calls[thread] = outer

    return run


class CallStateMixin:
    """The attributes that callbacks written for Stable Diffusion read and set. Each thread sees its own call."""

    _running_calls: dict[int, CallState]
    _latest_call: CallState
    do_classifier_free_guidance = False
    """No tensor that a callback is given has a second half for text guidance."""

    @property
    def _call(self) -> CallState:
        return self._running_calls.get(threading.get_ident(), self._latest_call)

    def _set_interrupt(self, value: bool) -> None:
        """A callback stops its own call. Any other thread, such as that of a stop button, stops all calls."""
        running = self._running_calls.copy()
        for call in [self._call] if threading.get_ident() in running else [self._latest_call, *running.values()]:
            call.interrupt = value

    def _set_guidance_scale(self, value: float) -> None:
        self._call.guidance_scale = value

    interrupt = property(attrgetter("_call.interrupt"))
    _interrupt = interrupt.setter(_set_interrupt)
    guidance_scale = property(attrgetter("_call.guidance_scale"))
    _guidance_scale = guidance_scale.setter(_set_guidance_scale)
    clip_skip = property(attrgetter("_call.clip_skip"))
    cross_attention_kwargs = property(attrgetter("_call.cross_attention_kwargs"))
    num_timesteps = property(attrgetter("_call.num_timesteps"))

    def set_ip_adapter_scale(self, scale: Any) -> None:
        """Change nothing, as in Stable Diffusion without an IP-Adapter. One of the stock callbacks calls this."""
