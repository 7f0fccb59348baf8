//! Arguments, variables, streams and statuses come through unchanged.

use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::{env, fs};

use super::fixture::units;
use super::world::{FIXTURE, Said, World};

super::tests![
    arguments_are_unchanged,
    variables_and_streams_are_unchanged,
    a_status_keeps_its_32_bits,
    a_script_is_found_on_the_path,
    a_script_is_given_no_command,
    a_line_for_the_shell_is_not_quoted_again,
    what_cannot_be_run_says_why,
];

fn echoed(words: &[OsString]) -> String {
    format!("{:?}", words.iter().map(units).collect::<Vec<_>>())
}

fn half_a_pair() -> OsString {
    OsString::from_wide(&[0x61, 0xD800])
}

fn arguments_are_unchanged(world: &World) {
    let program = world.path("a folder/a program.exe");
    fs::create_dir(program.parent().unwrap()).and_then(|()| fs::copy(env::current_exe()?, &program)).unwrap();
    let words = ["", "a b", "\"", "a\\\"b", "end\\", "a b\\", "\\\\x\\\\", "%PATH%", "^&|<>", "a\tb\nc", "é🦀", "*"];
    let words: Vec<OsString> = words.into_iter().map(Into::into).chain([half_a_pair()]).collect();
    let said = Said::by(world.tenure(&["run", "--"]).arg(&program).args(["fixture", "echo"]).args(&words));
    assert_eq!(said.exits(0).stdout.trim(), echoed(&words));
}

fn variables_and_streams_are_unchanged(world: &World) {
    let mut value = half_a_pair();
    value.push(" \"%x%\"=");
    let said = Said::by(world.tenure(&["run", "--", FIXTURE, "variable", "ODD"]).env("ODD", &value));
    assert_eq!(said.exits(0).stdout.trim(), format!("{:?}", Some(units(&value))));

    fs::write(world.path("input"), "one\r\ntwo\n\x1a.").unwrap();
    let input = fs::File::open(world.path("input")).unwrap();
    assert_eq!(Said::by(world.tenure(&["run", "--", FIXTURE, "cat"]).stdin(input)).stdout, "one\r\ntwo\n\x1a.");
}

fn a_status_keeps_its_32_bits(world: &World) {
    // 259 also means "still running", and the low byte of 256 is a success.
    for status in [256, 259, 0xC000_0005, u32::MAX] {
        world.run(&["run", "--", FIXTURE, "exit", &status.to_string()]).exits(status);
        let record = world.last_record();
        assert_eq!([&record["exit"]["code"], &record["tenure_exit"]], [status; 2]);
        assert_eq!(record["outcome"], "failed");
    }
}

/// A script that hands its arguments on, as npm's do, beside the one for another shell.
fn with_script(world: &World, file: &str, words: &[&str]) -> Said {
    let folder = world.path("some tools");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("tool"), "#!/bin/sh\n").unwrap();
    fs::write(folder.join(file), format!("@\"{}\" fixture %*\r\n", env::current_exe().unwrap().display())).unwrap();
    Said::by(world.tenure(&["run", "--", "tool"]).args(words).env("PATH", folder).env("SECRET", "x&echo>injected"))
}

fn a_script_is_found_on_the_path(world: &World) {
    fs::write(world.path("tool.bat"), "@echo>planted\r\n").unwrap();
    with_script(world, "tool.cmd", &["exit", "7"]).exits(7);
    with_script(world, "tool.bat", &["exit", "1000"]).exits(1000);
    assert!(!world.path("planted").exists(), "the current folder is not on the PATH");
}

fn a_script_is_given_no_command(world: &World) {
    let attacks =
        ["a&echo>injected", "\"&echo>injected&\"", "a\\\"&echo>injected", "|echo>injected", ">injected", "%SECRET%"];
    for word in attacks.into_iter().chain(["!SECRET!", "", "a b", "end \\", "50%", "(^)", "a=b,c;d"]) {
        let said = with_script(world, "tool.cmd", &["echo", word, "last"]);
        assert!(!world.path("injected").exists(), "{word}");
        assert_eq!(said.exits(0).stdout.trim(), echoed(&[word.into(), "last".into()]), "{word}");
    }
    with_script(world, "tool.cmd", &["echo", "a\necho>injected"]).exits(126).complains("line break");

    // The same line without Tenure's quoting does run the command.
    use std::os::windows::process::CommandExt;
    Said::by(world.command("cmd").raw_arg(r#"/d /s /c ""some tools\tool.cmd" echo a&echo>injected""#));
    assert!(world.path("injected").exists());
}

fn a_line_for_the_shell_is_not_quoted_again(world: &World) {
    let said = world.run(&["run", "--", "cmd", "/d", "/s", "/c", r#"echo "a b"&& exit 3"#]);
    assert_eq!(said.exits(3).stdout.trim(), r#""a b""#);
}

fn what_cannot_be_run_says_why(world: &World) {
    world.run(&["run", "--", "no-such-program"]).exits(127).complains("not found on PATH");
    assert_eq!(world.last_record()["outcome"], "not_started");
    world.run(&["run", "--", r".\missing.exe"]).exits(127).complains("no such file");
    fs::write(world.path("text.exe"), "MZ, but no program").unwrap();
    world.run(&["run", "--", r".\text.exe"]).exits(126).complains("cannot run");
    fs::write(world.path("short.cmd"), "@exit 0\r\n").unwrap();
    world.run(&["run", "--", r".\short", &"a".repeat(9000)]).exits(126).complains("longer than");
}
