"""stopping.py SIGNAL STEP MODULE ARGUMENT...: run a relay command that signals itself at a step.

The steps are found by watching its SQL, from inside its framework.
"""

import os
import runpy
import signal
import sys

STEPS = {
    "chosen": ("after", "SELECT id, length"),
    "written": ("executed", "UPDATE"),
    "leased": ("after", "UPDATE"),
    "read": ("after", "SELECT id, version"),
    "published": ("before", "DELETE"),
    "deleting": ("inside", "DELETE"),
    "deleted": ("after", "DELETE"),
}
_, signal_name, step, module, *arguments = sys.argv
moment, statement = STEPS[step]
has_stopped = False


def stop():
    global has_stopped
    if not has_stopped:
        has_stopped = True
        os.kill(os.getpid(), signal.Signals[signal_name])


def before(sql, driver_connection):
    if not sql.strip().startswith(statement):
        return
    if moment == "before":
        stop()
    elif moment == "inside":  # Only SQLite runs statements in this process.
        driver_connection.create_function("stop", 0, stop)
        driver_connection.execute(
            "CREATE TEMP TRIGGER stop AFTER DELETE ON tenure_outbox BEGIN SELECT stop(); END"
        )


def after(sql, now):
    if moment == now and sql.strip().startswith(statement):
        stop()


if module == "django":
    from django.db.backends.signals import connection_created
    from django.db.backends.utils import CursorWrapper

    def watch(execute, sql, parameters, many, context):
        before(sql, context["connection"].connection)
        result = execute(sql, parameters, many, context)
        after(sql, "executed")
        context["cursor"].sql = sql
        return result

    def install(connection, **_):
        connection.execute_wrappers.append(watch)

    def close(cursor, *_):
        cursor.close()
        after(vars(cursor).get("sql", ""), "after")

    connection_created.connect(install)
    CursorWrapper.__exit__ = close
else:
    from sqlalchemy import Engine, Pool, event

    ran = []

    @event.listens_for(Engine, "before_cursor_execute")
    def note(connection, cursor, sql, *_):
        ran.append(sql)
        before(sql, cursor.connection)

    event.listen(Engine, "after_cursor_execute", lambda *_: after(ran[-1], "executed"))
    # The connection goes back to its pool once the statement has been committed.
    event.listen(Pool, "checkin", lambda *_: ran and after(ran.pop(), "after"))

sys.argv = [module, *arguments]
runpy.run_module(module, run_name="__main__")
