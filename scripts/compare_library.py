"""Compares the library with the released one through cargo-semver-checks.

    compare_library.py RELEASED.json FOLDER    (FOLDER has rustdoc's JSON of tenure and its inner crates)

cargo-semver-checks reads one crate at a time, so it takes a type that is re-exported from another crate for a type
that is missing. This script therefore makes one comparison for each crate. Each has only the names that `tenure` takes
from that crate, on both sides. A released name that is found nowhere is compared with `tenure` itself, and is reported.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Crate = dict[str, Any]


def load(path: Path) -> Crate:
    crate: Crate = json.loads(path.read_text())
    return crate


def root_of(crate: Crate) -> Any:
    return crate["index"][str(crate["root"])]


def exports(crate: Crate) -> list[tuple[str, Any]]:
    """The items of the crate's root, each with the name that it has there."""
    found = []
    for number in root_of(crate)["inner"]["module"]["items"]:
        item = crate["index"][str(number)]
        if "use" in item["inner"]:
            found.append((item["inner"]["use"]["name"], item))
        else:
            found.append((item["name"], item))
    return found


def foreign_path(crate: Crate, item: Any) -> list[str] | None:
    """Where the target of a re-export is defined, if that is in another crate."""
    use = item["inner"].get("use")
    if use is None or use["is_glob"] or item["visibility"] != "public":
        return None
    target = crate["paths"].get(str(use["id"]))
    if target is None or target["crate_id"] == 0:
        return None
    return list(target["path"])


def keep_only(crate: Crate, names: set[str]) -> None:
    kept = [item["id"] for name, item in exports(crate) if name in names]
    root_of(crate)["inner"]["module"]["items"] = kept


def present_as_tenure(crate: Crate, re_exports: list[tuple[Any, list[str]]]) -> None:
    """Renames an inner crate to `tenure`, and leaves nothing in its root but these re-exports."""
    numbers = {}
    for number, summary in crate["paths"].items():
        if summary["crate_id"] == 0:
            numbers[tuple(summary["path"])] = int(number)
    next_number = max(int(number) for number in [*crate["index"], *crate["paths"]]) + 1
    root = root_of(crate)
    root["name"] = "tenure"
    root["inner"]["module"]["items"] = []
    for item, path in re_exports:
        use = {**item["inner"]["use"], "id": numbers[tuple(path)]}
        crate["index"][str(next_number)] = {**item, "id": next_number, "inner": {"use": use}}
        root["inner"]["module"]["items"].append(next_number)
        next_number += 1


def is_compatible(released: Crate, current: Crate) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "released.json"), Path(folder, "current.json")
        before.write_text(json.dumps(released))
        after.write_text(json.dumps(current))
        # Tenure allows no break, whatever the version numbers say.
        command = ["cargo-semver-checks", "semver-checks", "--release-type", "minor"]
        command += ["--baseline-rustdoc", str(before), "--current-rustdoc", str(after)]
        return subprocess.run(command, check=False).returncode == 0


def main() -> None:
    released_file, folder = Path(sys.argv[1]), Path(sys.argv[2])
    outer = load(folder / "tenure.json")
    by_crate: dict[str, list[tuple[Any, list[str]]]] = {}
    for _, item in exports(outer):
        path = foreign_path(outer, item)
        if path is not None:
            by_crate.setdefault(path[0], []).append((item, path))

    results = []
    remaining = {name for name, _ in exports(load(released_file))}
    for crate_name, re_exports in by_crate.items():
        names = {item["inner"]["use"]["name"] for item, _ in re_exports}
        print(f"From {crate_name}: {', '.join(sorted(names))}", flush=True)
        released, inner = load(released_file), load(folder / f"{crate_name}.json")
        keep_only(released, names)
        present_as_tenure(inner, re_exports)
        results.append(is_compatible(released, inner))
        remaining -= names

    print("From tenure: all the rest", flush=True)
    released = load(released_file)
    keep_only(released, remaining)
    results.append(is_compatible(released, outer))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
