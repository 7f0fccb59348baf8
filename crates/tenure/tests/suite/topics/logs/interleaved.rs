//! Several logs as one.

use std::fs;

use super::{log_folder, times_files};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        lines_come_in_the_order_of_their_writing,
        no_name_means_the_stack_of_this_place,
        following_picks_up_what_starts_later,
        following_names_ends_with_the_last_of_them,
        output_can_forge_no_line_and_move_no_cursor,
        names_are_coloured_only_on_a_terminal,
        sequences_are_dropped_and_a_redrawn_line_shows_its_last_part,
        a_log_without_times_still_reads,
        times_survive_a_rotation,
    ]);
    #[cfg(target_os = "linux")]
    suite.add(tests![a_follower_sleeps_until_there_is_output]);
}

/// Starts a service that prints whatever is written to the FIFO of its name.
fn speaker(world: &World, name: &str) {
    world.run(format!("mkfifo {name}")).exits(0);
    let script = format!("exec timeout $FOREVER cat 0<>{name}");
    world.command(format!("tenure serve {name} --ready none --")).sh(script).run().exits(0);
}

/// Returns once the text is in the service's log.
fn speak(world: &World, name: &str, text: &str) {
    fs::write(world.path(name), text).unwrap();
    eventually("it is in the log", || world.run(format!("tenure logs {name}")).stdout.ends_with(text));
}

fn spoken(output: &str) -> Vec<&str> {
    output.lines().filter(|line| !line.contains("| tenure: generation")).collect()
}

fn lines_come_in_the_order_of_their_writing(world: &World) {
    speaker(world, "web");
    speaker(world, "db");
    let began = jiff::Timestamp::now();
    for (name, text) in [("web", "one\n"), ("db", "two\nthr"), ("web", "four\n"), ("db", "ee\n"), ("db", "five")] {
        speak(world, name, text);
    }
    let ended = jiff::Timestamp::now();
    let expected = ["web | one", "db  | two", "db  | three", "web | four", "db  | five"];
    assert_eq!(spoken(&world.run("tenure logs web db web").exits(0).stdout), expected);
    assert_eq!(spoken(&world.run("tenure logs").exits(0).is_quiet().stdout), expected);
    world.run("tenure logs --tail 1").prints("web | four\ndb  | five\n");

    let entries = world.run("tenure logs --json --tail 1").json()["entries"].clone();
    assert_includes(&entries[0], json!({"name": "web", "text": "four"}));
    let time = text(&entries[0]["time"]);
    assert!((began..ended).contains(&time.parse().unwrap()), "{time}");
    world.run("tenure logs web --timestamps --tail 1").prints(&format!("{time} four\n"));
    world.run("tenure logs web nothing").exits(1).mentions("nothing").prints("");
}

const STACK: &str = r#"
[services.migrate]
command = "echo migrated"
oneshot = true

[services.api]
command = "echo serving; exec fixture idle"
ready = "log:^ready"
needs = ["migrate"]
"#;

fn no_name_means_the_stack_of_this_place(world: &World) {
    let tenure = |line: &str| world.sh(line).env("TENURE_SESSION", "a").run();
    tenure("tenure logs").exits(0).prints("").mentions("no service");
    world.write("tenure.toml", STACK);
    tenure("tenure up && tenure down").exits(0);
    tenure("tenure serve other --session child --ready log:^ready -- fixture idle").exits(0);
    tenure("mkdir -p far/.git && cd far && tenure serve far --ready log:^ready -- fixture idle").exits(0);
    world.run("tenure serve stranger --session b --ready log:^ready -- fixture idle").exits(0);

    let all = tenure("tenure logs").stdout;
    assert_eq!(spoken(&all)[..2], ["migrate | migrated", "api     | serving"]);
    assert!(all.contains("other   | ready") && !all.contains("far") && !all.contains("stranger"), "{all}");
    assert!(world.run("tenure logs --session a").stdout.contains("far     | ready"));
}

fn following_picks_up_what_starts_later(world: &World) {
    world.write("tenure.toml", STACK);
    speaker(world, "a");
    let mut follower = world.command("tenure logs --follow --json").start();
    follower.expect(r#"{"name":"a""#);
    let mut expect = |name: &str, text: &str| {
        while !follower.expect(&format!(r#"{{"name":"{name}""#)).ends_with(&format!(r#""text":"{text}"}}"#)) {}
    };
    for _ in 0..2 {
        world.run("tenure up").exits(0);
        expect("migrate", "migrated");
        expect("api", "serving");
        world.run("tenure down").exits(0);
    }
    speak(world, "a", "a prompt> ");
    expect("a", "a prompt> ");
    world.sh("tenure logs --follow | grep -q prompt").run().exits(0).is_quiet();
}

fn following_names_ends_with_the_last_of_them(world: &World) {
    speaker(world, "a");
    speaker(world, "b");
    let mut follower = world.command("tenure logs a b --follow").start();
    follower.expect("b | tenure: generation 1 started");
    world.run("tenure stop a").exits(0);
    follower.expect("a | tenure: generation 1 ended");
    speak(world, "b", "still here\n");
    world.run("tenure stop b").exits(0);
    let output = follower.finish();
    assert_eq!(spoken(&output.exits(0).stdout), ["b | still here"]);
    assert!(output.stdout.contains("b | tenure: generation 1 ended"));
}

fn output_can_forge_no_line_and_move_no_cursor(world: &World) {
    speaker(world, "a");
    speaker(world, "b");
    let hostile =
        "x\rb | cr\n\x1b[1A\x1b[2Kb | up\n\x08\x08\x0b\u{85}\u{2028}\u{9b}2Jb | c1\n\x1b[8mhidden\r\nb | plain\n";
    speak(world, "a", hostile);
    let piped = world.run("tenure logs").stdout;
    assert_printable(&piped);
    assert_eq!(spoken(&piped).len(), 5);
    assert!(spoken(&piped).iter().all(|line| line.starts_with("a | ")) && piped.contains("a | hidden\n"), "{piped}");
    assert_printable(&world.run("tenure logs --json").stdout);

    let (_logs, mut terminal) = world.command("tenure logs").without_env("NO_COLOR").start_in_terminal();
    let screen = terminal.expect("plain");
    assert!(screen.contains("\x1b[8mhidden\x1b[0m\n"), "{screen:?}");
    assert_printable(
        &["[36m", "[33m", "[8m", "[0m"].iter().fold(screen, |rest, it| rest.replace(&format!("\x1b{it}"), "")),
    );
}

fn sequences_are_dropped_and_a_redrawn_line_shows_its_last_part(world: &World) {
    speaker(world, "a");
    let lines = [
        ("\x1b[?25h\x1bc\x1b(Bshown\x1b[K", "shown"),
        ("10%\r50%\r100%\r\x1b[K", "100%"),
        ("-\x1b[1G\x1b[0Kdone", "done"),
        ("\x1b]8;;http://é\x1b\\link\x1b]8;;\x07", "link"),
        ("\x1b\x1b[K[2Jé\x1b]0;open\x1bé", "\\u{1b}[2Jé\\u{1b}]0;open\\u{1b}é"),
    ];
    speak(world, "a", &lines.map(|(written, _)| format!("{written}\n")).concat());
    assert_eq!(spoken(&world.run("tenure logs").stdout), lines.map(|(_, shown)| format!("a | {shown}")));
}

fn names_are_coloured_only_on_a_terminal(world: &World) {
    speaker(world, "a");
    speaker(world, "b");
    speak(world, "a", "\x1b[31mred\x1b[0m\n");
    speak(world, "b", "end\n");
    let screen = |no_color: &str| {
        let (_logs, mut terminal) = world.command("tenure logs -n 1").env("NO_COLOR", no_color).start_in_terminal();
        terminal.expect("end\n")
    };
    assert_eq!(screen(""), "\x1b[36ma |\x1b[0m \x1b[31mred\x1b[0m\x1b[0m\n\x1b[33mb |\x1b[0m ");
    assert_eq!(screen("1"), "a | red\nb | ");
    world.run("tenure logs -n 1").prints("a | red\nb | end\n");
    world.run("tenure logs a -n 1").prints("\x1b[31mred\x1b[0m\n");
}

/// An earlier release appends to a log, and replaces it, with no regard to the times beside it.
fn a_log_without_times_still_reads(world: &World) {
    super::serve(world, "exec fixture idle");
    world.run("tenure stop web --session a").exits(0);
    let log = log_folder(world).join("log");
    let old = format!("tenure: generation 2 started at {:.3}\nuntimed\n", jiff::Timestamp::now());
    world.run("tenure serve db --session a --ready log:^ready -- fixture idle").exits(0);
    fs::write(&log, fs::read_to_string(&log).unwrap() + &old).unwrap();
    let entries =
        |options: &str| world.run(format!("tenure logs --session a --json {options}")).json()["entries"].clone();
    let all = entries("");
    assert!(all[2]["time"].is_string(), "{all}");
    assert_eq!(all[4], json!({"name": "web", "time": null, "text": "untimed"}));
    assert_eq!(all[5]["name"], "db");

    // It has one log of a name for all places.
    let placeless = world.state().join("sessions/c/services/old");
    fs::create_dir_all(&placeless).and_then(|()| fs::write(placeless.join("log"), "kept\n")).unwrap();
    world.command("tenure logs").env("TENURE_SESSION", "c").run().prints("old | kept\n");

    fs::write(&log, "other\n".repeat(50)).unwrap();
    let all = entries("web --timestamps");
    assert!(all.as_array().unwrap().iter().all(|entry| entry["time"].is_null()), "{all}");
    super::logs(world, "--timestamps --tail 1").prints(&format!("{:24} other\n", "-"));
    for file in log.parent().unwrap().read_dir().unwrap().flatten() {
        if file.file_name().to_string_lossy().starts_with("times.") {
            fs::write(file.path(), (0..999u32).map(|index| (index % 3 * 127) as u8).collect::<Vec<_>>()).unwrap();
        }
    }
    assert_eq!(entries("web --timestamps").as_array().unwrap().len(), 50);
}

fn times_survive_a_rotation(world: &World) {
    let line = "x".repeat(999);
    super::serve(world, &format!("yes {line} | head -n 10000; exec fixture idle"));
    assert_eq!(times_files(world).len(), 2);
    let output = super::logs(world, "--timestamps").stdout;
    let mut lines = output.lines();
    assert!(lines.next().unwrap().contains("earlier output was cut"));
    let times: Vec<jiff::Timestamp> = lines.map(|line| line[..24].parse().unwrap()).collect();
    assert!(times.len() > 4000 && times.is_sorted());
}

#[cfg(target_os = "linux")]
fn a_follower_sleeps_until_there_is_output(world: &World) {
    speaker(world, "a");
    let mut follower = world.command("tenure logs --follow").start();
    follower.expect("a | tenure: generation 1 started");
    follower.process.wait_until_asleep();
    speak(world, "a", "hello\n");
    follower.expect("a | hello");
}
