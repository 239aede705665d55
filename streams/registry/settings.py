"""Settings of the Schema Registry. No secret is a setting, so none can be a flag."""

from typing import Annotated

from msgspec import Meta, Struct

PASSWORD_VARIABLE = "FEMTOWATCH_SCHEMA_REGISTRY_PASSWORD"
TOKEN_VARIABLE = "FEMTOWATCH_SCHEMA_REGISTRY_TOKEN"

_Id = Annotated[str, Meta(pattern=r"\A[ -~]+\Z")]


class RegistrySettings(Struct, frozen=True):
    schema_registry_url: Annotated[
        str | None, Meta(description="Read Avro and Protobuf reports, with schemas from this registry.")
    ] = None
    schema_registry_username: Annotated[str | None, Meta(description="User, or API key, for its login.")] = None
    schema_registry_password_file: Annotated[
        str | None, Meta(description=f"File that holds the password; or put it in {PASSWORD_VARIABLE}.")
    ] = None
    schema_registry_token_file: Annotated[
        str | None, Meta(description=f"File that holds a bearer token instead; or put it in {TOKEN_VARIABLE}.")
    ] = None
    schema_registry_logical_cluster: Annotated[
        _Id | None, Meta(description="Confluent Cloud, with a token: the registry's cluster, like lsrc-123abc.")
    ] = None
    schema_registry_identity_pool_id: Annotated[
        _Id | None, Meta(description="Confluent Cloud, with a token: the identity pool, like pool-abcd.")
    ] = None
    schema_registry_tls_ca_file: Annotated[
        str | None, Meta(description="PEM file of the authorities to trust, in place of the system's.")
    ] = None
    schema_registry_tls_cert_file: Annotated[
        str | None, Meta(description="PEM file of our certificate, for mutual TLS.")
    ] = None
    schema_registry_tls_key_file: Annotated[str | None, Meta(description="PEM file of its key.")] = None
