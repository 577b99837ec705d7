"""Normalization and limits of the records on the input topics."""

from unicodedata import normalize

from confluent_kafka import Producer

from fewfix.schemas.corrections import Delete, Rename
from fewfix.schemas.frames import Shot
from tests.support.pipeline import collect_items


def test_shots_and_corrections_match_a_label_in_any_spelling(pipeline, site):
    client, (composed, decomposed) = pipeline.client, (normalize(form, "Küche") for form in ("NFC", "NFD"))
    labels = "Kitchen", "kitchen", composed, decomposed
    client.teach([Shot(site=site, label=label, rssi={"a": -40 - index}) for index, label in enumerate(labels)])
    assert [(summary.label, summary.shots) for summary in client.sites.labels(site)] == [("Kitchen", 2), (composed, 2)]
    client.correct(Delete(site=site, label="KÜCHE"))
    client.correct(Rename(site=site, label="kitchen", to="KITCHEN"))
    assert [summary.label for summary in client.sites.labels(site)] == ["KITCHEN"]


def test_record_that_is_too_large_after_decompression_is_rejected(pipeline):
    topics = {pipeline.topics.scans, pipeline.topics.shots}
    config = {"bootstrap.servers": pipeline.settings.brokers, "compression.type": "gzip", "message.max.bytes": 4 << 20}
    with pipeline.client.rejects() as subscription:
        producer = Producer(config)
        for topic in topics:
            producer.produce(topic, b"[]".ljust(3 << 20))
        producer.flush()
        rejects = collect_items(subscription, 2, lambda reject: "limit of 1,048,576 bytes" in reject.reason)
    assert {reject.topic for reject in rejects} == topics
