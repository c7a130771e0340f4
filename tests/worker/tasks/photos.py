"""Tasks of each kind, in a module that a child process can import."""

from __future__ import annotations

import os

from pydantic import BaseModel

import tenure

app = tenure.Worker()


def _resize(photo, width):
    match photo.name:
        case "pid":
            return Thumbnail(name=str(os.getpid()), width=width)
        case "misfit":
            return {"name": "a secret", "width": "wide"}
        case "direct":
            notify.enqueue(photo.name)
        case _:
            notify.using(key=tenure.current_message().key).enqueue_on_completion(photo.name)
    if photo.name == "raise":
        raise ValueError("after the hand-on")
    return Thumbnail(name=photo.name, width=width)


@app.task(max_attempts=1)
def in_thread(photo: Photo, width: int = 640) -> Thumbnail:
    return _resize(photo, width)


@app.task(max_attempts=1)
async def on_loop(photo: Photo, width: int = 640) -> Thumbnail:
    return _resize(photo, width)


@app.task(max_attempts=1, processes=True)
def in_process(photo: Photo, width: int = 640) -> Thumbnail:
    return _resize(photo, width)


@app.task
def notify(name: str) -> str:
    return f"{name} for {tenure.current_message().key}"


class Photo(BaseModel):
    name: str


class Thumbnail(BaseModel):
    name: str
    width: int
