"""The keyword arguments, and the flags that they stand for."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, Optional, TypedDict, Union

from ._errors import UsageError

Path = Union[str, "os.PathLike[str]"]
Command = Union[str, Sequence[Path]]
Duration = Union[float, str, timedelta]
Variables = Mapping[str, Optional[str]]


class CommonOptions(TypedDict, total=False):
    cwd: Path | None
    env: Variables | None
    labels: Mapping[str, str] | None
    grace: Duration | None
    memory: int | str | None
    pids: int | str | None
    cpus: float | str | None
    slice: str | None
    best_effort: bool | None
    fence: bool | None
    image: str | None
    pull: bool | None
    mounts: Sequence[str] | None
    publish: Sequence[str] | None
    network: str | None
    user: str | None
    workdir: str | None
    backend: str | None
    context: str | None
    namespace: str | None
    pod_template: Path | None
    start_timeout: Duration | None
    init_image: str | None
    private_ports: bool | None
    share_ports: Sequence[int] | None
    flags: Sequence[str] | None


class SessionOptions(CommonOptions, total=False):
    timeout: Duration | None
    max_output: int | None
    background: Literal["kill", "keep"] | None


class TaskOptions(SessionOptions, total=False):
    name: str | None
    input: str | bytes | None


class ServiceOptions(CommonOptions, total=False):
    port: int | None
    strict_port: bool | None
    url: str | None
    ready: str | None
    ready_timeout: Duration | None
    ttl: Duration | None
    health: str | None
    restart: Literal["never", "on-failure", "always"] | None
    sources: Sequence[str] | None
    reloads: bool | None
    watch: bool | None


class BoundOptions(TypedDict, total=False):
    name: str | None
    fresh: bool | None


Options = dict[str, Any]
DURATIONS = ("timeout", "grace", "ready_timeout", "ttl", "start_timeout")
TEXTS = ("name", "slice", "image", "network", "user", "workdir", "url", "ready", "health", "restart")
POD_TEXTS = ("backend", "context", "namespace", "pod_template", "init_image")
VALUES = (*TEXTS, *POD_TEXTS, "cwd", "memory", "pids", "cpus", "port")
SWITCHES = ("pull", "strict_port", "reloads", "watch", "fresh")
# A config file may have turned these on, so False is passed on too.
SETTINGS = ("best_effort", "fence", "private_ports")
LISTS = {"mounts": "--mount", "publish": "--publish", "share_ports": "--share-port", "sources": "--sources"}
NUMBER = r"[0-9]+(?:\.[0-9]+)?"
UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def check(name: str, value: object) -> None:
    """Looks only at what Tenure won't see, or would see in another form."""
    if name in (*LISTS, "flags") and (isinstance(value, (str, bytes)) or not isinstance(value, Iterable)):
        raise UsageError(f"`{name}` must be a list, not {value!r}")
    if name in ("env", "labels") and not isinstance(value, Mapping):
        raise UsageError(f"`{name}` must be a dict, not {type(value).__name__}")
    if name in (*SWITCHES, *SETTINGS) and not isinstance(value, bool):
        raise UsageError(f"`{name}` must be True or False, not {value!r}")
    if name == "cwd" and not isinstance(value, (str, os.PathLike)):
        raise UsageError(f"`cwd` must be a path, not {value!r}")
    if name == "input" and not isinstance(value, (str, bytes)):
        raise UsageError(f"`input` must be text or bytes, not {type(value).__name__}")
    if name == "background" and value not in ("kill", "keep"):
        raise UsageError(f'`background` must be "kill" or "keep", not {value!r}')
    if name == "max_output" and (not isinstance(value, int) or value < 0):
        raise UsageError(f"`max_output` must be a number of bytes, not {value!r}")


def check_listener(listener: object) -> None:
    if listener is not None and not callable(listener):
        raise UsageError(f"`on_output` must be a function, not {type(listener).__name__}")


def merge(defaults: Options, given: Mapping[str, Any], kind: type) -> Options:
    """The options of one call: those of the session that this kind of call has, and then its own."""
    known = kind.__annotations__
    options = {name: value for name, value in defaults.items() if name in known}
    for name, value in given.items():
        if name not in known:
            raise UsageError(f"there is no option `{name}` here; there are {', '.join(known)}")
        if value is None:
            continue
        check(name, value)
        if name in ("env", "labels"):
            value = {**options.get(name, {}), **value}
        elif name == "flags":
            value = [*options.get(name, []), *value]
        elif name == "cwd":
            value = os.path.join(options.get(name, ""), value)
        options[name] = value
    return options


def absolute(folder: str = "") -> str:
    """For a folder that is used again later, when this process may be in another."""
    if os.path.isabs(folder):
        return folder
    try:
        return os.path.join(os.getcwd(), folder)
    except FileNotFoundError:
        raise UsageError("the current folder has been removed; give an absolute `cwd`") from None


def duration(value: Duration) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, float):
        return str(value)
    # To Tenure 0 is no limit, so a very short time must not be rounded to that.
    return f"{max(value, 0.001) if value > 0 else value:.3f}"


def seconds(value: Duration) -> float:
    """For a time that the library itself waits."""
    if isinstance(value, (int, float)) and not math.isnan(value):
        return value
    text = duration(value)
    if re.fullmatch(NUMBER, text):
        return float(text)
    part = f"({NUMBER})({'|'.join(UNITS)})"
    if not re.fullmatch(f"({part})+", text):
        raise UsageError(f"{value!r} is not a duration, such as 0.5, '30s' or '1h30m'")
    return sum(float(number) * UNITS[unit] for number, unit in re.findall(part, text))


def flags_of(options: Options, is_exec: bool = False) -> list[str]:
    """Each value is joined to its flag, so that one with a leading dash is not taken for a flag."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name in DURATIONS:
            flags.append(f"{flag}={duration(value)}")
        elif name in VALUES:
            flags.append(f"{flag}={value}")
        elif name in SWITCHES and value:
            flags.append(flag)
        elif name in SETTINGS:
            flags.append(f"{flag}={str(value).lower()}")
        elif name in LISTS:
            flags += [f"{LISTS[name]}={item}" for item in value]
        elif name == "labels":
            flags += [f"--label={key}={text}" for key, text in value.items()]
    if "image" in options or is_exec:
        # A container gets only the variables that are named. Their values stay out of the arguments.
        for name, value in options.get("env", {}).items():
            if value is not None:
                flags.append(f"--env={name}")
    return [*flags, *options.get("flags", [])]


def arguments_of(command: Command) -> list[str]:
    """A string goes to the shell, and a list does not."""
    if isinstance(command, str):
        return ["/bin/sh", "-c", "--", command] if command.startswith(("-", "+")) else ["/bin/sh", "-c", command]
    try:
        return [os.fsdecode(argument) for argument in command]
    except TypeError:
        raise UsageError(f"a command must be a string or a list of strings, not {command!r}") from None
