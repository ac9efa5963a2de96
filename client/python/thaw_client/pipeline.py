"""A pipeline file, as the steps of one job. docs/pipelines.md describes it."""

from collections.abc import Mapping
from pathlib import Path

from thaw_client.commands import COMMANDS
from thaw_client.errors import InputError, suggestion
from thaw_client.options import Options, by_flag_name, flag_name
from thaw_client.profile import read_toml

# Each value with the folder in which its relative paths start.
Settings = dict[str, tuple[object, Path]]


def _settings(values: Mapping[str, object], folder: Path) -> Settings:
    plain = {key: value for key, value in values.items() if not isinstance(value, dict)}
    return {name: (value, folder) for name, value in by_flag_name(plain).items()}


def _step(name: str, own: Settings, shared: Settings) -> Options:
    command = flag_name(str(own.pop("command", [name])[0]))
    if command not in COMMANDS:
        raise InputError(f"unknown command '{command}'{suggestion(command, COMMANDS)}")
    options = Options(COMMANDS[command])
    taken = {key: setting for key, setting in shared.items() if options.command.takes(key)}
    for key, (value, folder) in (taken | own).items():
        options.update({key: value}, folder)
    return options


def read_pipeline(path: Path, overrides: Mapping[str, object]) -> dict[str, Options]:
    """`overrides` has the file's shape: options for all steps, and a dict for a step's own."""
    file = read_toml(path)
    tables = {name: table for name, table in file.items() if isinstance(table, dict)}
    if not tables:
        raise InputError(f"{path}: it has no step; each begins with a line such as [sample]")
    for name, table in tables.items():
        for key in (key for key, value in table.items() if isinstance(value, dict)):
            raise InputError(f"{path}: step {name}: '{key}' must be a value or a list")
    own = {name: _settings(table, path.parent) for name, table in tables.items()}
    for name, value in overrides.items():
        if isinstance(value, dict):
            name = name if name in own else flag_name(name)
            if name not in own:
                raise InputError(f"{path}: there is no step '{name}'{suggestion(name, own)}")
            own[name] |= _settings(value, Path())
    shared = _settings(file, path.parent) | _settings(overrides, Path())

    steps = {}
    for name in tables:
        try:
            steps[name] = _step(name, own[name], shared)
        except InputError as error:
            raise InputError(f"{path}: step {name}: {error}") from None
    known = {flag.name for step in steps.values() for flag in step.command.flags}
    for key in shared:
        if not any(step.command.takes(key) and key not in own[n] for n, step in steps.items()):
            advice = " that does not have its own" if key in known else suggestion(key, known)
            raise InputError(f"{path}: no step takes '{key}'{advice}")
    return steps
