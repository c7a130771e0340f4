"""Treating a job's database connections as Django treats a request's.

A connection belongs to a thread. A plain handler uses those of its slot's thread, which may last
from job to job, as under WSGI. An async handler's ORM calls run on a thread of asgiref's choosing,
by default one for the whole process. There they would queue behind other jobs' calls, and closing
a connection could break another job's cursor. So each async job gets a thread, as under ASGI.
"""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django import db

import tenure


def close_old_connections(message: tenure.Message) -> Iterator[None]:
    """Middleware for a `tenure.Worker` whose handlers, plain or async, use Django's ORM."""
    yield from _on_own_thread() if _is_on_event_loop() else _on_this_thread()


def _is_on_event_loop() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False


def _on_this_thread() -> Iterator[None]:
    db.reset_queries()
    db.close_old_connections()
    try:
        yield
    finally:
        db.close_old_connections()


def _on_own_thread() -> Iterator[None]:
    # This is what `async with ThreadSensitiveContext()` does, which a plain generator cannot say.
    context = ThreadSensitiveContext()
    thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="tenure-orm")
    SyncToAsync.context_to_thread_executor[context] = thread
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        del SyncToAsync.context_to_thread_executor[context]
        thread.submit(db.connections.close_all)
        thread.shutdown(wait=False)
