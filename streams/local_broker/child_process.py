"""Child processes that are terminated when their parent exits, even by SIGKILL."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

# The shell execs the command. A background subshell reads a pipe that only the parent holds open, and sends SIGTERM
# to the process group at end of file.
_WRAPPER_SCRIPT = 'exec 3<&0; (read _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'
_STOP_TIMEOUT_SECONDS = 30


@contextmanager
def run_child_process(command: Sequence[str | os.PathLike[str]], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Run `command` for the duration of the block, in a new session: Ctrl-C reaches only the parent, which stops it."""
    child = subprocess.Popen(
        ["sh", "-c", _WRAPPER_SCRIPT, "sh", *command], stdin=subprocess.PIPE, start_new_session=True, **options
    )
    try:
        yield child
    finally:
        assert child.stdin is not None
        child.stdin.close()
        try:
            child.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired, KeyboardInterrupt:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
