"""Writes the package's messages and its method for each command, from the .proto files.

usage: generate.py PACKAGE_FOLDER [PROTOC]
"""

import keyword
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, json_format, message_factory

ROOT = Path(__file__).resolve().parents[2]
Field = descriptor_pb2.FieldDescriptorProto
KINDS = {Field.TYPE_BOOL: "bool", Field.TYPE_DOUBLE: "float", Field.TYPE_STRING: "str"}
# Their annotations are written out here, so the package needs neither.
ANNOTATION_FILES = ("proto/options.proto", "google/protobuf/descriptor.proto")

HEAD = '''"""A method for each command. Generated from the .proto files by generate.py."""

import abc
from collections.abc import Iterable, Mapping
from typing import Literal

from thaw_client.job import Job
from thaw_client.options import Command, File, Flag, Folder


class Commands(abc.ABC):
    @abc.abstractmethod
    def _submit(self, command: str, keywords: Mapping[str, object]) -> Job: ...
'''
JOB_KEYWORDS = ['label: str = ""', "priority: int = 0", "dry_run: bool = False"]


class Protos:
    def __init__(self, files: Any) -> None:
        self._classes = message_factory.GetMessages(files)
        self._types: dict[str, Any] = {}
        for file in files:
            self._index(f".{file.package}", file.message_type, file.enum_type)

    def _index(self, scope: str, messages: Any, enums: Any) -> None:
        self._types |= {f"{scope}.{each.name}": each for each in [*messages, *enums]}
        for message in messages:
            self._index(f"{scope}.{message.name}", message.nested_type, message.enum_type)

    def _annotation(self, options: Any, name: str) -> dict[str, Any]:
        known = self._classes[options.DESCRIPTOR.full_name].FromString(options.SerializeToString())
        listed = json_format.MessageToDict(known, preserving_proto_field_name=True)
        return dict(listed.get(f"[thaw.{name}]", {}))

    def commands(self) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        """The arguments of each Command and of its Flags, of which namesakes are one."""
        for field in self._types[".thaw.Commands"].field:
            message = self._types[field.type_name]
            flags: dict[str, dict[str, Any]] = {}
            for flag in self._flags(message, (), may_require=True):
                first = flags.setdefault(flag["name"], flag | {"fields": ()})
                first["fields"] += flag["fields"]
                if first.get("default") != flag.get("default"):
                    first["default"] = None
            info = self._annotation(message.options, "command")
            yield info | {"type_name": field.type_name[1:]}, list(flags.values())

    def _flags(
        self, message: Any, path: tuple[str, ...], may_require: bool
    ) -> Iterator[dict[str, Any]]:
        for field in message.field:
            flag = self._annotation(field.options, "flag")
            if field.type == Field.TYPE_MESSAGE:
                within = may_require and flag.get("required", True)
                yield from self._flags(self._types[field.type_name], (*path, field.name), within)
                continue
            flag.setdefault("name", dashed(field.name))
            flag["fields"] = ((*path, field.name),)
            flag["kind"] = KINDS.get(field.type, "int")
            flag["required"] = may_require and flag.get("required", False)
            flag["repeated"] = field.label == Field.LABEL_REPEATED
            if field.type == Field.TYPE_ENUM:
                values = self._types[field.type_name].value
                flag |= {"kind": "str", "choices": {dashed(v.name): v.number for v in values}}
            if field.HasField("default_value"):
                text = dashed(field.default_value) if "choices" in flag else field.default_value
                parse: Any = {"bool": "true".__eq__, "float": float, "int": int, "str": str}
                flag["default"] = parse[flag["kind"]](text)
            yield flag


def dashed(name: str) -> str:
    return name.lower().replace("_", "-")


def identifier(name: str) -> str:
    return name.replace("-", "_") + ("_" if keyword.iskeyword(name) else "")


def parameter(flag: dict[str, Any]) -> str:
    kind = "File" if flag.get("file") else "Folder" if flag.get("search_root") else flag["kind"]
    if "choices" in flag:
        kind = f"Literal{list(flag['choices'])}"
    if flag["repeated"]:
        kind = f"{kind} | Iterable[{kind}]"
    if flag["required"]:
        return f"{identifier(flag['name'])}: {kind}"
    default = flag.get("default")
    return f"{identifier(flag['name'])}: {kind}{' | None' * (default is None)} = {default!r}"


def method(command: dict[str, Any], flags: list[dict[str, Any]]) -> str:
    leading = [flag for flag in flags if flag.get("positional") and flag["required"]]
    others = [flag for flag in flags if flag not in leading]
    parameters = ["self", *map(parameter, leading), "*", *map(parameter, others), *JOB_KEYWORDS]
    lines = [f"{command['help']}.", "", "Args:"]
    for flag in flags:
        unit = f" ({flag['unit']})" if "unit" in flag else ""
        text = f"{identifier(flag['name'])}: {flag.get('help', '')}{unit}."
        lines += textwrap.wrap(text, 88, initial_indent=" " * 4, subsequent_indent=" " * 8)
    docstring = "\n".join(lines).replace("\\", "\\\\").replace('"', '\\"')
    body = f'"""{docstring}\n"""\nreturn self._submit({command["name"]!r}, locals())\n'
    signature = "".join(f"    {each},\n" for each in parameters)
    text = f"\ndef {identifier(command['name'])}(\n{signature}) -> Job:\n"
    return textwrap.indent(text + textwrap.indent(body, " " * 4), " " * 4)


def module(protos: Protos) -> str:
    methods, table = HEAD, "\n\nCOMMANDS = {\n"
    for command, flags in protos.commands():
        methods += method(command, flags)
        calls = [", ".join(f"{key}={value!r}" for key, value in each.items()) for each in flags]
        table += f"    {command['name']!r}: Command(\n"
        table += "".join(f"        {key}={value!r},\n" for key, value in command.items())
        table += "        flags=[\n" + "".join(f"            Flag({call}),\n" for call in calls)
        table += "        ],\n    ),\n"
    return methods + table + "}\n"


def strip_annotations(messages: Any) -> None:
    for message in messages:
        if not message.options.map_entry:
            message.ClearField("options")
        for field in message.field:
            field.ClearField("options")
        strip_annotations(message.nested_type)


def main() -> None:
    package = Path(sys.argv[1]).resolve()
    messages = package / "messages.pb"
    protoc = sys.argv[2:] or [sys.executable, "-m", "grpc_tools.protoc"]
    arguments = ["-I.", "--include_imports", f"--descriptor_set_out={messages}"]
    sources = ["proto/commands.proto", "proto/service.proto"]
    subprocess.run([*protoc, *arguments, *sources], cwd=ROOT, check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString(messages.read_bytes()).file
    (package / "commands.py").write_text(module(Protos(files)), encoding="utf-8")

    kept = descriptor_pb2.FileDescriptorSet(
        file=[file for file in files if file.name not in ANNOTATION_FILES]
    )
    for file in kept.file:
        file.dependency[:] = [name for name in file.dependency if name not in ANNOTATION_FILES]
        strip_annotations(file.message_type)
    messages.write_bytes(kept.SerializeToString())


if __name__ == "__main__":
    main()
