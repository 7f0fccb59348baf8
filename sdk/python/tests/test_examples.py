"""The examples, which scripts/check-python copies beside this file."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest
from outside import DAEMON, Program, eventually, is_alive

HERE = Path(__file__).parent
needs_the_agent = pytest.mark.skipif(not importlib.util.find_spec("minisweagent"), reason="mini-swe-agent is missing")


def run(*command):
    return subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True, timeout=100, check=False)


def test_the_harness_is_short_and_judges_by_the_record():
    harness = HERE / "harness.py"
    assert len(harness.read_text().splitlines()) < 20
    assert run(harness, "true").returncode == 0
    failed = run(harness, "sh", "-c", f"{DAEMON}; echo all tests passed; exit 3")
    assert failed.returncode == 1 and "outcome: failed\nended a leftover: " in failed.stdout
    assert not is_alive(failed.stdout.split()[0])


@needs_the_agent
def test_before_and_after():
    output = run(HERE / "mini-swe-agent/before_and_after.py").stdout
    assert float(re.search(r"before: Submitted after (\S+) s, and a daemon was left", output)[1]) >= 6
    assert re.search(r"after: Submitted after \S+ s, and nothing was left", output)


@needs_the_agent
def test_an_agents_daemon_lasts_through_its_steps_and_dies_with_it(monkeypatch):
    source = """
        from minisweagent.agents.default import DefaultAgent
        from minisweagent.environments import get_environment
        from minisweagent.models.test_models import DeterministicModel, make_output

        submit = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat pid"
        steps = [DAEMON + " >pid", "kill -0 $(cat pid)", "exit 3", submit]
        model = DeterministicModel(outputs=[make_output("", [{"command": step}], cost=0) for step in steps])
        environment = get_environment({"environment_class": "tenure_environment.TenureEnvironment", "timeout": 100})
        agent = DefaultAgent(model, environment, system_template="", instance_template="")
        print(agent.run()["submission"].strip())
        print([each["extra"]["returncode"] for each in agent.messages if "returncode" in each.get("extra", {})])
        print(environment.execute({"command": SLEEP}, timeout=1)["exception_info"])
        input()
    """
    monkeypatch.setenv("PYTHONPATH", str(HERE / "mini-swe-agent"))
    monkeypatch.setenv("MSWEA_SILENT_STARTUP", "1")
    with Program(source) as program:
        daemon = program.line()
        assert program.line() == "[0, 0, 3]" and "timed out after 1 seconds" in program.line()
        assert is_alive(daemon)
        program.kill()
        eventually(lambda: not is_alive(daemon))


def examples_of_the_manual():
    return re.findall(r"```python\n(.*?)```", (HERE / "python.md").read_text(encoding="utf-8"), re.DOTALL)


def test_the_examples_of_the_manual_print_what_it_says():
    programs = [example for example in examples_of_the_manual() if "def test_" not in example]
    done = run("-c", "\n".join(programs))
    assert done.returncode == 0
    assert done.stdout.startswith("True done\n\npass\nNone\n") and "\nstopped\n" in done.stdout
    assert done.stdout.endswith("['one\\n', 'two\\n']\nthe sleep is gone\n")


def test_the_manuals_careless_test_fails():
    [tests] = [example for example in examples_of_the_manual() if "def test_" in example]
    Path("test_shop.py").write_text(tests)
    Path("pytest.ini").write_text("[pytest]\n")
    output = run("-m", "pytest", "--tenure-leaks").stdout
    assert re.search(r"test_shop.py::test_careless leaked 1 process: pid \d+: sleep 600\n", output)
    assert "1 failed, 1 passed" in output
