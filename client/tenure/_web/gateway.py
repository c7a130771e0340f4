"""What all the routes of one gateway share."""

import asyncio

from starlette.requests import Request

from tenure._web.clients import Clients
from tenure._web.options import Options


class Gateway:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.clients = Clients(options)
        self.stopping = asyncio.Event()
        """Set when the process is told to stop. Long polls and subscriptions then end early."""


def gateway_of(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway
