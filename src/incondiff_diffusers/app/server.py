"""Serving the page to the browser that was given its address, and to nothing else."""

import os
import secrets
import signal
import socket
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn
from fastapi.datastructures import Headers
from fastapi.responses import PlainTextResponse

from ..base import InputError
from .folder import private_folder
from .storage import Store

HOST = "127.0.0.1"
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"port {port} cannot be used ({cause}); choose another with --port, or 0 for any") from error


def serve(application: Callable[[Store], Any], listener: socket.socket) -> None:
    """Run until Ctrl-C, a kill or the terminal's closing, then delete every upload and result and end the process."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    token = secrets.token_hex(24)
    try:
        with private_folder() as folder:
            config = uvicorn.Config(own_page_only(application(Store(folder)), token), log_level="warning")
            thread = threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True)
            thread.start()
            address = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
            print(f"Open {address} in your browser. Ctrl-C stops the app.", flush=True)
            while thread.is_alive():
                thread.join(1)
    except KeyboardInterrupt:
        # A job may be minutes from its next stage, and Python's own exit aborts while a thread is inside torch.
        os._exit(128 + signal.SIGINT)


def own_page_only(application: Any, token: str) -> Callable[[Any, Any, Any], Awaitable[None]]:
    """Serve the `application` under the path /`token`/, to its own page alone.

    Any account on the computer and any site in the browser can send requests to loopback. The token is not kept in a
    cookie, since a browser would send that to every other port too.
    """

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        answer = application
        if scope["type"] != "lifespan":
            headers, (given, _, path) = Headers(scope=scope), scope["path"][1:].partition("/")
            host, scope = headers.get("host", ""), scope | {"root_path": f"/{token}"}
            if (
                host.partition(":")[0] not in (HOST, "localhost")
                or headers.get("origin", f"http://{host}") != f"http://{host}"
                or (headers.get("sec-fetch-site") in ("cross-site", "same-site") and path)
            ):
                answer = PlainTextResponse(f"This app only answers its own page, at {HOST} or localhost.", 403)
            elif not secrets.compare_digest(given.encode(), token.encode()):
                message = "Open the whole address that `incondiff app` printed. It is a new one at each start."
                answer = PlainTextResponse(message, 403)

        async def with_headers(message: dict[str, Any]) -> None:
            await send(message | {"headers": [*message["headers"], *_HEADERS]} if "headers" in message else message)

        await answer(scope, receive, with_headers)

    return guarded
