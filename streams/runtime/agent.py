"""The interface between a stream processing agent and the consumer that feeds it."""

from collections.abc import Sequence

from .batch import Batch
from .state_tables import StateTable


class Agent:
    name: str
    """The value of the `agent` metric label."""
    input_topics: tuple[str, ...]
    tables: Sequence[StateTable] = ()
    """Co-partitioned with `input_topics`, and checkpointed before their offsets are committed."""
    replays_from_start: bool = False
    """Whether every assignment reads `input_topics` from offset 0 instead of the committed offset."""
    is_concurrent: bool = False
    """Whether the other agents proceed without waiting for this one, which then must have no `tables`."""

    async def process_batch(self, batch: Batch) -> None:
        """Process the records of `batch`, and add the results to `batch.output`, which the caller then delivers."""
        raise NotImplementedError

    def on_partitions_assigned(self) -> None:
        """Prepare for the first batch of an assignment. Another worker may have owned the partitions meanwhile."""

    def on_lease_lost(self) -> None:
        """Discard any state outside `tables` that assumes earlier outputs were delivered: some were dropped."""
