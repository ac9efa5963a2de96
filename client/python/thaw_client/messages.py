"""The messages of the .proto files. Built from descriptors, they suit any protobuf release."""

from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, message_factory

Message: TypeAlias = Any

_DESCRIPTORS = resources.files("thaw_client").joinpath("messages.pb").read_bytes()
CLASSES: dict[str, Any] = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS).file
)


def api(type_name: str, /, **fields: object) -> Message:
    """A message of service.proto."""
    return CLASSES[f"thaw.api.{type_name}"](**fields)


def text(value: str | bytes) -> str:
    """A string field's value, which comes as bytes if it is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
