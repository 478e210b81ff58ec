"""What the page asks the server for."""

import asyncio
import json
import logging
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles

from ..base import InputError
from ..images.save import FORMATS
from .previews import SIDES, preview
from .remover import Order, Remover
from .storage import MAX_UPLOAD_MB


def make_api(remover: Remover) -> FastAPI:
    api, store, turn = FastAPI(openapi_url=None), remover.store, threading.Lock()

    @api.exception_handler(InputError)
    def refuse(request: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, 400)

    @api.get("/choices")
    def choices() -> dict[str, Any]:
        return remover.choices

    @api.post("/pictures")
    async def upload(name: str, request: Request) -> dict[str, Any]:
        key, path = store.new(name)
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    if file.tell() + file.write(chunk) > MAX_UPLOAD_MB * 2**20:
                        raise InputError(f"{name} is larger than {MAX_UPLOAD_MB} MB; use the command line for it.")
            size = (await run_in_threadpool(store.photo, key)).size
        except BaseException:
            store.forget(key)
            raise
        return {
            "id": key,
            "name": name,
            "size": size,
            "ending": path.suffix if path.suffix.lower() in FORMATS else None,
        }

    @api.get("/pictures/{key}/{kind}.jpg")
    def shown(key: str, kind: Literal["thumbnail", "preview", "full"]) -> FileResponse:
        if not (path := store.path(key) / f"{kind}.jpg").exists():
            store.write(key, path.name, preview(store.photo(key), SIDES[kind]))
        return FileResponse(path)

    @api.get("/pictures/{key}/{name}.png")
    def overlay(key: str, name: str) -> FileResponse:
        if not name.isalnum() or not (path := store.path(key) / f"{name}.png").exists():
            raise InputError("There is no such picture.")
        return FileResponse(path)

    @api.get("/pictures/{key}/download")
    def download(key: str, ending: str) -> FileResponse:
        if ending.lower() not in FORMATS:
            raise InputError(f"A download ends with one of {', '.join(FORMATS)}.")
        return FileResponse(
            store.write(key, f"download{ending}", store.photo(key)), headers={"Cache-Control": "no-store"}
        )

    @api.post("/jobs/{job}")
    def start(job: Literal["find", "point", "remove"], order: Order) -> StreamingResponse:
        return StreamingResponse(_lines(getattr(remover, job), order, turn), media_type="application/x-ndjson")

    api.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return api


async def _lines(job: Any, order: Order, turn: threading.Lock) -> AsyncIterator[str]:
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
                last = {"result": job(order, report)}
        except CancelledError:
            return
        except InputError as error:
            last = {"error": str(error)}
        except Exception:  # It may name the server's files, so only the terminal gets it.
            logging.getLogger(__name__).exception("The request failed.")
            last = {"error": "Something went wrong. The terminal that runs the app shows the cause."}
        loop.call_soon_threadsafe(messages.put_nowait, last)

    threading.Thread(target=work, daemon=True).start()
    try:
        while "stage" in (message := await messages.get()):
            yield json.dumps(message) + "\n"
        yield json.dumps(message) + "\n"
    finally:
        gone.set()
