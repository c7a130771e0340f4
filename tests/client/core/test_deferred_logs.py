"""Log records that another thread writes later."""

import contextvars
import time

from tenure._core import logs
from tests.waiting import until


def test_a_deferred_record_has_the_time_at_which_it_was_logged(caplog):
    queued, context = [], contextvars.Context()
    context.run(logs.deferral.set, queued.append)
    context.run(logs.Logger("tenure").warning, "early")
    logged_by = time.time()
    until(lambda: time.time() > logged_by)
    queued[0]()
    assert caplog.records[-1].created <= logged_by
