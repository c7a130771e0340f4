"""What the gateway is compared with: FastAPI routes that store nothing, on the gateway's server."""

import asyncio

from fastapi import FastAPI
from pydantic import BaseModel

from tenure._web.app import NO_TELEMETRY
from tenure._web.options import Options
from tenure._web.server import Server


class Record(BaseModel):
    text: str


class Records(BaseModel):
    records: list[Record]


class Receipt(BaseModel):
    shard: int
    offset: int
    duplicate: bool


class Receipts(BaseModel):
    receipts: list[Receipt]


def build() -> FastAPI:
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    fixed = Receipts(receipts=[Receipt(shard=0, offset=0, duplicate=False)])

    @app.post("/v1/streams/unread/records")
    async def ignore_the_body() -> Receipts:
        return fixed

    @app.post("/v1/streams/{stream}/records")
    async def read_the_body(stream: str, body: Records) -> Receipts:
        return Receipts(receipts=[Receipt(shard=0, offset=len(body.records), duplicate=False)])

    return app


if __name__ == "__main__":
    options = Options(listen="127.0.0.1:0", stop_with_parent=True)
    Server(build(), options, asyncio.Event()).listen_and_run()
