"""Serving the page to this computer's browser and to nothing else."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import uvicorn
from fastapi.datastructures import Headers
from fastapi.responses import PlainTextResponse

from ..base import InputError
from .storage import Store

HOST = "127.0.0.1"
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
]


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"port {port} cannot be used ({cause}); choose another with --port, or 0 for any") from error


def serve(application: Callable[[Store], Any], listener: socket.socket) -> None:
    """Run until Ctrl-C, a kill or the terminal's closing, then delete every upload and result."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    with tempfile.TemporaryDirectory(prefix="incondiff-app-", ignore_cleanup_errors=True) as temporary:
        # In a daemon thread, the server cannot hold up the exit for an open tab or a running fill.
        server = uvicorn.Server(uvicorn.Config(own_page_only(application(Store(Path(temporary)))), log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        print(f"Open http://{HOST}:{listener.getsockname()[1]} in your browser. Ctrl-C stops the app.", flush=True)
        while thread.is_alive():
            thread.join(1)


def own_page_only(application: Any) -> Callable[[Any, Any, Any], Awaitable[None]]:
    """Any site open in the browser can send requests to loopback. It may link to the page, and do no more."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        answer = application
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            if (
                host.partition(":")[0] not in (HOST, "localhost")
                or headers.get("origin", f"http://{host}") != f"http://{host}"
                or (headers.get("sec-fetch-site") in ("cross-site", "same-site") and scope["path"] != "/")
            ):
                answer = PlainTextResponse(f"This app only answers its own page, at {HOST} or localhost.", 403)

        async def with_headers(message: dict[str, Any]) -> None:
            await send(message | {"headers": [*message["headers"], *_HEADERS]} if "headers" in message else message)

        await answer(scope, receive, with_headers)

    return guarded
