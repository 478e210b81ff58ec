"""Running one job at a time, and telling the page how it goes."""

import asyncio
import errno
import json
import logging
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError
from typing import Any

from ..base import InputError
from .runner import OnStage


def explained(error: Exception) -> str:
    """What the page is told of a failure. An unforeseen one may name the server's files, so the terminal gets it."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "The disk that holds the temporary folder is full. Free some space, and try again."
    logging.getLogger(__name__).error("The request failed.", exc_info=error)
    return "Something went wrong. The terminal that runs the app shows the cause."


async def lines(job: Callable[[OnStage], dict[str, Any]], turn: threading.Lock) -> AsyncIterator[str]:
    """A job's stages and then its result or its error, as lines of JSON. It stops when the page no longer listens."""
    loop, messages, gone = asyncio.get_running_loop(), asyncio.Queue[dict[str, Any]](), threading.Event()

    def report(stage: str) -> None:
        if gone.is_set():
            raise CancelledError
        loop.call_soon_threadsafe(messages.put_nowait, {"stage": stage})

    def work() -> None:
        try:
            if turn.locked():
                report("Waiting for the job before")
            with turn:
                last: dict[str, Any] = {"result": job(report)}
        except CancelledError:
            return
        except Exception as error:
            last = {"error": explained(error)}
        if not gone.is_set():
            loop.call_soon_threadsafe(messages.put_nowait, last)

    threading.Thread(target=work, daemon=True).start()
    try:
        while "stage" in (message := await messages.get()):
            yield json.dumps(message) + "\n"
        yield json.dumps(message) + "\n"
    finally:
        gone.set()
