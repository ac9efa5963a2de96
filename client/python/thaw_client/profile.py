"""How to reach a server, from the file that its administrator hands out."""

import dataclasses
import re
import tomllib
from pathlib import Path
from typing import Any

from thaw_client.errors import InputError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(
            f"{path}: {error}\nThe file must be TOML in UTF-8, with lines such as: key = 'text'"
        ) from None


@dataclasses.dataclass(frozen=True)
class Profile:
    address: str = ""
    token: str = dataclasses.field(default="", repr=False)
    certificate: str = ""
    server_name: str = ""
    # Folders of this machine that the server sees too, each with its path there.
    mounts: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Profile":
        settings = read_toml(path)
        defaults = dataclasses.asdict(cls())
        for key, value in settings.items():
            if key not in defaults:
                raise InputError(f"{path}: a profile has no setting '{key}'")
            if not isinstance(value, type(defaults[key])):
                form = "a table" if key == "mounts" else "in quotes"
                raise InputError(f"{path}: '{key}' must be {form}")
        profile = cls(**settings)
        if not re.fullmatch(r"unix:.+|([\w.-]+|\[[\da-fA-F:.]+\]):\d+", profile.address):
            raise InputError(f"{path}: a profile needs an 'address', as HOST:PORT or unix:PATH")
        if not re.fullmatch("[A-Za-z0-9]+", profile.token):
            raise InputError(f"{path}: a profile needs a 'token' of letters and digits")
        for here, there in profile.mounts.items():
            if not (Path(here).is_absolute() and str(there).startswith("/")):
                raise InputError(f"{path}: [mounts] takes full paths, as in '/mnt/lab' = '/data'")
        return profile
