//! A real terminal and a real interactive shell behave as if Tenure were not there.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        the_command_has_the_terminal,
        a_repl_gets_one_int_for_each_ctrl_c,
        ctrl_z_stops_both_and_fg_continues_both,
        a_command_that_stops_itself_gives_the_shell_back,
        a_background_job_that_reads_is_stopped_until_fg,
        ctrl_c_ends_a_loop_of_runs,
        ctrl_c_ends_a_script_of_runs,
        closing_the_terminal_under_a_shell_cleans_up,
    ];
    suite.add(tests.needs(Need::Program("bash")).on_each_backend());
    let tests = tests![a_pager_gets_every_key].needs(Need::Program("less"));
    suite.add(tests.needs(Need::Program("bash")).on_each_backend());
    let tests = tests![closing_the_terminal_that_front_leads_cleans_up, a_resize_arrives_once];
    suite.add(tests.on_each_backend());
    suite.add(tests![tables_have_no_colour_with_no_color]);
}

const PROMPT: &str = "<prompt>";

fn bash(world: &World) -> (Running, Terminal) {
    let launch = world.command("bash --norc --noprofile --noediting -i");
    let (shell, mut terminal) = launch.env("PS1", PROMPT).env("TERM", "vt100").start_in_terminal();
    terminal.expect(PROMPT);
    (shell, terminal)
}

/// Waits for the prompt, and asks the shell for the status of its last command.
fn status(terminal: &mut Terminal) -> i32 {
    terminal.expect(PROMPT);
    terminal.enter(r#"echo "status"=$?"#);
    terminal.expect("status=");
    let status = terminal.expect("\n").parse().unwrap();
    terminal.expect(PROMPT);
    status
}

fn the_command_has_the_terminal(world: &World) {
    let (_shell, mut terminal) = bash(world);
    terminal.enter("tenure run -- sh -c 'test -t 0 -a -t 1 -a -t 2 && exec fixture signals'");
    let command = terminal.ready();
    assert_eq!(command.stat().group, terminal.foreground_group());
    terminal.enter("hello");
    terminal.expect("read hello");
    terminal.enter("exit 3");
    assert_eq!(status(&mut terminal), 3);
}

/// Sends the fixture a signal that front passes on after any other, and returns what it printed.
fn printed_before_flush(front: &Process, terminal: &mut Terminal) -> String {
    front.signal(Signal::USR2);
    terminal.expect("USR2")
}

fn a_repl_gets_one_int_for_each_ctrl_c(world: &World) {
    let (shell, mut terminal) = bash(world);
    terminal.enter("tenure run --grace 10ms -- fixture signals");
    terminal.ready();
    let front = shell.process.children().next().unwrap();
    for _ in 0..10 {
        terminal.press(Terminal::CTRL_C);
        terminal.expect("INT");
        assert!(!printed_before_flush(&front, &mut terminal).contains("INT"));
    }
    assert!(!front.ends_within(millis(100)));
    terminal.enter("exit 0");
    assert_eq!(status(&mut terminal), 0);
}

fn ctrl_z_stops_both_and_fg_continues_both(world: &World) {
    let (shell, mut terminal) = bash(world);
    terminal.enter("tenure run -- fixture signals");
    let command = terminal.ready();
    let front = shell.process.children().next().unwrap();
    for _ in 0..3 {
        terminal.press(Terminal::CTRL_Z);
        assert_eq!(status(&mut terminal), 128 + Signal::TSTP.as_raw());
        front.wait_until_stopped();
        command.wait_until_stopped();
        terminal.enter("fg");
        eventually("both go on", || !front.is_stopped() && !command.is_stopped());
        terminal.enter("again");
        terminal.expect("read again");
        // Until front has had a turn, it still has TSTP unblocked. It would stop before the command, which could then read
        // the line that is meant for the shell.
        printed_before_flush(&front, &mut terminal);
    }
    terminal.enter("exit 6");
    assert_eq!(status(&mut terminal), 6);
}

/// As an editor does, which reads Ctrl-Z as an ordinary key.
fn a_command_that_stops_itself_gives_the_shell_back(world: &World) {
    let (_shell, mut terminal) = bash(world);
    terminal.enter("tenure run -- sh -c 'kill -TSTP $$; exit 6'");
    assert_eq!(status(&mut terminal), 128 + Signal::TSTP.as_raw());
    terminal.enter("fg");
    assert_eq!(status(&mut terminal), 6);
}

fn a_background_job_that_reads_is_stopped_until_fg(world: &World) {
    let (shell, mut terminal) = bash(world);
    terminal.enter("tenure run -- fixture tree &");
    let command = terminal.ready();
    command.wait_until_stopped();
    shell.process.children().next().unwrap().wait_until_stopped();
    // `wait` returns once the shell knows of the stop; before that, `fg` would not send CONT.
    terminal.enter("wait %1; fg");
    eventually("the command goes on", || !command.is_stopped());
    terminal.enter("6");
    command.wait_until_gone();
    terminal.enter(r#"echo "status"=$?"#);
    terminal.expect("status=6");
}

const LOOP: &str = "for i in 1 2 3; do tenure run -- fixture idle; done";

fn assert_ctrl_c_ends(world: &World, line: &str) {
    let (_shell, mut terminal) = bash(world);
    terminal.enter(line);
    terminal.ready();
    terminal.press(Terminal::CTRL_C);
    assert_eq!(status(&mut terminal), 130);
    assert_includes(&json!(world.history()), json!([{"outcome": "interrupted"}]));
}

fn ctrl_c_ends_a_loop_of_runs(world: &World) {
    assert_ctrl_c_ends(world, LOOP);
}

/// A script goes on after Ctrl-C unless its child died of INT: an exit status of 130 won't do.
fn ctrl_c_ends_a_script_of_runs(world: &World) {
    assert_ctrl_c_ends(world, &format!("bash -c '{LOOP}'"));
}

fn a_pager_gets_every_key(world: &World) {
    let (_shell, mut terminal) = bash(world);
    // More than a pipe holds, so the producer is still running while the pager is used.
    let producer = "sh -c 'seq 500; echo needle in-the-hay; exec seq 1000000'";
    terminal.enter(&format!("tenure run -- {producer} | less"));
    terminal.expect("\n23\n");
    terminal.enter("/needle");
    terminal.expect("in-the-hay");
    assert_eq!(world.live().len(), 1);
    terminal.press("q");
    assert_eq!(status(&mut terminal), 0);
}

const STUBBORN_RUN: &str = "tenure run --grace 50ms -- fixture tree double_fork deep_chain";

fn assert_hangup_cleans_up(world: &World, front: &Process, terminal: Terminal) {
    drop(terminal);
    front.wait_until_gone();
    world.assert_nothing_left();
    assert_includes(&world.last_record(), json!({"cleanup": {"state": "clean"}}));
}

fn closing_the_terminal_under_a_shell_cleans_up(world: &World) {
    let (shell, mut terminal) = bash(world);
    // The command must not end because its stdin has.
    terminal.enter(&format!("mkfifo input; {STUBBORN_RUN} <>input"));
    terminal.ready();
    assert_hangup_cleans_up(world, &shell.process.children().next().unwrap(), terminal);
    assert_includes(&world.last_record(), json!({"exit": {"signal": "HUP"}}));
}

/// The kernel then sends HUP to front alone, as with `ssh -t host tenure run …`.
fn closing_the_terminal_that_front_leads_cleans_up(world: &World) {
    let launch = world.sh(format!("mkfifo input; exec {STUBBORN_RUN} <>input"));
    let (run, mut terminal) = launch.start_in_terminal();
    terminal.ready();
    assert_hangup_cleans_up(world, &run.process, terminal);
    run.finish().dies_of(Signal::HUP);
    assert_includes(&world.last_record(), json!({"outcome": "interrupted"}));
}

fn a_resize_arrives_once(world: &World) {
    let (run, mut terminal) = world.command("tenure run -- fixture signals").start_in_terminal();
    terminal.ready();
    terminal.resize(30, 100);
    terminal.expect("WINCH");
    for _ in 0..2 {
        assert!(!printed_before_flush(&run.process, &mut terminal).contains("WINCH"));
    }
    terminal.enter("exit 0");
    run.finish().exits(0);
}

fn tables_have_no_colour_with_no_color(world: &World) {
    world.run("tenure run -- false").exits(1);
    let launch = world.sh("tenure history; tenure doctor; echo finished");
    let (_run, mut terminal) = launch.env("TERM", "xterm").env("NO_COLOR", "1").start_in_terminal();
    let screen = terminal.expect("finished\n");
    assert!(screen.contains("failed"), "{screen}");
    assert_printable(&screen);
}
