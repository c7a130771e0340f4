"""Where handlers run: as `coroutines` on an event loop, in `threads`, or in child `processes`.

Each runner takes its work from the handler's slots, and calls the handler through `invoke`.
"""
