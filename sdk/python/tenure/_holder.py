"""The `tenure session hold` process, which ends its session when its stdin closes or this process dies."""

from __future__ import annotations

import re
import signal
import threading
from collections.abc import Mapping

from ._client import wait_for
from ._errors import ExecutableTooOldError, UnknownError
from ._output import Capture
from ._process import Process
from ._result import require_clean

# A label's value has up to 1,024 bytes.
TITLE_BYTES = 1024


def clean_title(title: object) -> str:
    """An argument can hold neither NUL nor half of a surrogate pair, and its length has a limit."""
    text = re.sub("[\0\ud800-\udfff]", " ", str(title)[:TITLE_BYTES])
    return text.encode()[:TITLE_BYTES].decode(errors="ignore")


class Holder:
    def __init__(self, executable: str, title: object, variables: Mapping[str, str]) -> None:
        self._output = Capture()
        self._process = Process(self._output.add)
        self._ending = threading.RLock()
        # The holder inherits an ignored TERM.
        self._last_signal = signal.SIGKILL if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN else signal.SIGTERM
        try:
            self._process.start([executable, "session", "hold"], ["--", clean_title(title)], variables, has_input=True)
            wait_for(self._process, lambda: self._process.started)
            self.name = self._read_name(executable)
        except BaseException:
            if self._process.was_started and not self._process.has_exited:
                self._release()
            self._process.close()
            raise

    @property
    def pid(self) -> int:
        return self._process.popen.pid

    @property
    def has_exited(self) -> bool:
        return self._process.has_exited

    def _read_name(self, executable: str) -> str:
        process, messages = self._process, self._output.text()
        if not process.has_exited and process.started is not None:
            return str(process.started["session"])
        if process.started is None and process.last_event is None and process.popen.returncode >= 0:
            first_line = messages.partition("\n")[0]
            raise ExecutableTooOldError(
                f"{executable} has no `session hold`, so it is older than this library; upgrade it ({first_line})"
            )
        record = process.record(messages)
        raise UnknownError(f"the session did not start: {record['reason'] or record['outcome']}", record)

    def _release(self) -> None:
        self._process.send(b"")
        self._process.pump()
        self._process.close()

    def abandon(self) -> None:
        """A signal ends the session as unfinished. The end of the input would not."""
        with self._ending:
            self._process.popen.send_signal(self._last_signal)
            self._process.pump()

    def end(self) -> None:
        """It can be called again, as after a Ctrl-C, and then gives the same answer."""
        with self._ending:
            self._release()
        messages = self._output.text().replace(f"{self.name}\n", "", 1)
        require_clean(self._process.record(messages), f"session {self.name}", messages.strip())
