"""`serve`, `up`, and what a service can do."""

import json
import os
import signal
import subprocess
from urllib.request import urlopen

import pytest
from outside import SERVER, SLEEP, TENURE, Program, eventually, first_line, is_alive

import tenure


def server_at(url):
    with urlopen(url, timeout=60) as response:
        return int(response.read())


def test_a_service_from_start_to_stop(session, world):
    (world / "site").mkdir()
    web = session.serve("web", SERVER, cwd="site", env={"GREETING": "hello"}, ready="http:/")
    first = server_at(web.url)
    assert web.name == "web" and "starting hello\n" in web.logs() and web.logs(tail=1) == "starting hello\n"
    assert web.exec("pwd; echo $PORT").output == f"{world}/site\n{web.url.rpartition(':')[2]}\n"

    web.restart()
    second = server_at(web.url)
    assert not is_alive(first) and web.record["lease"]["generation"] == 2

    web.stop()
    assert not is_alive(second)
    for refused in (web.restart, web.bound().__enter__, lambda: web.url):
        with pytest.raises(tenure.FailedError, match="not running"):
            refused()


def test_a_service_ends_with_its_session_and_takes_no_default_timeout():
    with tenure.session(timeout=0.001) as session:
        web = session.serve("web", SERVER)
        with web.bound():
            server = server_at(web.url)
    assert not is_alive(server)


def test_the_url_has_its_password(session):
    assert "me:secret@" in session.serve("db", SERVER, url="postgres://me:secret@127.0.0.1:{port}/shop").url


def test_a_start_that_fails_raises_with_its_log(session):
    with pytest.raises(tenure.FailedError, match="no database") as caught:
        session.serve("web", "echo no database; exit 3")
    assert caught.value.record["exit"]["code"] == 3
    with pytest.raises(tenure.FailedError) as caught:
        session.serve("slow", SLEEP, ready_timeout=0.1)
    assert caught.value.record["outcome"] == "timed_out"
    for name in ("a b", "--help"):
        with pytest.raises(tenure.UsageError, match=name):
            session.serve(name, SERVER)


def test_a_worker_has_no_url_and_can_be_bound(session):
    worker = session.serve("worker", SLEEP, ready="none")
    with worker.bound():
        pass
    with pytest.raises(tenure.FailedError):
        server_at(worker.url)


@pytest.mark.parametrize("event", ["restart", "stop"])
def test_a_block_is_rejected_if_its_generation_ends(session, event):
    web = session.serve("web", SERVER)
    with pytest.raises(tenure.FailedError, match="rejected") as caught, web.bound():
        getattr(web, event)()
    assert caught.value.record["attribution"][0]["verdict"] == "rejected"


def test_a_block_is_not_accepted_if_the_watch_is_cut_short(session):
    web = session.serve("web", SERVER)
    with pytest.raises(tenure.UnknownError), web.bound():
        [watch] = session.report()["running"]
        subprocess.run([TENURE, "stop", watch["id"], "--session", session.name], check=True)
        web.restart()


def test_a_block_that_raises_fails_the_report_for_good(session):
    web = session.serve("web", SERVER)
    with pytest.raises(LookupError), web.bound():
        raise LookupError
    with web.bound():
        server_at(web.url)
    assert session.report()["verdict"] == "fail"


def test_a_default_timeout_does_not_cut_a_block_short(session, monkeypatch):
    web = session.serve("web", SERVER)
    monkeypatch.setenv("TENURE_DEFAULT_TIMEOUT", "1ms")
    with web.bound():
        server_at(web.url)
    assert session.report()["verdict"] == "pass"


def test_a_stale_service_is_restarted_before_the_block(session, world):
    (world / "app.txt").write_text("old")
    # Each generation takes a port of its own, so only a refreshed URL leads to it.
    command = ["sh", "-c", '"$1" "$2" "$3" $(if [ $TENURE_GENERATION = 1 ]; then echo $PORT; else echo 0; fi)']
    web = session.serve("web", [*command, "-", *SERVER], sources=["app.txt"])
    old = server_at(web.url)
    (world / "app.txt").write_text("newer")
    with web.bound():
        assert server_at(web.url) != old


def write_stack(folder, step="true", greeting="one"):
    (folder / "tenure.toml").write_text(f"""
        [services.step]
        command = "{step}"
        oneshot = true
        [services.web]
        command = {json.dumps(SERVER)}
        env = {{ GREETING = "{greeting}" }}
        reloads = true
        needs = ["step"]
    """)


def test_up_starts_a_stack_that_ends_with_the_session(session, world):
    (world / "shop").mkdir()
    write_stack(world / "shop")
    services = session.up(cwd="shop")
    assert list(services) == ["web"]
    web = services["web"]
    # A changed definition is a new start.
    write_stack(world / "shop", greeting="two")
    with web.bound():
        server = server_at(web.url)
    assert web.exec("echo $GREETING").output == "two\n" and "starting two" in web.logs()
    session.end()
    assert not is_alive(server)


def test_a_service_is_followed_when_the_block_of_another_has_it_started_anew(session, world):
    entry = f"command = {json.dumps(SERVER)}\nsources = []\n"
    tables = f"[services.api]\n{entry}[services.web]\n{entry}needs = ['api']\n"
    (world / "tenure.toml").write_text(tables)
    services = session.up()
    api = services["api"]
    (world / "tenure.toml").write_text(f"{tables}[env]\nGREETING = 'two'\n")
    with services["web"].bound():
        pass
    [record] = [record for record in session.report()["retained"] if record["name"] == "api"]
    assert record["id"] != api.id
    server = server_at(record["lease"]["url"])
    assert api.exec("echo $GREETING").output == "two\n"
    api.stop()
    assert not is_alive(server)


def test_up_raises_for_a_failed_step_and_for_no_file(session, world):
    with pytest.raises(tenure.UsageError, match="tenure.toml"):
        session.up()
    write_stack(world, step="echo broken; exit 3")
    with pytest.raises(tenure.FailedError, match="broken"):
        session.up("web")


def test_up_raises_for_a_failed_step_in_a_program_that_ignores_sigchld(world):
    write_stack(world, step="exit 3")
    source = """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        try:
            print(tenure.session().up())
        except tenure.FailedError as error:
            print(error.record["name"])
    """
    with Program(source) as program:
        assert program.line() == "step"


def test_up_can_be_called_twice(session, world):
    write_stack(world)
    assert session.up()["web"].id == session.up()["web"].id


def test_ctrl_c_ends_a_start():
    source = """
        session = tenure.session()
        try:
            session.serve("web", f"{DAEMON} >pid; kill -INT {os.getpid()}; {SLEEP}")
        except KeyboardInterrupt:
            print(open("pid").read())
        input()
    """
    with Program(source) as program:
        assert not is_alive(program.line())


def test_a_log_that_looks_like_tenures_error_is_only_a_log(session):
    with pytest.raises(tenure.FailedError, match="no database") as caught:
        session.serve("web", """echo '{"error": "no database"}'; exit 3""")
    assert caught.value.record["exit"]["code"] == 3


def test_the_folder_of_exec_is_relative_to_the_services(session, world):
    (world / "site/static").mkdir(parents=True)
    web = session.serve("web", SERVER, cwd="site")
    assert web.exec("pwd", cwd="static").output == f"{world}/site/static\n"


def test_a_named_block_makes_up_only_for_its_namesake(session):
    web = session.serve("web", SERVER)
    with pytest.raises(LookupError), web.bound(name="checkout"):
        raise LookupError
    for name, verdict in (("search", "fail"), ("checkout", "pass")):
        with web.bound(name=name):
            server_at(web.url)
        assert session.report()["verdict"] == verdict


def test_a_fresh_block_is_rejected_if_the_sources_change(session, world):
    (world / "app.txt").write_text("old")
    web = session.serve("web", SERVER, sources=["app.txt"])
    with pytest.raises(tenure.FailedError, match="app.txt"), web.bound(fresh=True):
        (world / "app.txt").write_text("newer")


def test_a_health_test_and_restarts_reach_the_service(session):
    web = session.serve("web", SERVER, health="http:/", restart="always", watch=False)
    first = server_at(web.url)
    os.kill(first, signal.SIGKILL)

    def is_healthy_again():
        [record] = session.report()["retained"]
        return (record["lease"]["generation"], record["lease"]["health"]) == (2, "healthy")

    eventually(is_healthy_again)
    assert server_at(web.url) != first


def test_a_second_serve_with_another_command_is_refused(session):
    session.serve("web", SERVER)
    with pytest.raises(tenure.FailedError, match="command"):
        session.serve("web", SLEEP)


def test_a_block_stops_its_service_and_its_job(session):
    with session.serve("web", SERVER) as web, session.start(f"echo $$; exec {SLEEP}") as job:
        server, command = server_at(web.url), first_line(job)
    assert not is_alive(server) and not is_alive(command)
    assert web.stop()["outcome"] == "stopped"


def test_files_are_copied_byte_for_byte_and_a_failed_download_changes_nothing(session, world):
    data = bytes(range(256))
    (world / "site").mkdir()
    (world / "a b").write_bytes(data)
    web = session.serve("web", SERVER, cwd="site")
    web.upload("a b", "-up $x")
    web.upload("site/-up $x", "-up $x")
    web.download("-up $x", world / "back")
    with pytest.raises(tenure.FailedError, match="No such file"):
        web.download("missing", "back")
    with pytest.raises(tenure.UsageError, match="no file"):
        web.upload("site", "x")
    with pytest.raises(tenure.FailedError, match="missing/x"):
        web.upload("a b", "missing/x")
    assert (world / "site/-up $x").read_bytes() == (world / "back").read_bytes() == data
    assert not list(world.glob("*.part"))


def test_the_options_of_a_pod_reach_the_executable(session, world):
    options = {"image": "box", "backend": "kubernetes", "namespace": "a", "start_timeout": 5, "env": {"PATH": "/none"}}
    with pytest.raises(tenure.TenureError, match="needs kubectl"):
        session.serve("web", ["true"], **options)
