"""A command's options: from keywords, a file or typed text to its message."""

import dataclasses
import glob
import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from thaw_client.errors import InputError, suggestion
from thaw_client.messages import CLASSES, Message

ON_SERVER = ("server:", "job:", "step:")


@runtime_checkable
class Results(Protocol):
    """A job or its result, which stands for the folder of that job's files."""

    def __truediv__(self, name: str) -> str: ...

    @property
    def id(self) -> int: ...


Folder: TypeAlias = str | os.PathLike[str]
# A path, a pattern such as "nodes/*.mrc", "server:/data/a.star", a job, or job / "poses.star".
File: TypeAlias = Folder | Results


@dataclasses.dataclass(frozen=True)
class Flag:
    """As FlagInfo in options.proto."""

    name: str
    fields: tuple[tuple[str, ...], ...]  # The way to each field that it sets.
    kind: str
    required: bool
    repeated: bool
    help: str = ""
    unit: str = ""
    default: object = None
    choices: Mapping[str, int] = dataclasses.field(default_factory=dict)
    min: float = -math.inf
    above: float = -math.inf
    max: float = math.inf
    file: bool = False
    beside: Sequence[str] = ()
    inside: str = ""
    search_root: bool = False
    positional: bool = False
    placeholder: str = ""

    def values(self, given: object, folder: Path) -> list[Any]:
        """Checked, and of the flag's kind. Relative paths start in `folder`."""
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        items = list(given) if is_list else [given]  # type: ignore[call-overload]
        values: list[Any]
        if self.file or self.search_root:
            if isinstance(given, set | frozenset) and len(items) > 1:
                raise InputError(f"{self.name} needs its files in order, which a set does not keep")
            values = [path for item in items for path in self._paths(item, folder)]
        else:
            values = [self._convert(item) for item in items]
        if not self.repeated and len(values) != 1:
            raise InputError(f"{self.name} takes one value, not {len(values)}")
        return values

    def _refuse(self, wanted: str, given: object) -> InputError:
        return InputError(f"{self.name} must be {wanted}, not {given!r}")

    def _paths(self, item: object, folder: Path) -> list[str]:
        if isinstance(item, Results):
            return [f"job:{item.id}"]
        if not isinstance(item, str | os.PathLike) or not (name := os.fspath(item)):
            raise self._refuse("a file's name", item)
        if name.startswith(ON_SERVER):
            return [name]
        name = os.path.expanduser(name)
        if not re.search(r"[*?[]", name) or os.path.lexists(folder / name):
            return [(folder / name).as_posix()]
        matches = [(folder / match).as_posix() for match in glob.glob(name, root_dir=folder)]
        if not matches:
            raise InputError(f"no file matches {folder / name}")
        return sorted(matches, key=_natural_order)

    def _convert(self, item: object) -> object:
        if self.kind == "bool":
            word = str(item).lower()
            if word not in ("true", "false"):
                raise self._refuse("true or false", item)
            return word == "true"
        if self.kind != "str":
            return self._number(item)
        if isinstance(item, bool) or not isinstance(item, str | numbers.Real):
            raise self._refuse("text", item)
        if self.choices and flag_name(str(item).lower()) not in self.choices:
            raise self._refuse(f"one of {', '.join(self.choices)}", item)
        return flag_name(str(item).lower()) if self.choices else str(item)

    def _number(self, item: object) -> float:
        wanted = "a whole number" if self.kind == "int" else "a finite number"
        if isinstance(item, bool) or not isinstance(item, str | numbers.Real):
            raise self._refuse(wanted, item)
        try:
            number = int(item) if self.kind == "int" else float(item)
        except (ValueError, OverflowError):
            raise self._refuse(wanted, item) from None
        if not math.isfinite(number) or (not isinstance(item, str) and number != item):
            raise self._refuse(wanted, item)
        if not (self.min <= number <= self.max and number > self.above):
            raise self._refuse(f"{self.range()} {self.unit}".strip(), item)
        return number

    def range(self) -> str:
        """Such as "at least 2 and at most 64"."""
        limits = {"at least": self.min, "above": self.above, "at most": self.max}
        return " and ".join(f"{k} {v:.15g}" for k, v in limits.items() if math.isfinite(v))


@dataclasses.dataclass(frozen=True)
class Command:
    """As CommandInfo in options.proto."""

    name: str
    help: str
    type_name: str
    flags: Sequence[Flag]
    example: str = ""
    prints: str = ""

    def takes(self, name: str) -> bool:
        return any(flag.name == name for flag in self.flags)


class Options:
    """The values that have been given to one command."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.given: dict[str, list[Any]] = {}

    def update(self, settings: Mapping[str, object], folder: Path = Path()) -> None:
        flags = {flag.name: flag for flag in self.command.flags}
        for name, value in settings.items():
            if name not in flags:
                raise InputError(f"unknown option '{name}'{suggestion(name, flags)}")
            self.given[name] = flags[name].values(value, folder)

    def message(self) -> Message:
        """Without defaults, so that a server of another release understands all that it can."""
        message = CLASSES[self.command.type_name]()
        for flag in self.command.flags:
            values = self.given.get(flag.name, [])
            if flag.required and not values:
                raise InputError(f"{flag.name} is required")
            if not values or values == [flag.default]:
                continue
            values = [flag.choices.get(value, value) for value in values]
            for *parents, field in flag.fields:
                owner = message
                for parent in parents:
                    owner = getattr(owner, parent)
                try:
                    if flag.repeated:
                        getattr(owner, field).extend(values)
                    else:
                        setattr(owner, field, values[0])
                except ValueError as error:
                    raise InputError(f"{flag.name}: {error}") from None
        return message


def flag_name(key: str) -> str:
    """From a keyword such as pixel_size or from_, or a file's key."""
    return key.replace("_", "-").strip("-")


def by_flag_name(settings: Mapping[str, object]) -> dict[str, object]:
    """Without those that are None."""
    named: dict[str, object] = {}
    for key, value in settings.items():
        if flag_name(key) in named:
            raise InputError(f"'{flag_name(key)}' is given twice")
        if value is not None:
            named[flag_name(key)] = value
    return named


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
