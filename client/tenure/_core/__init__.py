"""The client's logic, without I/O. Start at `core`.

Each line imports only those below it:

    readers, bulk, commands    reading pages, and running commands other than appends and settles
    core                       one client's parts, put together
    publish/, consume/         records on their way to a shard, and messages on their way back
    net/                       finding each shard's leader, and the calls and the link to it
    rpcs                       the table of unary methods
    scheduler, transport       timers and coroutines, and what a driver must provide
    promises, logs             futures that need no event loop, and the client's logger
"""
