"""Puts results into a folder and loses nothing that is there, by the rules of docs/running.md."""

import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from google.protobuf import text_format

from thaw_client.errors import InputError, ThawError
from thaw_client.messages import Message, api

_MANIFEST = ".thaw-results"
_MANIFEST_FORMAT = 1
_PREVIOUS = "previous"


def _is_result_name(name: object) -> bool:
    """A relative path that stays inside the folder and clear of what thaw keeps there."""
    part = r"[^./\\:\0][^/\\:\0]*" if os.name == "nt" else r"[^./\0][^/\0]*"
    pattern = f"(?!{_PREVIOUS}(/|$)){part}(/{part})*"
    return isinstance(name, str) and re.fullmatch(pattern, name) is not None


def _is_behind_link(folder: Path, name: str) -> bool:
    return any((folder / above).is_symlink() for above in Path(name).parents[:-1])


def _read_manifest(path: Path) -> Message:
    manifest = api("Manifest")
    try:
        text_format.Parse(path.read_text(encoding="utf-8"), manifest)
    except FileNotFoundError:
        return manifest
    except (text_format.ParseError, ValueError):
        manifest.Clear()
    names = [file.name for file in manifest.files]
    if manifest.format != _MANIFEST_FORMAT or not all(map(_is_result_name, names)):
        raise InputError(f"{path} is damaged or from a later release; choose another folder")
    return manifest


def _is_unedited(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def publish(
    result: Message, folder: Path, fetch: Callable[[Message, Path], None], inputs: set[Path]
) -> Path | None:
    """Returns the folder to which earlier files were moved, if any were.

    If the job read another's result here (`inputs` has real paths), that job's files stay unless
    they are in the way.
    """
    steps = {step.name: step.fingerprint for step in result.steps}
    arriving = {}
    for blob in result.files:
        if not _is_result_name(blob.name):
            raise ThawError(f"a result may not be named {blob.name!r}")
        if _is_behind_link(folder, blob.name):
            raise InputError(f"{folder / blob.name} is behind a link; results stay in their folder")
        fingerprint = steps.get(blob.name.partition("/")[0], result.fingerprint)
        arriving[blob.name] = {"name": blob.name, "sha256": blob.sha256, "fingerprint": fingerprint}
    earlier = _read_manifest(folder / _MANIFEST).files
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".thaw-", dir=folder) as staging:
        for i, blob in enumerate(result.files):
            fetch(blob, Path(staging, str(i)))

        manifest = api("Manifest", format=_MANIFEST_FORMAT, files=arriving.values())
        in_the_way = {name for name in arriving if os.path.lexists(folder / name)}
        continued = {f.fingerprint for f in earlier if (folder / f.name).resolve() in inputs}
        for file in earlier:
            path = folder / file.name
            if not os.path.lexists(path) or _is_behind_link(folder, file.name):
                continue
            if file.name in arriving:
                is_same_job = file.fingerprint == arriving[file.name]["fingerprint"]
                if is_same_job and _is_unedited(path, file.sha256):
                    in_the_way.discard(file.name)
            elif file.fingerprint in continued:
                manifest.files.append(file)
            else:
                in_the_way.add(file.name)

        numbered = (folder / _PREVIOUS / str(number) for number in itertools.count(1))
        previous = next(itertools.filterfalse(os.path.lexists, numbered))
        # A folder with a summary is whole, so that leaves first and arrives last.
        for name in sorted(in_the_way, key="summary.json".__ne__):
            _move(folder / name, previous / name)
        Path(staging, _MANIFEST).write_text(text_format.MessageToString(manifest), encoding="utf-8")
        _move(Path(staging, _MANIFEST), folder / _MANIFEST)
        for i, name in enumerate(arriving):
            _move(Path(staging, str(i)), folder / name)
    return previous if in_the_way else None
