"""Typed tasks: handlers that are written, and enqueued, as ordinary functions.

A `task` is what users hold, and enqueueing gives them a `job_handle`. Both reach the cluster
through the task's `queue`. Its `codec` turns arguments and results into JSON and back, and only
that imports pydantic.
"""
