"""What the page asks the server for."""

import secrets
import threading
from functools import partial
from pathlib import Path
from typing import Any, Literal

from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from ..base import InputError
from ..images.save import FORMATS
from .jobs import explained, lines
from .location import without_location
from .orders import Order
from .runner import Job, JobRunner
from .storage import MAX_UPLOAD_MB


def make_api(runner: JobRunner) -> FastAPI:
    api, store, turn = FastAPI(openapi_url=None), runner.store, threading.Lock()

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
            for kind in ("thumbnail", "preview"):  # Now, since a large picture does not stay decoded.
                await run_in_threadpool(store.shown, key, kind)
        except BaseException:
            store.forget(key)
            raise
        ending = path.suffix if path.suffix.lower() in FORMATS else None
        return {"id": key, "name": name, "size": store.entry(key).shape[::-1], "ending": ending}

    @api.get("/pictures/{key}/{kind}.jpg")
    def shown(key: str, kind: Literal["thumbnail", "preview", "full"]) -> FileResponse:
        return FileResponse(store.shown(key, kind))

    @api.get("/pictures/{key}/{name}.png")
    def overlay(key: str, name: str) -> FileResponse:
        return FileResponse(store.overlay(key, name))

    @api.get("/pictures/{key}/download")
    def download(key: str, ending: str, afterwards: BackgroundTasks, location: bool = True) -> FileResponse:
        if ending.lower() not in FORMATS:
            raise InputError(f"A download ends with one of {', '.join(FORMATS)}.")
        photo = store.photo(key) if location else without_location(store.photo(key))
        path = store.write(key, f"download-{secrets.token_hex(4)}{ending}", photo)
        afterwards.add_task(path.unlink, missing_ok=True)
        return FileResponse(path, headers={"Cache-Control": "no-store"})

    @api.post("/jobs/{job}")
    def start(job: Job, order: Order) -> StreamingResponse:
        return StreamingResponse(lines(partial(runner.run, job, order), turn), media_type="application/x-ndjson")

    @api.post("/pages/{page}/close")
    def close(page: str) -> None:
        runner.close(page)

    api.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return api
