"""Faust, adapted to treat a whole fetch as one event. All use of private Faust and aiokafka APIs is in this package.

Faust spends more CPU on one event, table write or send than fewfix spends on a frame, and it commits the offsets of
failed events. Faust therefore keeps group membership, partition assignment, agent supervision and table recovery,
while `consumer.py` replaces fetching, checkpointing and committing.
"""

from .app import App
from .consumer import WorkerContext

__all__ = ["App", "WorkerContext"]
