"""A broker with TLS, mutual TLS, SASL, OAuth and the authorizer on, and the certificates and users that it knows."""

import asyncio
import base64
import hashlib
import subprocess

from aiokafka.protocol.admin import CreateAclsRequest

from femtowatch.streams.kafka import client
from femtowatch.streams.settings import KafkaSettings
from tests.support.broker import HOST, Broker
from tests.support.tokens import AUDIENCE, Issuer

PASSWORD = "correct hörse=battery,staple"
KEY_PASSWORD = "key-passphrase"
SUPER_USER = "root"
USERS = (SUPER_USER, "worker", "feed", "guest")
CLIENT_NAME = "CN=client"

# The protocol's numbers.
RESOURCES = {"topic": 2, "group": 3}
PATTERNS = {"literal": 3, "prefixed": 4}
OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Delete": 6, "Describe": 8, "DescribeConfigs": 10}
ALLOW = 3


def make_certificate(folder, name, *options):
    """Writes `<name>.pem` and `<name>.key`."""
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *new_key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def make_certificates(folder):
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for authority in ("ca", "stranger"):
        make_certificate(folder, authority, "-nodes", "-addext", "keyUsage=keyCertSign,digitalSignature")
    make_certificate(folder, "broker", "-nodes", *signed, "-addext", f"subjectAltName=IP:{HOST}")
    make_certificate(folder, "client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    (folder / "keystore.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())


class SecuredBroker(Broker):
    """SSL wants a client certificate, and SASL_SSL does not. The plaintext port is for setting it up."""

    def __init__(self, folder):
        make_certificates(folder)
        self.issuer = Issuer(folder)
        self.jvm_options = [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.issuer.keys_url}"]
        oauth = "listener.name.sasl_ssl.oauthbearer"
        module = "org.apache.kafka.common.security.oauthbearer"
        escaped = PASSWORD.replace("ö", r"\u00f6")  # a properties file is Latin-1
        logins = " ".join(f'user_{user}="{escaped}"' for user in USERS)
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
            "listener.name.sasl_ssl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            f"{oauth}.sasl.jaas.config": f"{module}.OAuthBearerLoginModule required;",
            f"{oauth}.sasl.server.callback.handler.class": f"{module}.OAuthBearerValidatorCallbackHandler",
            f"{oauth}.connections.max.reauth.ms": 3_600_000,  # so that a connection ends with its token
            # Without this, Kafka 4.1.1 checks neither the signature nor the audience.
            "sasl.oauthbearer.jwt.validator.class": f"{module}.BrokerJwtValidator",
            "sasl.oauthbearer.jwks.endpoint.url": self.issuer.keys_url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{SUPER_USER};User:{CLIENT_NAME}",
        }
        for listener in ("sasl_plaintext", "sasl_ssl"):
            for mechanism, module in [
                ("plain", f"plain.PlainLoginModule required {logins}"),
                ("scram-sha-256", "scram.ScramLoginModule required"),
                ("scram-sha-512", "scram.ScramLoginModule required"),
            ]:
                name = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
                properties[name] = f"org.apache.kafka.common.security.{module};"
        scram_users = [
            f'--add-scram=SCRAM-SHA-{bits}=[name={user},salt="{_base64(b"salt")}",iterations=4096,'
            f'saltedpassword="{_base64(hashlib.pbkdf2_hmac(f"sha{bits}", PASSWORD.encode(), b"salt", 4096))}"]'
            for bits in (256, 512)
            for user in USERS
        ]
        super().__init__(folder, None, ("SSL", "SASL_PLAINTEXT", "SASL_SSL"), properties, scram_users)

    def allow(self, user, resource, name, pattern, operation):
        request = CreateAclsRequest(
            RESOURCES[resource], name, PATTERNS[pattern], f"User:{user}", "*", OPERATIONS[operation], ALLOW
        )
        assert asyncio.run(self._send(request)).creation_responses[0][0] == 0

    async def _send(self, request):
        async with client.admin(KafkaSettings(self.address)) as admin:
            return await admin._send_request(request)


def _base64(data):
    return base64.b64encode(data).decode()
