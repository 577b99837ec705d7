"""A mutation test of the checker: `python -m chaos.mutant`.

With the argument `worker`, this module runs a worker that acknowledges a batch one second before it delivers it.
That worker passes without faults. When it is killed, the checker must report lost frames.
"""

import asyncio
import copy
import sys
import time
from collections import defaultdict
from functools import partial

from fewfix.cli.main import main as fewfix
from fewfix.streams.runtime.batch import OutputBuffer

from .checker import check_frames_have_output
from .cluster import CheckError
from .faults import FaultInjector
from .run import RuleViolationError, run_chaos

_DELAY_SECONDS = 1.0
_GRACE_SECONDS = 8.0  # for the delays of all hops


def acknowledge_before_delivery() -> None:
    deliver, lock, pending_tasks = OutputBuffer.deliver_records, asyncio.Lock(), set[asyncio.Task[None]]()

    async def deliver_later(buffer: OutputBuffer, due_time: float) -> None:
        async with lock:
            await asyncio.sleep(due_time - time.monotonic())
            await deliver(buffer)

    async def schedule_delivery(self: OutputBuffer) -> None:
        if self._records:
            pending_tasks.add(
                task := asyncio.create_task(deliver_later(copy.copy(self), time.monotonic() + _DELAY_SECONDS))
            )
            task.add_done_callback(pending_tasks.discard)
            self._records = defaultdict(list)

    OutputBuffer.deliver_records = schedule_delivery


def main() -> None:
    run_mutant = partial(run_chaos, seed=1, module="chaos.mutant", grace_seconds=_GRACE_SECONDS, checkpoint_seconds=0.2)
    run_mutant([])
    print("The mutant passes without faults")
    try:
        run_mutant([FaultInjector.kill_worker])
    except RuleViolationError as error:
        if check_frames_have_output.__name__ not in error.violations:
            raise
        print(f"The checker detected the mutant: {error}")
    else:
        raise CheckError("the checker did not detect the mutant")


if __name__ == "__main__":
    if sys.argv[1:] == ["worker"]:
        acknowledge_before_delivery()
        fewfix()
    else:
        main()
