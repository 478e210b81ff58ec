"""What the page asks the server for."""

import threading
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect

from ..base import InputError
from .downloads import archive_file, picture_file
from .intake import received
from .jobs import explained, lines
from .orders import Order
from .pages import Pages
from .runner import Job, JobRunner
from .storage import MAX_UPLOAD_MB


def make_api(runner: JobRunner) -> FastAPI:
    api, store, turn = FastAPI(openapi_url=None), runner.store, threading.Lock()
    pages = Pages(runner.forget)

    @api.exception_handler(InputError)
    @api.exception_handler(OSError)
    def refuse(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"error": explained(error)}, 400 if isinstance(error, InputError) else 500)

    @api.exception_handler(RequestValidationError)
    def refuse_request(request: Request, error: RequestValidationError) -> JSONResponse:
        """The value is not repeated, since JSON cannot hold one such as NaN."""
        first = error.errors()[0]
        return JSONResponse({"error": f"{'.'.join(map(str, first['loc']))}: {first['msg']}."}, 400)

    @api.exception_handler(ClientDisconnect)
    def give_up(request: Request, error: ClientDisconnect) -> JSONResponse:
        return JSONResponse({"error": "The upload was cancelled."}, 400)

    @api.get("/choices")
    def choices() -> dict[str, Any]:
        return runner.choices

    @api.post("/pictures")
    async def upload(name: str, page: str, request: Request) -> dict[str, Any]:
        key, path = store.new(name, page)
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    if file.tell() + file.write(chunk) > MAX_UPLOAD_MB * 2**20:
                        raise InputError(f"{name} is larger than {MAX_UPLOAD_MB} MB; use the command line for it.")
            return await run_in_threadpool(received, store, key)
        except BaseException:
            store.forget(key)
            raise

    @api.get("/pictures/{key}/{kind}.jpg")
    def shown(key: str, kind: Literal["thumbnail", "preview", "full"]) -> FileResponse:
        return FileResponse(store.shown(key, kind))

    @api.get("/pictures/{key}/{name}.png")
    def overlay(key: str, name: str) -> FileResponse:
        return FileResponse(store.overlay(key, name))

    @api.get("/pictures/{key}/download")
    def download(key: str, ending: str, location: bool = True) -> FileResponse:
        return _sent_once(picture_file(store, key, ending, location))

    @api.get("/pictures/{key}/download-{name}")
    def written(key: str, name: str) -> FileResponse:
        if not (path := store.path(key) / Path(f"download-{name}").name).is_file():
            raise InputError("There is no such download.")
        return _sent_once(path)

    @api.get("/archive")
    def archive(keys: Annotated[list[str], Query()], ending: str | None = None, location: bool = True) -> FileResponse:
        return _sent_once(archive_file(store, keys, ending, location))

    @api.post("/jobs/{job}")
    def start(job: Job, order: Order) -> StreamingResponse:
        return StreamingResponse(lines(partial(runner.run, job, order), turn), media_type="application/x-ndjson")

    api.post("/pages/{page}/open")(pages.open)
    api.post("/pages/{page}/close")(pages.close)

    api.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return api


def _sent_once(path: Path) -> FileResponse:
    delete = BackgroundTask(path.unlink, missing_ok=True)
    return FileResponse(path, headers={"Cache-Control": "no-store"}, background=delete)
