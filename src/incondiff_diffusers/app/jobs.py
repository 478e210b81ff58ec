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


def explained(error: BaseException) -> str:
    """What the page is told of a failure. An unforeseen one may name the server's files, so the terminal gets it."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "The disk that holds the temporary folder is full. Free some space, and try again."
    logging.getLogger(__name__).error("The request failed.", exc_info=error)
    return "Something went wrong. The terminal that runs the app shows the cause."


def _line(**message: Any) -> str:
    """One line of JSON, in which NumPy's numbers and arrays are plain ones. NaN is refused, as a browser would."""
    return json.dumps(message, allow_nan=False, default=lambda value: value.tolist()) + "\n"


async def lines(job: Callable[[OnStage], dict[str, Any]], turn: threading.Lock) -> AsyncIterator[str]:
    """A job's stages and then its result or its error, as lines of JSON. It stops when the page no longer listens."""
    loop = asyncio.get_running_loop()
    outbox = asyncio.Queue[str | None]()
    gone = threading.Event()

    def send(line: str | None) -> None:
        """Hand a line to the page. None ends the answer."""
        if not gone.is_set():
            loop.call_soon_threadsafe(outbox.put_nowait, line)

    def report(stage: str) -> None:
        if gone.is_set():
            raise CancelledError
        send(_line(stage=stage))

    def work() -> None:
        try:
            if turn.locked():
                report("Waiting for the job before")
            with turn:
                result = job(report)
            send(_line(result=result))
        except BaseException as error:  # Whatever ends the thread, the page is waiting for a last line.
            if not (gone.is_set() and isinstance(error, CancelledError)):
                send(_line(error=explained(error)))
        send(None)

    threading.Thread(target=work, daemon=True).start()
    try:
        while line := await outbox.get():
            yield line
    finally:
        gone.set()
