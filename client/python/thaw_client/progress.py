"""Progress bars, for terminals and notebooks."""

import os
import sys
import warnings
from typing import Any

_COUNTED = "{desc} {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} {unit}, {remaining} left"
_PLAIN = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"


def is_watched() -> bool:
    """Whether a bar would be seen by somebody, and not end up in a log."""
    in_terminal = sys.stderr is not None and sys.stderr.isatty()
    return "ipykernel" in sys.modules or (in_terminal and os.environ.get("TERM") != "dumb")


class Bar:
    """Shows one stage at a time."""

    def __init__(self, is_shown: bool) -> None:
        self._is_shown = is_shown
        self._name = ""
        self._bar: Any = None

    def show(self, name: str, unit: str, done: float, total: float) -> None:
        if not self._is_shown or total <= 0:
            return
        done = min(done, total)
        if name != self._name:
            self.close()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That a notebook without widgets gets text.
                from tqdm.auto import tqdm
            form = _COUNTED if unit else _PLAIN
            self._name = name
            self._bar = tqdm(
                desc=name, unit=unit, initial=done, total=total, bar_format=form, leave=False
            )
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._name, self._bar = "", None
