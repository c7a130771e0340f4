"""The worker.

`app` is what users see. One run of it is a `shift`, which gives each handler its `slots` on the
thread of a blocking client. Handlers run elsewhere, in `tasks`, `threads` or `processes`, so
nothing that they do keeps a lease from being renewed.
"""
