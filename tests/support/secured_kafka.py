"""Kafka on loopback with TLS, SASL and ACLs."""

import subprocess
from contextlib import contextmanager

from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from fewfix.streams.local_broker.server import run_local_kafka
from tests.support.mqtt import find_free_port
from tests.support.pipeline import wait_until

PASSWORD = "open-sesame-kafka"

_PROPERTIES = """\
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_SSL,MUTUAL:SSL,CLEAR:SASL_PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location={directory}/broker-both.pem
ssl.truststore.type=PEM
ssl.truststore.location={directory}/client.pem
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.clear.scram-sha-512.sasl.jaas.config={scram} required;
listener.name.login.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.login.scram-sha-256.sasl.jaas.config={scram} required;
listener.name.login.scram-sha-512.sasl.jaas.config={scram} required;
listener.name.login.plain.sasl.jaas.config={plain} required user_fewfix="{password}" user_guest="{password}";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:CN=client
"""


def create_certificate(directory, name):
    """Write NAME.pem (self-signed, valid only for 127.0.0.1), NAME.key, and both in NAME-both.pem."""
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    openssl = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*openssl.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (directory / f"{name}-both.pem").write_text(key.read_text() + certificate.read_text())
    return certificate, key


class SecuredKafka:
    """`admin_address` is a plaintext listener with superuser rights, for setup and inspection."""

    def __init__(self, directory, admin_address, ports):
        self.directory, self.admin_address = directory, admin_address
        self.admin = AdminClient({"bootstrap.servers": admin_address, "log_level": 0})
        self.addresses = {name.lower(): f"127.0.0.1:{port}" for name, port in ports.items()}
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion("fewfix", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode())
            self.admin.alter_user_scram_credentials([user])["fewfix"].result()

    def get_login_settings(self, **changes):
        """Return keyword arguments for `Settings` that log in over SASL_SSL, with `changes` applied."""
        trust = {"brokers": self.addresses["login"], "kafka_ca_file": self.directory / "broker.pem"}
        return trust | {"kafka_username": "fewfix", "kafka_password": PASSWORD} | changes

    def grant_access(self, user, resource_type, prefix, *operations):
        rules = [
            AclBinding(resource_type, prefix, "PREFIXED", f"User:{user}", "*", operation, "ALLOW")
            for operation in operations
        ]
        for creation in self.admin.create_acls(rules).values():
            creation.result()


@contextmanager
def run_secured_kafka(directory):
    for name in ("broker", "client"):
        create_certificate(directory, name)
    ports = {name: find_free_port() for name in ("LOGIN", "MUTUAL", "CLEAR")}
    scram, plain = (f"org.apache.kafka.common.security.{m.lower()}.{m}LoginModule" for m in ("Scram", "Plain"))
    properties = _PROPERTIES.format(directory=directory, scram=scram, plain=plain, password=PASSWORD)
    with run_local_kafka(directory / "data", listeners=ports, properties=properties) as address:
        yield SecuredKafka(directory, address, ports)


def get_topic_config(admin, topic):
    [future] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {key: entry.value for key, entry in future.result().items()}


def alter_topic_config(admin, topic, changes):
    """A value of None goes back to the broker's default."""
    entries = [
        ConfigEntry(key, value, incremental_operation=AlterConfigOpType["SET" if value else "DELETE"])
        for key, value in changes.items()
    ]
    previous_config = get_topic_config(admin, topic)
    [change] = admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=entries)]).values()
    change.result()
    wait_until(lambda: get_topic_config(admin, topic) != previous_config)
