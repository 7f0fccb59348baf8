"""Finds the `tenure` to run."""

from __future__ import annotations

import csv
import os
import shutil
import sys
from pathlib import Path

from ._errors import ExecutableNotFoundError, UnsupportedError


def installed_by_wheel() -> str | None:
    """The installer lists where it has put each file, which covers `--user` and a venv that is not on PATH."""
    packages = Path(__file__).parent.parent
    for listing in packages.glob("tenure-*.dist-info/RECORD"):
        for path, *_ in csv.reader(listing.read_text(encoding="utf-8").splitlines()):
            if not path.endswith("bin/tenure"):
                continue
            # `pip install --target` moves `bin` beside the package after it has written the list.
            for candidate in (packages / "bin/tenure", packages / path):
                if candidate.is_file():
                    return os.path.realpath(candidate)
    return None


def find_executable(given: str | os.PathLike[str] | None = None) -> str:
    """Returns an absolute path, so that a call's own folder or PATH can't change which one runs."""
    if sys.platform == "win32":
        raise UnsupportedError("Tenure's sessions are not supported on Windows; run `tenure run` as a subprocess")
    name = os.fspath(given or os.environ.get("TENURE_EXECUTABLE") or installed_by_wheel() or "tenure")
    path = shutil.which(name)
    if path is None:
        raise ExecutableNotFoundError(
            f"there is no executable {name!r}; run `pip install tenure`, or set TENURE_EXECUTABLE to its path"
        )
    return os.path.abspath(path)
