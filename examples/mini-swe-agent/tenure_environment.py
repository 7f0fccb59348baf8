"""An environment for mini-swe-agent whose steps run under Tenure.

PYTHONPATH=examples/mini-swe-agent mini --environment-class tenure_environment.TenureEnvironment
"""

from typing import Any, Literal

import tenure
from minisweagent.environments.local import LocalEnvironment, LocalEnvironmentConfig


class TenureEnvironmentConfig(LocalEnvironmentConfig):
    background: Literal["kill", "keep"] = "keep"
    """With `keep`, a server that one step has started is there for the next, and ends with the agent."""


class TenureEnvironment(LocalEnvironment):
    """It answers as `LocalEnvironment` does. Its session ends with `cleanup()`, or with this process."""

    config: TenureEnvironmentConfig

    def __init__(self, **settings: Any) -> None:
        super().__init__(config_class=TenureEnvironmentConfig, **settings)
        self.session = tenure.session("mini-swe-agent", grace=1, max_output=16 << 20, background=self.config.background)

    def execute(self, action: dict[str, Any], cwd: str = "", *, timeout: int | None = None) -> dict[str, Any]:
        timeout = timeout or self.config.timeout
        try:
            result = self.session.run(
                action.get("command", ""), cwd=cwd or self.config.cwd or None, env=self.config.env, timeout=timeout
            )
        except tenure.TenureError as error:
            return failure("", type(error).__name__, str(error))
        if result.outcome == "timed_out":
            return failure(result.output, "TimeoutExpired", f"the command timed out after {timeout} seconds")
        output = {"output": result.output, "returncode": result.exit_code, "exception_info": ""}
        # A patch that has been cut must not be submitted.
        if not result.truncated:
            self._check_finished(output)
        return output

    def cleanup(self) -> None:
        self.session.end()


def failure(output: str, kind: str, message: str) -> dict[str, Any]:
    return {
        "output": output,
        "returncode": -1,
        "exception_info": f"An error occurred while executing the command: {message}",
        "extra": {"exception_type": kind, "exception": message},
    }
