"""Kafka with TLS, SASL and ACLs, and a deployment on it that pseudonymizes and erases devices."""

import asyncio
import hmac
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from subprocess import PIPE

import psutil
import pytest
from aiokafka.errors import KafkaConnectionError
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from structlog.testing import capture_logs

from fewfix.schemas.corrections import Record, Stop
from fewfix.schemas.errors import FewfixError
from fewfix.schemas.frames import Frame
from fewfix.schemas.serialization.encoding import decode_record
from fewfix.schemas.settings import Settings
from fewfix.streams.client import Client
from fewfix.streams.kafka.admin import prepare_topics
from fewfix.streams.kafka.client_config import build_librdkafka_config
from fewfix.streams.kafka.reader import Subscription
from fewfix.streams.local_broker.child_process import run_child_process
from fewfix.web.services.producer import ApiProducer, OutgoingRecord
from tests.support.mqtt import MOSQUITTO, Mosquitto, run_bridge
from tests.support.pipeline import FEWFIX, collect_items, run_fewfix, wait_until
from tests.support.secured_kafka import PASSWORD, alter_topic_config, run_secured_kafka
from tests.support.web import HALL, LAB, MERAKI, ROOMS, create_stationary_frames, run_web_server

NO_CREDENTIALS = {"kafka_username": None, "kafka_password": None}


@pytest.fixture(scope="module")
def secured(kafka, tmp_path_factory):
    with run_secured_kafka(tmp_path_factory.mktemp("secured")) as broker:
        broker.grant_access(
            "fewfix", "TOPIC", "fewfix.", "CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS"
        )
        broker.grant_access("fewfix", "GROUP", "fewfix.", "READ")
        prepare_topics(Settings(brokers=broker.admin_address, partitions=2))
        yield broker


def list_connection_settings(secured):
    client = {"kafka_cert_file": secured.directory / "client.pem", "kafka_key_file": secured.directory / "client.key"}
    return [
        *(
            secured.get_login_settings(kafka_mechanism=mechanism)
            for mechanism in ("plain", "scram-sha-256", "scram-sha-512")
        ),
        secured.get_login_settings(brokers=secured.addresses["mutual"], **NO_CREDENTIALS, **client),
        secured.get_login_settings(
            brokers=secured.addresses["mutual"], **NO_CREDENTIALS, kafka_cert_file=secured.directory / "client-both.pem"
        ),
        secured.get_login_settings(
            brokers=secured.addresses["clear"], kafka_protocol="sasl_plaintext", kafka_ca_file=None
        ),
    ]


def test_both_kafka_clients_authenticate_by_each_mechanism_and_by_certificate(secured):
    async def produce_heartbeat(settings):
        await (producer := ApiProducer(settings)).open_connection()
        try:
            return await producer.send_records([OutgoingRecord(settings.topics.scans, 0, b'{"op":"heartbeat"}')])
        finally:
            await producer.close_connection()

    offsets = []
    for settings in (Settings(**arguments) for arguments in list_connection_settings(secured)):
        offsets += asyncio.run(produce_heartbeat(settings))
        with Client(settings=settings) as client:
            client.heartbeat()
    assert offsets == sorted(set(offsets))
    assert len(offsets) == 6


def test_aiokafka_verifies_the_broker_hostname(secured):
    producer = ApiProducer(
        Settings(**secured.get_login_settings(brokers=secured.addresses["login"].replace("127.0.0.1", "localhost")))
    )

    async def connect_producer():
        try:
            await producer.open_connection()
        finally:
            await producer.close_connection()

    with pytest.raises(KafkaConnectionError):
        asyncio.run(connect_producer())


def test_connection_errors_name_their_cause(secured):
    clear = {"brokers": secured.addresses["clear"], "kafka_protocol": "sasl_plaintext", "kafka_ca_file": None}
    cases = [
        ({"kafka_password": "open-sesame-wrong"}, "rejected the credentials"),
        ({"kafka_ca_file": None}, "certificate that is not trusted"),
        ({"brokers": secured.addresses["login"].replace("127.0.0.1", "localhost")}, "is for another name"),
        ({"brokers": secured.addresses["mutual"]} | NO_CREDENTIALS, "requires a trusted client certificate"),
        (clear | {"kafka_mechanism": "plain"}, "offers only SCRAM-SHA-512: set FEWFIX_KAFKA_MECHANISM"),
        (clear | {"brokers": secured.admin_address}, "does not use SASL authentication"),
        ({"kafka_protocol": "plaintext"}, "does not respond as Kafka over PLAINTEXT"),
        (NO_CREDENTIALS, "does not respond as Kafka over SSL"),
        ({"brokers": secured.admin_address}, "does not respond as Kafka over SASL_SSL"),
        (
            {"kafka_ca_file": secured.directory / "client.key"},
            "FEWFIX_KAFKA_CA_FILE: contains no readable PEM certificate",
        ),
        ({"kafka_cert_file": secured.directory / "client.pem"}, "should be a PEM certificate and its key"),
    ]
    with ThreadPoolExecutor(len(cases)) as threads:
        futures = [
            threads.submit(Client, settings=Settings(**secured.get_login_settings(**overrides)))
            for overrides, _ in cases
        ]
    for future, (_, cause) in zip(futures, cases, strict=True):
        with pytest.raises(FewfixError, match=f"^.*{cause}.*$") as error:
            future.result()
        assert "sesame" not in str(error.value)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"KAFKA_PASSWORD": PASSWORD}, "requires both FEWFIX_KAFKA_USERNAME and FEWFIX_KAFKA_PASSWORD"),
        ({"KAFKA_PROTOCOL": "sasl_ssl"}, "requires both FEWFIX_KAFKA_USERNAME and FEWFIX_KAFKA_PASSWORD"),
        ({"KAFKA_PROTOCOL": "ssl", "KAFKA_PASSWORD": PASSWORD}, "use SASL_SSL"),
        ({"KAFKA_KEY_FILE": __file__}, "FEWFIX_KAFKA_KEY_FILE requires FEWFIX_KAFKA_CERT_FILE"),
        ({"KAFKA_CA_FILE": "absent.pem"}, "FEWFIX_KAFKA_CA_FILE: Path does not point to a file"),
        ({"BROKERS": f"anna:{PASSWORD}@127.0.0.1:9092"}, "FEWFIX_BROKERS: should be HOST:PORT"),
        ({"DEVICE_KEY": "sesame"}, "FEWFIX_DEVICE_KEY: .* at least 16"),
        ({"SECRETS_DIR": "absent"}, "FEWFIX_SECRETS_DIR: directory absent does not exist"),
    ],
)
def test_invalid_settings_give_a_one_line_error_without_the_secret(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(f"FEWFIX_{name}", value)
    with pytest.raises(FewfixError, match=f"^.*{message}.*$") as error:
        Client()
    assert "sesame" not in str(error.value)


def test_credentials_enable_tls_by_default():
    assert Settings(kafka_username="anna", kafka_password=PASSWORD).protocol == "SASL_SSL"


def test_authorization_errors_name_the_topic_and_the_required_config(secured):
    guest = Settings(
        **secured.get_login_settings(kafka_username="guest", kafka_mechanism="plain"), topic_prefix="a.", partitions=1
    )
    with pytest.raises(FewfixError, match=r"topic a.scans cannot be created \(Authorization failed\): .*LogAppendTime"):
        prepare_topics(guest)
    owner = Settings(brokers=secured.admin_address, topic_prefix="a.", partitions=1)
    prepare_topics(owner)
    secured.grant_access("guest", "TOPIC", "a.", "DESCRIBE", "DESCRIBE_CONFIGS")
    wait_until(lambda: "a.scans" in AdminClient(build_librdkafka_config(guest)).list_topics(timeout=30).topics)
    with pytest.raises(FewfixError, match=r"not authorized to use the consumer group a.workers"):
        prepare_topics(guest)
    secured.grant_access("guest", "GROUP", "a.", "READ")
    alter_topic_config(secured.admin, "a.zones", {"retention.ms": "-1"})
    with capture_logs() as log_entries:
        prepare_topics(guest)
    assert [(line["topic"], line["needs"]) for line in log_entries] == [("a.zones", "retention.ms=604800000")]
    alter_topic_config(secured.admin, "a.scans", {"cleanup.policy": "compact", "max.message.bytes": "1000"})
    with pytest.raises(FewfixError, match=r"a.scans needs cleanup.policy=delete max.message.bytes=1048588, and cannot"):
        prepare_topics(guest)
    with (
        Client(settings=guest).events() as events,
        pytest.raises(FewfixError, match=r"not authorized to read topic a.loc"),
    ):
        wait_until(events.poll, timeout_seconds=20)


SECRETS = {
    "kafka_password": PASSWORD,
    "device_key": "open-sesame-device-key",
    "token": "open-sesame-http-token",
    "mqtt_password": "open-sesame-mqtt",
}
BEARER = {"headers": {"Authorization": f"Bearer {SECRETS['token']}"}}
BRIDGE_OPTIONS = "--home-assistant", "--allow", "nurse-mqtt,nurse-gone,nurse-stays"


def compute_pseudonym(name):
    return "hmac-" + hmac.new(SECRETS["device_key"].encode(), name.encode(), "sha256").hexdigest()[:32]


class Deployment(ExitStack):
    """Worker, web server and bridge, with only the documented rights, debug logs, and their secrets in files."""

    def __init__(self, secured, directory):
        super().__init__()
        self.secured, self.log, self.outputs = secured, directory / "log", []
        for name, secret in SECRETS.items():
            (directory / f"fewfix_{name}").write_text(secret + "\n")
        self.settings = Settings(**secured.get_login_settings(), device_key=SECRETS["device_key"])
        self.settings_without_secrets = Settings(
            brokers=self.settings.brokers, log_level="debug", checkpoint_seconds=0.5
        )
        self.variables = {
            "FEWFIX_KAFKA_CA_FILE": str(self.settings.kafka_ca_file),
            "FEWFIX_KAFKA_USERNAME": "fewfix",
            "FEWFIX_SECRETS_DIR": str(directory),
        }
        self.mosquitto = Mosquitto(directory)

    def start_services(self):
        self.stderr = self.enter_context(self.log.open("ab"))
        environment = os.environ | self.settings_without_secrets.to_environment() | self.variables
        worker = self.enter_context(
            run_child_process([FEWFIX, "worker"], env=environment, stdout=PIPE, stderr=self.stderr)
        )
        self.enter_context(self.mosquitto.start_server())
        self.api, self.bridge = (
            self.enter_context(self.run_web_server()),
            self.enter_context(self.run_bridge(self.mosquitto)),
        )
        assert worker.stdout.readline() == b"Worker ready\n", self.log.read_text()
        self.client = self.enter_context(Client(settings=self.settings))
        for site in ("default", "annex"):
            self.api.post("/api/shots", ROOMS, site=site, **BEARER)
        return self

    def run_web_server(self):
        return run_web_server(self.settings_without_secrets, stderr=self.stderr, **self.variables, **MERAKI)

    def run_bridge(self, mosquitto):
        return run_bridge(
            self.settings_without_secrets,
            "--mqtt",
            mosquitto.url,
            *BRIDGE_OPTIONS,
            FEWFIX_MQTT_USERNAME="anna",
            **self.variables,
        )

    def run_command(self, *arguments, status=0, **variables):
        result = run_fewfix(
            *arguments,
            status=status,
            environment=self.settings_without_secrets.to_environment() | self.variables | variables,
        )
        self.outputs += [result.stdout, result.stderr]
        return result

    def read_records(self, *topics):
        with Subscription(
            Settings(brokers=self.secured.admin_address), list(topics), bytes, from_start=True
        ) as subscription:
            return list(subscription.read_to_end())

    def get_zone(self, device, site="default", api=None):
        return (
            (api or self.api)
            .send_request("GET", "/api/device", site=site, device=device, **BEARER)
            .content.get("zone", 404)
        )


@pytest.fixture(scope="module")
def deployment(secured, tmp_path_factory):
    if not MOSQUITTO:
        pytest.skip("needs Mosquitto")
    with Deployment(secured, tmp_path_factory.mktemp("deployment")) as deployment_stack:
        yield deployment_stack.start_services()


def test_with_a_device_key_no_input_path_writes_a_device_name_to_any_topic(deployment, tmp_path):
    api, client, topics = deployment.api, deployment.client, deployment.settings.topics
    recording = {"op": "record", "device": "nurse-http", "label": "hall"}
    api.post("/api/corrections", recording, **BEARER)
    api.post("/api/frames", create_stationary_frames("nurse-http", HALL), **BEARER)
    api.post("/data", {"f": "default", "d": "nurse-find3", "s": {"wifi": HALL}}, **BEARER)
    api.post("/api/shots", {"label": "lab", "device": "nurse-shot", "rssi": LAB}, **BEARER)
    too_long = {"observations": [{"clientMac": "nurse-meraki" * 20}]}
    api.post("/meraki", {"version": "3.0", "secret": MERAKI["FEWFIX_MERAKI_SECRET"], "data": too_long}, **BEARER)
    client.send(Frame(device="nurse-client", rssi=LAB))
    client.correct(Stop(device="nurse-http"))
    (scans := tmp_path / "scans.csv").write_text("device,a,b,c\nnurse-replay,-40,-80,-60\n")
    deployment.run_command("replay", scans)
    deployment.mosquitto.publish_messages(
        ("fewfix/scans", json.dumps(create_stationary_frames("nurse-mqtt", LAB))),
        ("espresense/devices/nurse-passing/a", '{"id": "nurse-passing", "rssi": -50}'),
        ("espresense/devices/nurse-broken/a", '{"id": "nurse-broken", "rssi": "nurse-broken"}'),
        qos=1,
    )
    for interface in ("http", "find3", "client", "replay", "mqtt"):
        wait_until(lambda interface=interface: deployment.get_zone(f"nurse-{interface}") != 404)
    assert [status["device"] for status in api.get("/api/devices", search="nurse-http", **BEARER)] == [
        compute_pseudonym("nurse-http")
    ]
    watch_output = deployment.run_command("watch", "--from-start", "--device", "nurse-mqtt", "--count", 1).stdout
    assert json.loads(watch_output)["device"] == compute_pseudonym("nurse-mqtt")
    listing = deployment.run_command("devices", "--seconds", 2).stdout
    observations = {row["device"]: row for row in map(json.loads, listing.splitlines())}
    assert not observations[compute_pseudonym("nurse-passing")]["tracked"]
    retained = deployment.mosquitto.mirror_topics()
    wait_until(lambda: retained.get(f"fewfix/devices/default/{compute_pseudonym('nurse-mqtt')}/zone") == "lab")
    rejects = collect_items(client.rejects(from_start=True), 2)
    assert {reject.topic for reject in rejects} == {"http:/meraki", "mqtt:espresense/devices/+/+"}
    assert not any(reject.original for reject in rejects)
    stored = [
        (r.topic(), (r.key() or b"") + (r.value() or b"")) for r in deployment.read_records(*vars(topics).values())
    ]
    assert {topic for topic, content in stored if b"nurse" in content} == set()
    topics_with_pseudonyms = {topic for topic, content in stored if b"hmac-" in content}
    assert topics_with_pseudonyms >= {topics.scans, topics.filtered, topics.zones, topics.discovery, topics.control}
    assert topics.shots not in topics_with_pseudonyms


def test_with_a_device_key_rejects_are_redacted(deployment):
    gateway = Producer(build_librdkafka_config(deployment.settings))
    with deployment.client.rejects() as rejects:
        gateway.produce(deployment.settings.topics.scans, json.dumps({"device": "nurse" * 50, "rssi": HALL}))
        gateway.flush()
        [reject] = collect_items(rejects, 1)
    assert (reject.reason, reject.original) == ("device: String should have at most 200 characters", b"")


def test_erased_device_is_removed_from_tables_api_and_mqtt_across_restarts(deployment):
    topics, erased_id, retained = (
        deployment.settings.topics,
        compute_pseudonym("nurse-gone"),
        deployment.mosquitto.mirror_topics(),
    )

    def get_table_keys():
        latest_values = {(r.topic(), r.key()): r.value() for r in deployment.read_records(*topics.changelogs)}
        return {tuple(decode_record(key)) for (_, key), value in latest_values.items() if value is not None}

    def count_sensors(mirror):
        return sum(erased_id in topic + payload for topic, payload in list(mirror.items()) if payload)

    for site, device in (("default", "nurse-gone"), ("annex", "nurse-gone"), ("default", "nurse-stays")):
        deployment.api.post("/api/frames", create_stationary_frames(device, HALL), site=site, **BEARER)
        wait_until(lambda site=site, device=device: deployment.get_zone(device, site) == "hall")
    wait_until(lambda: count_sensors(retained) == 6)
    remains = deployment.api.post("/api/forget", site="annex", device="nurse-gone", **BEARER)
    assert {key for key in get_table_keys() if erased_id in key} == {("default", erased_id)}
    assert remains["until"][topics.locations] == pytest.approx(time.time() + 169 * 3600, abs=60)
    assert topics.shots not in remains["until"]
    wait_until(lambda: count_sensors(retained) == 3 and deployment.get_zone("nurse-gone", "annex") == 404)
    assert deployment.get_zone("nurse-gone") == "hall"

    deployment.client.correct(Record(device="nurse-gone", label="hall", seconds=1))
    output = deployment.run_command("forget", "nurse-gone").stdout
    assert f"erased {erased_id} at site default." in output
    assert "indefinitely" not in output
    assert "held no state of" in deployment.run_command("forget", "nurse-stays", "--site", "typo").stdout
    assert {key[1] for key in get_table_keys()} & {erased_id, compute_pseudonym("nurse-stays")} == {
        compute_pseudonym("nurse-stays")
    }
    wait_until(lambda: count_sensors(retained) == 0 and deployment.get_zone("nurse-gone") == 404)
    assert deployment.api.get("/api/zone-events", device="nurse-gone", **BEARER) == []

    second_mosquitto = deployment.enter_context(Mosquitto(deployment.log.parent).start_server())
    stale_sensor = f"fewfix/devices/default/{erased_id}/zone", "hall"  # as left by a stopped bridge
    second_mosquitto.publish_messages(stale_sensor, qos=1, retain=True)
    with deployment.run_bridge(second_mosquitto), deployment.run_web_server() as restarted:
        assert [deployment.get_zone(name, api=restarted) for name in ("nurse-gone", "nurse-stays")] == [404, "hall"]
        retained = second_mosquitto.mirror_topics()
        wait_until(lambda: "online" in retained.values() and "hall" in retained.values())
        assert count_sensors(retained) == 0
    deployment.api.post("/api/frames", create_stationary_frames("nurse-gone", LAB, start=time.time()), **BEARER)
    wait_until(lambda: deployment.get_zone("nurse-gone") == "lab")


def test_no_secret_reaches_a_log_a_message_an_argument_or_a_repr(deployment):
    deployment.api.get("/s/open-sesame-wrong-token/api/sites", status=401)
    output = deployment.run_command("worker", status=1, FEWFIX_KAFKA_PASSWORD="open-sesame-wrong").stderr
    assert "rejected the credentials" in output.splitlines()[-1]
    logs = deployment.log.read_text() + deployment.bridge.log()
    assert "Authenticated as fewfix" in logs  # the libraries' logs are among them
    arguments = [word for child in psutil.Process().children(recursive=True) for word in child.cmdline()]
    settings = deployment.settings
    assert "sesame" not in "".join([logs, *deployment.outputs, *arguments, repr(settings), settings.model_dump_json()])
