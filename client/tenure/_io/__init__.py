"""Running the core over gRPC.

`asyncio_driver` does that for an `AsyncClient`, and `thread_driver` for a `Client` or a worker.
Both use `channels` and `credentials`. The other modules deal with threads, forks and gevent.
"""
