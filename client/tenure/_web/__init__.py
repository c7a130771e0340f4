"""The gateway that `tenure web` runs: an HTTP API and a dashboard, over the asyncio client.

It is a client of the cluster like any other. It has no rights of its own and keeps no state that
matters, so several can serve behind a balancer. A request passes through these, in order:

    server       the socket, TLS, and stopping
    connections  HTTP/1.1, with bounds on each caller's head and time
    guard        the checks that come before any route: host, origin and body
    capacity     what all the requests under way may hold together
    app          the router, with the routes under /v1 from api/ and the pages from dashboard/
    clients      a client of the cluster for each caller's bearer token

They share these:

    gateway       the state of one process: its options, its clients, and whether it is stopping
    options       what `tenure web` can set
    bounds        what it cannot: the most that callers can make a gateway hold or wait for
    problems      errors as problem details
    names         names of streams, groups and schedules as parts of a path
    dead_letters  redriving or discarding by a filter
    logs          a log that callers cannot flood

A bearer token says who is calling. A lease token, a message's `token`, says what is being settled.
"""
