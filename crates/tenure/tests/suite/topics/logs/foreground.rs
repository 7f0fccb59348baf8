//! `serve --foreground`.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let on_each = tests![
        it_is_a_service_like_any_other,
        a_kill_of_its_process_group_leaves_nothing,
        every_generation_has_the_terminal_and_job_control,
        it_ends_with_the_task_around_it,
    ];
    suite.add(on_each.on_each_backend());
    suite.add(tests![
        it_exits_as_its_command_did,
        a_live_name_is_left_alone,
        it_may_follow_a_helper_of_its_shell,
        what_it_cannot_do_is_refused,
    ]);
}

const SERVE: &str = "tenure serve web --foreground";

fn wait_until_ready(world: &World) -> Served {
    eventually("it is ready", || world.live().iter().any(|record| record["lease"]["url"].is_string()));
    Served::from(world.show("web"))
}

fn it_is_a_service_like_any_other(world: &World) {
    let mut call = world.command(format!("{SERVE} --ttl 1h -- fixture listener")).start();
    call.expect("listening");
    let first = wait_until_ready(world);
    world.run("tenure url web").prints(&format!("{}\n", first.url));
    world.run("tenure with web -- true").exits(0);
    assert_eq!(world.serve("web -- fixture listener").id(), first.id());
    assert!(first.record["lease"]["expires"].is_string());

    let second = Served::from(world.run("tenure restart web --json").exits(0).json());
    call.expect("listening");
    first.assert_gone();
    assert_eq!((second.port, &second.record["lease"]["generation"]), (first.port, &json!(2)));
    world.run("tenure stop web").exits(0);
    call.finish().dies_of(Signal::TERM).mentions(&format!("web is ready at {}", first.url)).mentions("asked to stop");
    assert_eq!(world.show("web")["outcome"], "stopped");
    world.wait_until_all_settled();
}

/// This is how Playwright ends its `webServer`.
fn a_kill_of_its_process_group_leaves_nothing(world: &World) {
    let script = "fixture tree double_fork own_group </dev/null; exec fixture listener";
    for restart in ["never", "always"] {
        let call = world.command(format!("{SERVE} --restart {restart} --")).sh(script).start();
        wait_until_ready(world);
        if restart == "always" {
            world.run("tenure restart web").exits(0);
        }
        call.signal_group(Signal::KILL);
        call.finish().dies_of(Signal::KILL);
        world.wait_until_nothing_left();
        world.wait_until_all_settled();
        assert_includes(&world.show("web"), json!({"outcome": "stopped", "cleanup": {"state": "clean"}}));
    }
}

fn every_generation_has_the_terminal_and_job_control(world: &World) {
    let bash = world.command("bash --norc --noprofile --noediting -i").env("PS1", "<prompt>");
    let (shell, mut terminal) = bash.start_in_terminal();
    terminal.expect("<prompt>");
    terminal.enter(&format!(
        "{SERVE} --quiet --ready=none --signal KILL -- sh -c 'test -t 0 -a -t 1 -a -t 2 && exec fixture signals'"
    ));
    for generation in 1..=2 {
        let command = terminal.ready();
        let front = shell.process.children().next().unwrap();
        assert_eq!(command.stat().group, terminal.foreground_group());
        terminal.press(Terminal::CTRL_C);
        terminal.expect("INT");
        terminal.press(Terminal::CTRL_Z);
        terminal.expect("<prompt>");
        front.wait_until_stopped();
        command.wait_until_stopped();
        terminal.enter("fg");
        eventually("both go on", || !front.is_stopped() && !command.is_stopped());
        terminal.enter("hello");
        assert!(!terminal.expect("read hello").contains("INT"));
        if generation == 1 {
            world.run("tenure restart web").exits(0);
        }
    }
    terminal.enter("exit 6");
    terminal.expect("<prompt>");
    terminal.enter(r#"echo "status"=$?"#);
    terminal.expect("status=6");
}

fn it_ends_with_the_task_around_it(world: &World) {
    let mut task = world.command("tenure run --").sh(format!("{SERVE} -- fixture listener & read line")).start();
    let web = wait_until_ready(world);
    task.say("go");
    task.finish().exits(0);
    web.assert_gone();
    assert_includes(&world.show("web"), json!({"outcome": "stopped", "reason": "it was asked to stop"}));
    world.assert_all_settled();
}

fn it_exits_as_its_command_did(world: &World) {
    for code in [0, 7] {
        let mut call = world.command(format!("{SERVE} --ready none --record record.json -- fixture signals")).start();
        call.ready();
        world.run("tenure serve web -- fixture signals").exits(0);
        call.say(&format!("exit {code}"));
        call.finish().exits(code);
        assert_eq!(world.read_json("record.json")["exit"]["code"], code);
    }
    world.command(format!("{SERVE} --")).sh("echo out; exit 3").run().exits(3).prints("out\n").mentions("not ready");
    world.run(format!("{SERVE} -- true")).exits(1);
    world.run(format!("{SERVE} -- no-such-program")).exits(127).mentions("no-such-program");
    world.run(format!("{SERVE} --ready-timeout 50ms -- fixture idle")).exits(124).mentions("not ready after");
    world.wait_until_all_settled();
}

fn a_live_name_is_left_alone(world: &World) {
    let web = world.serve("web -- fixture listener");
    world.run(format!("{SERVE} --reloads -- fixture listener")).exits(1).mentions(&web.url).mentions("tenure stop web");
    web.assert_untouched();
}

/// A front that starts with a child forks a second one, and neither may keep the lock that others take to start or
/// refresh the service.
fn it_may_follow_a_helper_of_its_shell(world: &World) {
    let mut call = world.sh(format!("fixture idle & exec {SERVE} -- fixture listener >/dev/null")).start();
    let helper = call.ready();
    let web = wait_until_ready(world);
    assert_eq!(world.serve("web -- fixture listener").id(), web.id());
    call.signal(Signal::TERM);
    call.finish().dies_of(Signal::TERM);
    web.assert_gone();
    assert!(helper.is_alive());
    helper.signal(Signal::KILL);
}

fn what_it_cannot_do_is_refused(world: &World) {
    world.run(format!("{SERVE} --json -- touch ran")).exits(125).mentions_in_json("--json");
    world.run(format!("{SERVE} --ready log:up -- touch ran")).exits(125).mentions("does not see the output");
    assert!(!world.path("ran").exists());
}
