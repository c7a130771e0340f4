"""Where a stuck thread is, for the log."""

import sys
import traceback

_FRAMES = 8


class Stack:
    """It is captured at once. The source files are read only when it is printed."""

    def __init__(self, thread_id: int | None) -> None:
        frame = sys._current_frames().get(thread_id or 0)
        frames = traceback.walk_stack(frame) if frame else iter(())
        self._frames = traceback.StackSummary.extract(frames, limit=_FRAMES, lookup_lines=False)
        self._frames.reverse()

    def __str__(self) -> str:
        return "".join(self._frames.format()).rstrip() or "  (unknown)"
