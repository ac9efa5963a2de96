"""Finds a job's input files on this machine, by the rules of docs/running.md."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from thaw_client.errors import InputError
from thaw_client.messages import Message, api, text
from thaw_client.options import ON_SERVER, Flag, Options

_IMAGE_SUFFIXES = (".mrc", ".mrcs", ".map", ".st", ".tif", ".tiff")


def _describe(name: str, reference: str, path: Path) -> Message:
    try:
        info = path.stat()
        if stat.S_ISDIR(info.st_mode):
            raise InputError(f"{path}: it is a folder, not a file")
        if not stat.S_ISREG(info.st_mode):
            raise InputError(f"{path}: it is a pipe or a device; save it as a file first")
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    place = {
        "path": str(path.resolve()),
        "modified_ns": info.st_mtime_ns,
        "changed_ns": info.st_ctime_ns,
    }
    return api("InputFile", name=name, reference=reference, size=info.st_size, in_place=place)


def _on_server(name: str, flag: Flag) -> Message:
    file = api("InputFile", name=name, on_server={"inside": flag.inside, "beside": flag.beside})
    if match := re.fullmatch(r"job:(\d{1,18})(?:/(.*))?", name):
        file.on_server.job, file.on_server.path = int(match[1]), match[2] or ""
    elif name.startswith(("step:", "server:/")):
        file.on_server.path = name.partition(":")[2]
    else:
        raise InputError(f"{name}: name a file as in server:/data/a.star or job:12/poses.star")
    return file


def named_files(options: Options) -> Iterator[Message]:
    """Those that the options name, and their companions.

    A folder that stands for a file in it is replaced by that file, in the options too.
    """
    for flag in options.command.flags:
        names = options.given.get(flag.name, []) if flag.file else []
        for i, name in enumerate(names):
            if name.startswith(ON_SERVER):
                yield _on_server(name, flag)
                continue
            if flag.inside and Path(name).is_dir():
                name = names[i] = Path(name, flag.inside).as_posix()
            yield _describe(name, "", Path(name))
            folder = Path(name).resolve().parent
            for companion in flag.beside:
                if os.path.lexists(folder / companion):
                    yield _describe(name, companion, folder / companion)


def search_roots(options: Options) -> Iterator[str]:
    for flag in options.command.flags:
        for root in options.given.get(flag.name, []) if flag.search_root else []:
            if not root.startswith("server:") and not Path(root).is_dir():
                raise InputError(f"{flag.name} {root}: no such folder")
            yield root if root.startswith("server:") else str(Path(root).resolve())


def _folders_to_search(table: str, working_folder: Path) -> list[Path]:
    typed = working_folder / table
    starts = []
    if not table.startswith(ON_SERVER) and typed.exists():
        real = typed.resolve()
        starts = [real] if real.is_dir() else [typed.parent.resolve(), real.parent]
    folders = [folder for start in starts for folder in [start, *start.parents]]
    return list(dict.fromkeys([*folders, working_folder]))


def referenced_files(missing: Message, images_only: bool) -> Iterator[Message]:
    """Those that a table names. A server chooses the names, so only images should leave here."""
    table, root = text(missing.table), missing.origin.search_root
    folders = _folders_to_search(table, Path(missing.origin.working_folder))
    taken: dict[Path, Path] = {}
    for reference in missing.references:
        where = f"{table}: {text(reference.where)}"
        name = Path(os.path.normpath(text(reference.name)))
        parts = name.parts[1:] if name.anchor else name.parts
        tails = range(len(parts) if root and not root.startswith(ON_SERVER) else 0)
        under_root = [Path(root, *parts[i:]) for i in tails]
        places = dict.fromkeys(under_root + [folder / text(reference.name) for folder in folders])
        path = next(filter(os.path.lexists, places), None)
        if path is None and reference.dispensable:
            yield api("InputFile", name=table, reference=reference.name, absent=True)
            continue
        if path is None:
            tried = "".join(f"\n  {place}" for place in places)
            raise InputError(f"{where}: cannot find {name}. Tried:{tried}")
        if path in under_root and taken.setdefault(path, name) != name:
            raise InputError(f"{where}: both {taken[path]} and {name} would be read from {path}")
        real_name = path.resolve().name.lower().removesuffix(".gz")
        if images_only and not real_name.endswith(_IMAGE_SUFFIXES):
            raise InputError(
                f"{where}: {path.resolve()} is not uploaded, since its name ends in none of "
                f"{' '.join(_IMAGE_SUFFIXES)}, with or without .gz"
            )
        yield _describe(table, reference.name, path)
