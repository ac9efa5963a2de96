"""thaw-client: thaw's commands for jobs, on any machine that has Python."""

import argparse
import contextlib
import sys
import warnings
from pathlib import Path
from typing import Any, NoReturn

from thaw_client.client import Client
from thaw_client.commands import COMMANDS
from thaw_client.errors import InputError, ThawError, ThawWarning, UnavailableError, suggestion
from thaw_client.job import Job
from thaw_client.options import Flag
from thaw_client.result import Result

_CONTROLS = {
    "watch": "Follow a job to its end, and with --out fetch its results",
    "fetch": "Download a job's results",
    "logs": "Print what has happened in a job",
    "cancel": "Stop a job",
    "retry": "Resume a job that failed or was cancelled",
    "delete": "Remove a job that has ended from the server",
}


def _add_flag(parser: argparse.ArgumentParser, flag: Flag) -> None:
    notes = ["required" * flag.required, flag.unit, flag.range(), " | ".join(flag.choices)]
    notes.append("" if flag.default is None else f"default {flag.default}")
    note = "; ".join(filter(None, notes))
    settings: dict[str, Any] = {"help": (flag.help + f" [{note}]" * bool(note)).replace("%", "%%")}
    if flag.kind == "bool":
        settings["action"] = argparse.BooleanOptionalAction if flag.default else "store_true"
    else:
        settings["metavar"] = flag.placeholder or ("FILE" if flag.file else "VALUE")
    if flag.repeated:
        settings |= {"nargs": "+", "action": "extend"}
    if flag.positional:
        parser.add_argument(flag.name, **settings)
    else:
        parser.add_argument(f"--{flag.name}", dest=flag.name, default=None, **settings)


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="thaw-client", description=__doc__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers = {}

    def add(name: str, text: str, example: str, is_job: bool) -> argparse.ArgumentParser:
        epilog = f"Example: thaw-client {example}"
        own = parsers[name] = commands.add_parser(
            name, help=text, description=text, epilog=epilog, allow_abbrev=False
        )
        group = own.add_argument_group("options of every job") if is_job else own
        group.add_argument("--profile", metavar="FILE", required=not is_job, help="The server's")
        if is_job or name in ("watch", "fetch"):
            group.add_argument("--out", metavar="DIR", required=name == "fetch", help="For results")
        if is_job:
            group.add_argument("--detach", action="store_true", help="Print the job's id and go")
            group.add_argument("--dry-run", action="store_true", help="Estimate time and memory")
            group.add_argument("--label", default="", help="A name for the job in lists")
            group.add_argument("--priority", type=int, default=0, help="Rank among your own jobs")
            group.add_argument("--threads", type=int, help="Without a profile")
            group.add_argument("--device", help="Without a profile: cpu, gpu, or GPUs such as 0,2")
        return own

    for command in COMMANDS.values():
        own = add(command.name, command.help, command.example.removeprefix("thaw "), is_job=True)
        for flag in command.flags:
            _add_flag(own, flag)
    example = "pipeline steps.toml --set particles=run_data.star --out run"
    own = add("pipeline", "Run several commands from a file as one job", example, is_job=True)
    own.add_argument("file", metavar="FILE")
    own.add_argument("--set", nargs="+", action="extend", default=[], metavar="[STEP.]OPTION=VALUE")
    add("jobs", "List your jobs, newest first", "jobs --profile ada.toml", is_job=False)
    for name, text in _CONTROLS.items():
        example = f"{name} 12{' --out run' * (name == 'fetch')} --profile ada.toml"
        add(name, text, example, is_job=False).add_argument("job", type=int, metavar="JOB")
    return parser, parsers


def parse(words: list[str]) -> argparse.Namespace:
    parser, parsers = _parsers()
    if words and not words[0].startswith("-") and words[0] not in parsers:
        raise InputError(f"unknown command '{words[0]}'{suggestion(words[0], parsers)}")
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        flags = [f"--{name.replace('_', '-')}" for name in vars(arguments)]
        raise InputError(f"unknown argument '{unknown[0]}'{suggestion(unknown[0], flags)}")
    return arguments


def _overrides(settings: list[str]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        step, dot, name = key.rpartition(".")
        if not equals or isinstance(overrides.get(step or name), list if dot else dict):
            raise InputError(f"--set {setting}: write OPTION=VALUE or STEP.OPTION=VALUE")
        (overrides.setdefault(step, {}) if dot else overrides).setdefault(name, []).append(value)
    return overrides


def _save(result: Result, out: str) -> None:
    if previous := result.save(out):
        print(f"Moved the earlier files to {previous}", file=sys.stderr)
    print(f"Results are in {out}")


def _conclude(job: Job, out: str | None) -> None:
    try:
        result = job.wait()
    except ThawError as error:
        if out and not isinstance(error, UnavailableError):
            with contextlib.suppress(ThawError):  # Unless a pipeline has finished some steps.
                _save(job.result(), out)
        raise
    print(*result.findings, sep="\n", end="\n" * bool(result.findings))
    if out:
        _save(result, out)


def _run_job(arguments: argparse.Namespace) -> None:
    prints = arguments.command in COMMANDS and COMMANDS[arguments.command].prints
    if arguments.detach and (arguments.out or not arguments.profile):
        raise InputError("--detach needs --profile; give --out later, to watch or fetch")
    if not (arguments.out or arguments.detach or arguments.dry_run or prints):
        raise InputError("--out is required")
    out = None if arguments.dry_run else arguments.out
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)  # Rather than fail after the work.
    state = Path(out, ".thaw") if out and not arguments.profile else None
    with Client(
        arguments.profile, state=state, threads=arguments.threads, device=arguments.device
    ) as client:
        keywords = {key: getattr(arguments, key) for key in ("label", "priority", "dry_run")}
        if arguments.command == "pipeline":
            job = client.pipeline(arguments.file, **_overrides(arguments.set) | keywords)
        else:
            flags = COMMANDS[arguments.command].flags
            keywords |= {flag.name: getattr(arguments, flag.name) for flag in flags}
            job = client._submit(arguments.command, keywords)
        if arguments.detach:
            return print(job.id)
        if arguments.profile and not prints:
            print(f"Submitted as job {job.id}", file=sys.stderr)
        try:
            if prints and not arguments.dry_run:
                sys.stdout.buffer.write(job.wait().read(prints))
            else:
                _conclude(job, out)
        except KeyboardInterrupt:
            job.cancel()
            raise


def _control(arguments: argparse.Namespace) -> None:
    with Client(arguments.profile) as client:
        if arguments.command == "jobs":
            for status in client.jobs():
                print(f"{status.id:>6}  {status.command:<14}{status.state:<13}{status.label}")
            return
        job = client.job(arguments.job)
        if arguments.command == "watch":
            _conclude(job, arguments.out)
        elif arguments.command == "fetch":
            _save(job.result(), arguments.out)
        elif arguments.command == "logs":
            print(*job.log(), sep="\n")
        else:
            getattr(job, arguments.command)()


def main() -> NoReturn:
    warnings.simplefilter("always", ThawWarning)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        arguments = parse(sys.argv[1:])
        (_control if arguments.command in ("jobs", *_CONTROLS) else _run_job)(arguments)
    except (ThawError, OSError) as error:
        print(f"thaw-client: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        print("thaw-client: interrupted. Repeat the command to resume.", file=sys.stderr)
        sys.exit(130)
    sys.exit(0)
