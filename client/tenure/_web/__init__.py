"""The gateway that `tenure web` runs: an HTTP API and a dashboard, over the asyncio client.

It is a client of the cluster like any other. It has no rights of its own and keeps no state that
matters, so several can serve behind a balancer. A request passes through these, in order:

    server       the socket, TLS, and stopping
    connections  HTTP/1.1, with bounds on each caller's head and time
    guard        the checks that come before any route: host, origin, body and `capacity`
    api/         the routes under /v1
    dashboard/   the pages
    clients      a client of the cluster for each caller's token
"""
