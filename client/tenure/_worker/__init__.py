"""The worker.

`worker` is what users see, and it notes their functions in a `registry`. A `run` of it gives each
handler its `slots`, which live on the thread of a blocking client. The handlers themselves run
elsewhere, in one of the `runners`, so nothing that they do keeps a lease from being renewed.
The typed `tasks` are handlers that decode their messages into arguments.
"""
