"""A `tenure with` around code that runs in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ._client import Client, wait_for
from ._errors import FailedError, Record, UnknownError
from ._options import Variables
from ._output import Capture
from ._process import Process

# It stands in for the block under `tenure with`: it says that it runs, and exits as it is told.
BOUND = "tenure-is-bound"
STAND_IN = f'echo {BOUND}; read -r status || exit 1; exit "$status"'


def require_accepted(record: Record) -> None:
    bindings = record.get("attribution") or []
    for verdict, error_class in (("rejected", FailedError), ("unknown", UnknownError)):
        for binding in bindings:
            if binding["verdict"] == verdict:
                raise error_class(f"the result against {binding['name']} is {verdict}: {binding['reason']}", record)
    if record["outcome"] == "not_started":
        raise FailedError(record["reason"], record)
    # A watch that was cut short has seen only a part of the block, whatever it says of that part.
    is_accepted = bindings and all(binding["verdict"] == "accepted" for binding in bindings)
    if not is_accepted or record["outcome"] != "succeeded":
        raise UnknownError(f"the service was not watched to the end: {record['reason'] or record['outcome']}", record)


@contextmanager
def bind(
    client: Client, arguments: list[str], env: Variables | None, cwd: str, on_bound: Callable[[], None]
) -> Iterator[None]:
    """`arguments` are the service and the flags. `on_bound` is called before the block, once the service is watched.

    In a forked child that leaves the block, it does nothing.
    """
    owner, output = os.getpid(), Capture()
    process = Process(output.add)
    # In a report, a later pass of the same command makes up for a failure. So each block has a command of its own.
    command = ["/bin/sh", "-c", STAND_IN, f"bound-{os.urandom(8).hex()}"]
    # A configured timeout must not cut the block short.
    arguments = [*arguments, "--quiet", "--die-with-parent", "--timeout=0", "--", *command]
    try:
        process.start(client.verb("with"), arguments, client.environment(env), cwd=cwd, has_input=True)
        wait_for(process, lambda: BOUND in output.text())
        if process.has_exited:
            require_accepted(process.record(output.text()))
        on_bound()
        status = b"1\n"
        try:
            yield
            status = b"0\n"
        finally:
            if os.getpid() == owner:
                process.send(status)
                process.pump()
    finally:
        if os.getpid() == owner:
            client.stop_and_close(process)
    if os.getpid() == owner:
        require_accepted(process.record(output.text()))
