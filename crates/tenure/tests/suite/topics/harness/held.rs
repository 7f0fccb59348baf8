//! `session hold`.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![it_ends_with_its_input, it_ends_when_its_caller_is_killed].on_each_backend());
    suite.add(tests![a_harness_that_is_killed_between_steps_has_not_passed, nor_has_one_that_an_outer_run_ends]);
    suite.add(tests![nor_has_one_whose_parent_session_is_ended, nor_has_one_whose_session_another_command_ends]);
    suite.add(tests![any_text_is_a_title, the_holder_is_no_part_of_the_verdict, nothing_starts_once_it_is_ending]);
}

fn hold(world: &World) -> (Running, String) {
    let mut holder = world.command("tenure session hold job").start();
    let name = format!("job{}", holder.expect("job"));
    (holder, name)
}

fn it_ends_with_its_input(world: &World) {
    world.write("tenure.toml", "defaults.timeout = '1ms'");
    // `head` closes the holder's input once the test has given it a line.
    let mut holder = world.sh("head -n 1 | tenure session hold job").start();
    let name = format!("job{}", holder.expect("job"));
    let web = world.serve(format!("web --session {name} -- fixture listener"));
    let other = world.serve("web --session other -- fixture listener");
    holder.say("");
    holder.finish().exits(0).is_quiet();
    web.assert_gone();
    other.assert_untouched();
    world.sh(format!("TENURE_SESSION={name} tenure run --session child -- touch ran")).run().exits(3);
    world.run(format!("tenure run --session {name} -- touch ran")).exits(3).mentions("has ended");
    assert!(!world.path("ran").exists());
}

/// The test keeps the input open, as a forked child of a harness would.
fn it_ends_when_its_caller_is_killed(world: &World) {
    let mut caller = world.sh("tenure session hold job; exit").start();
    world.serve(format!("web --session job{} -- fixture listener", caller.expect("job")));
    caller.signal(Signal::KILL);
    world.wait_until_all_settled();
}

/// The harness has the only other end of the holder's input. A large deleted file on each side of that descriptor takes
/// the kernel long to close, so the input ends well before the harness's death is announced.
fn a_harness_that_is_killed_between_steps_has_not_passed(world: &World) {
    let script = "mkfifo input; head -c 100000000 /dev/zero | tee one >two
        tenure session hold job <input &
        exec 3<one 5<two; rm one two; exec 4>input; exec sleep $FOREVER";
    let mut harness = world.sh(script).start();
    let name = format!("job{}", harness.expect("job"));
    world.run(format!("tenure run --session {name} -- true")).exits(0);
    world.run(format!("tenure report --session {name}")).exits(0);
    harness.signal(Signal::KILL);
    world.wait_until_all_settled();
    let report = world.run(format!("tenure report --session {name}"));
    assert!(report.exits(2).stdout.contains("its caller went away"), "{}", report.stdout);
}

fn nor_has_one_that_an_outer_run_ends(world: &World) {
    let mut outer = world.command("tenure run --").sh("(trap '' TERM; tenure session hold job; exit); exit").start();
    let name = format!("job{}", outer.expect("job"));
    world.run(format!("tenure run --session {name} -- true")).exits(0);
    outer.signal(Signal::TERM);
    outer.finish().dies_of(Signal::TERM);
    world.run(format!("tenure report --session {name}")).exits(2);
}

fn nor_has_one_whose_parent_session_is_ended(world: &World) {
    let mut holder = world.command("tenure session hold job").env("TENURE_SESSION", "outer").start();
    let name = format!("job{}", holder.expect("job"));
    world.run(format!("tenure run --session {name} -- true")).exits(0);
    world.run("tenure session end outer").exits(0);
    world.run(format!("tenure report --session {name}")).exits(2);
}

fn nor_has_one_whose_session_another_command_ends(world: &World) {
    let (_holder, name) = hold(world);
    world.run(format!("tenure run --session {name} -- true")).exits(0);
    world.run(format!("tenure session run --session {name} -- true")).exits(0);
    world.wait_until_all_settled();
    world.run(format!("tenure report --session {name}")).exits(2);
}

fn any_text_is_a_title(world: &World) {
    let mut names = std::collections::HashSet::new();
    for title in ["", "", "--x", "tests/test_a.py::test_b[é \u{1b}[2J]", "../..", &"𝄞".repeat(10_000)] {
        let held = world.command("tenure session hold --").arg(title).run();
        assert_printable(&held.exits(0).stdout);
        assert!(names.insert(held.stdout.clone()));
        let label = world.last_record()["labels"]["tenure.holds"].clone();
        assert!(title.starts_with(text(&label).trim_end_matches('…')) && text(&label).is_empty() == title.is_empty());
    }
}

fn the_holder_is_no_part_of_the_verdict(world: &World) {
    world.run("tenure session hold").exits(0);
    assert!(world.run("tenure report").exits(2).stdout.contains("no records"));
    let (holder, name) = hold(world);
    world.run(format!("tenure run --session {name} -- true")).exits(0);
    world.run(format!("tenure report --session {name}")).exits(0);
    world.run(format!("tenure session end {name}")).exits(0);
    drop(holder);
    world.run("tenure report").exits(0);
}

/// The task holds the session's end up, and runs a command of its own meanwhile.
fn nothing_starts_once_it_is_ending(world: &World) {
    let (holder, name) = hold(world);
    let script = "trap 'tenure run -- echo asked; read _; exit' TERM; echo started; sleep $FOREVER & wait";
    let mut task = world.command(format!("tenure run --session {name} --grace $FOREVER --")).sh(script).start();
    task.expect("started");
    holder.signal(Signal::TERM);
    task.expect("asked");
    for verb in ["run", "serve web --ready none"] {
        world.run(format!("tenure {verb} --session {name} -- touch ran")).exits(3);
    }
    assert!(!world.path("ran").exists());
    task.say("");
    assert!(!task.finish().status.success());
    holder.finish().dies_of(Signal::TERM);
    world.assert_nothing_left();
}
