"""In-memory stand-ins for Kafka, with which the agents run without a broker."""

import asyncio
import time
from collections import Counter, defaultdict

from aiokafka import TopicPartition

from fewfix.schemas.serialization.encoding import decode_record
from fewfix.schemas.settings import Settings
from fewfix.schemas.topics import get_partition
from fewfix.streams.agents.alert_agent import AlertAgent
from fewfix.streams.agents.common.control_state import WorkerControlState
from fewfix.streams.agents.common.frame_cache import FrameCache
from fewfix.streams.agents.common.model_cache import ModelCache
from fewfix.streams.agents.filter_agent import WINDOW_CODEC, FilterAgent, FilterTables
from fewfix.streams.agents.locate_agent import PRESENCE_CODEC, LocateAgent, LocateTables
from fewfix.streams.agents.trainer_agent import TrainerAgent
from fewfix.streams.kafka.record import Record
from fewfix.streams.runtime.batch import Batch, OutputBuffer
from fewfix.streams.runtime.device_index import DeviceIndex
from fewfix.streams.runtime.state_tables import BYTES_CODEC, StateTable

TOPICS = Settings().topics
PARTITION_COUNT = 4


class MemoryTopics(defaultdict):
    """A `RecordProducer` that maps each topic to the values sent to it, without tombstones."""

    def __init__(self):
        super().__init__(list)
        self.partitions = defaultdict(list)
        """All records, by `TopicPartition`."""

    async def send_records(self, records, destination, _headers):
        for key, value in records:
            self.append_record(*destination, value, key)

    def append_record(self, topic, partition, value, key=None):
        records = self.partitions[TopicPartition(topic, partition)]
        records.append(Record(topic, partition, len(records), round(time.time() * 1000), key, value))
        self[topic] += [value] if value else []

    def list_records(self, topic):
        return [record for tp, records in self.partitions.items() if tp.topic == topic for record in records]

    def decode_values(self, topic):
        return list(map(decode_record, self[topic]))

    def create_batch(self, values=(), first_offset=0, include_payload=True):
        """Return a batch with `values` as records of the shots topic. Its output is sent to this object."""
        records = [
            Record(TOPICS.shots, 0, offset, 1000, None, value) for offset, value in enumerate(values, first_offset)
        ]
        records_by_partition = {TopicPartition(TOPICS.shots, 0): records} if records else {}
        return Batch(records_by_partition, time.time(), True, OutputBuffer(self), {}, TOPICS.rejects, include_payload)


class MemoryWorker:
    """The agents of one worker, which owns all partitions of a `MemoryTopics`."""

    def __init__(self, predecessor=None, **settings):
        """With a `predecessor`, recover the tables from its changelogs and continue at its offsets."""
        self._settings = settings = Settings(train_after_seconds=0, **settings)
        self.topics = predecessor.topics if predecessor else MemoryTopics()
        self._offsets = predecessor._offsets.copy() if predecessor else Counter()
        self._committed_offsets = dict(predecessor._committed_offsets) if predecessor else {}
        self._initial_offsets = dict(self._committed_offsets)
        self.clock_offset_seconds, self.counters, self._tables_by_changelog = 0.0, Counter(), {}
        self._model_cache = predecessor._model_cache if predecessor else ModelCache()
        self._control_state, self._device_index = WorkerControlState(settings), DeviceIndex(PARTITION_COUNT)
        collaborators = self._model_cache, self._control_state, self.counters, FrameCache()
        filter_tables = FilterTables(
            self._create_table(TOPICS.windows_changelog, WINDOW_CODEC),
            *map(self._create_table, (TOPICS.sightings_changelog, TOPICS.packets_changelog)),
        )
        locate_tables = LocateTables(
            self._create_table(TOPICS.tracks_changelog), self._create_table(TOPICS.presence_changelog, PRESENCE_CODEC)
        )
        self.filter_agent = FilterAgent(settings, PARTITION_COUNT, filter_tables, *collaborators)
        self.locate_agent = LocateAgent(settings, PARTITION_COUNT, locate_tables, *collaborators)
        self.alert_agent = AlertAgent(settings, self._model_cache, self._control_state)
        for topic in self.alert_agent.input_topics:
            self._offsets[TopicPartition(topic, 0)] = 0
        for changelog, table in self._tables_by_changelog.items():
            table.apply_changelog(self.topics.list_records(changelog))
            table.on_recovered(table.items())

    def load_shots(self, shots):
        """Append `shots`, or corrections, to the shots topic, and build the models with a trainer agent."""

        async def build_models():
            self.topics[TOPICS.shots] += [shot.model_dump_json().encode() for shot in shots]
            batch = self.topics.create_batch(self.topics[TOPICS.shots])
            await TrainerAgent(self._settings, self._model_cache).process_batch(batch)
            for record in self.topics.list_records(TOPICS.models):
                self._model_cache.apply_record(record)
            await self._model_cache.build_queued_models()

        asyncio.run(build_models())

    def send_messages(self, *messages, partition_shift=0):
        """Append `messages` to the scans topic, `partition_shift` partitions after that of their device."""
        for message in messages:
            partition = (get_partition(message.device, PARTITION_COUNT) + partition_shift) % PARTITION_COUNT
            self.topics.append_record(TOPICS.scans, partition, message.model_dump_json(exclude_none=True).encode())

    def run_agent(self, agent):
        """Pass the unread records of the input topics of `agent` to it as one batch, and deliver the output."""
        for record in self.topics.list_records(TOPICS.control):
            self._control_state.apply_record(record)
        records_by_partition = {
            tp: records[self._offsets[tp] :]
            for tp, records in self.topics.partitions.items()
            if tp.topic in agent.input_topics
        }
        self._offsets.update({tp: len(records) for tp, records in records_by_partition.items()})
        now, include_payload = time.time() + self.clock_offset_seconds, self._settings.device_key is None
        committed_offsets = self._initial_offsets if agent is self.alert_agent else {}
        batch = Batch(
            records_by_partition,
            now,
            True,
            OutputBuffer(self.topics),
            committed_offsets,
            TOPICS.rejects,
            include_payload,
        )
        asyncio.run(agent.process_batch(batch))
        asyncio.run(batch.output.deliver_records())

    def run_pipeline(self):
        """Process all unread scans, including the forwarded ones, and return the new location events."""
        event_count = len(self.topics[TOPICS.locations])
        for agent in (self.filter_agent, self.filter_agent, self.locate_agent):
            self.run_agent(agent)
        return self.topics.decode_values(TOPICS.locations)[event_count:]

    def advance_site_clock(self, seconds):
        """Advance the clock, and report the default site as active."""
        self.clock_offset_seconds += seconds
        self._control_state.last_seen_by_site["default"] = time.time() + self.clock_offset_seconds

    def write_checkpoint(self):
        self._committed_offsets = dict(self._offsets)
        output = OutputBuffer(self.topics)
        for table in self._tables_by_changelog.values():
            table.write_checkpoint(output, time.time(), range(PARTITION_COUNT))
        asyncio.run(output.deliver_records())

    def _create_table(self, changelog, codec=BYTES_CODEC):
        self._tables_by_changelog[changelog] = StateTable(self._device_index, codec, changelog, idle_seconds=600)
        return self._tables_by_changelog[changelog]
