"""The state of one call of a pipeline, which several threads may be calling at once."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

P = ParamSpec("P")


@dataclass
class CallState:
    guidance_scale: float | None = None
    clip_skip: int | None = None
    cross_attention_kwargs: dict[str, Any] | None = None
    num_timesteps: int = 0
    interrupt: bool = False


def with_call_state(call: Callable[Concatenate[Any, P], Any]) -> Callable[Concatenate[Any, P], Any]:
    """Give each run of `__call__` its own `CallState` from its first line, so that no interrupt is lost."""

    @wraps(call)
    def run(pipe: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        readable: Any = {name: kwargs.get(name) for name in ("guidance_scale", "clip_skip", "cross_attention_kwargs")}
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

    @property
    def interrupt(self) -> bool:
        """Whether the call is to skip its remaining steps. A callback sets `pipe._interrupt`, as in diffusers."""
        return self._call.interrupt

    def _set_interrupt(self, value: bool) -> None:
        """A callback stops its own call. Any other thread, such as that of a stop button, stops all calls."""
        running = self._running_calls.copy()
        for call in [self._call] if threading.get_ident() in running else [self._latest_call, *running.values()]:
            call.interrupt = value

    _interrupt = property(lambda self: self.interrupt, _set_interrupt)

    @property
    def num_timesteps(self) -> int:
        """The steps planned for each picture of the current or last call, including repeats after jumps."""
        return self._call.num_timesteps

    @property
    def guidance_scale(self) -> float:
        """The call's text guidance, or 1 without any. A callback may set `pipe._guidance_scale`; no fill reads it."""
        return 1.0 if self._call.guidance_scale is None else self._call.guidance_scale

    _guidance_scale = property(
        lambda self: self.guidance_scale, lambda self, value: setattr(self._call, "guidance_scale", value)
    )

    @property
    def clip_skip(self) -> int | None:
        return self._call.clip_skip

    @property
    def cross_attention_kwargs(self) -> dict[str, Any] | None:
        return self._call.cross_attention_kwargs

    def set_ip_adapter_scale(self, scale: Any) -> None:
        """Change nothing, as in Stable Diffusion without an IP-Adapter. One of the stock callbacks calls this."""
