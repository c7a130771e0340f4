"""The clients' methods, written once for both.

Each function checks its arguments in the caller's thread, and returns a `Plan` for the core to run.
`Client` wraps it in a method that blocks, and `AsyncClient` in one that is awaited. Its signature
and docstring become the method's. Only `publish` is written in each client, for speed.
"""
