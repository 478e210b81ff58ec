"""Serving the page to this computer's browser and to nothing else."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base import InputError
from .storage import MAX_UPLOAD_MB

if TYPE_CHECKING:
    from .remover import Remover

HOST = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"port {port} cannot be used ({cause}); choose another with --port, or 0 for any") from error


def serve(remover: "Remover", listener: socket.socket) -> None:
    """Run until Ctrl-C, a kill or the terminal's closing, then delete every upload and result."""
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
        if name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="incondiff-app-", ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary).resolve()
        _isolate_gradio(folder)

        import uvicorn

        # In a daemon thread, the server cannot hold up the exit for an open tab or a running fill.
        server = uvicorn.Server(uvicorn.Config(_application(remover, folder), log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        print(f"Open http://{HOST}:{listener.getsockname()[1]} in your browser. Ctrl-C stops the app.", flush=True)
        while thread.is_alive():
            thread.join(1)


def _isolate_gradio(folder: Path) -> None:
    """Gradio takes sharing, extra servers and the folders that it serves from the environment."""
    for name in [name for name in os.environ if name.startswith(("GRADIO_", "SPACE_"))]:
        del os.environ[name]
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    os.environ["GRADIO_TEMP_DIR"] = os.environ["GRADIO_EXAMPLES_CACHE"] = str(folder)


def _application(remover: "Remover", folder: Path) -> Any:
    import gradio as gr
    from fastapi import FastAPI

    from .page import CSS, THEME, Page

    application, blocks = FastAPI(openapi_url=None), Page(remover, folder).blocks
    gr.mount_gradio_app(
        application,
        blocks,
        "",
        server_name=HOST,
        max_file_size=f"{MAX_UPLOAD_MB}mb",
        show_error=False,
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        theme=THEME,
        css=CSS,
    )
    # Leave the limit to the server: the browser's own refusal would show the file's name as HTML.
    blocks.config["max_file_size"] = None
    return _own_page_only(application)


def _own_page_only(application: Any) -> Callable[[Any, Any, Any], Awaitable[None]]:
    """Any site open in the browser can send requests to loopback. It may link to the page, and do no more."""
    from fastapi.datastructures import Headers
    from fastapi.responses import PlainTextResponse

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
        await answer(scope, receive, send)

    return guarded
