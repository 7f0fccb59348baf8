//! The command gets what it would have got from its caller, and the caller keeps what is its own.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            arguments_arrive_byte_for_byte,
            the_program_is_found_as_env_finds_it,
            options_after_the_command_are_the_commands,
            the_environment_gains_only_what_is_promised,
            group_session_folder_limits_and_umask_are_the_callers,
            the_signal_mask_and_ignored_signals_are_the_callers,
            an_ignored_sigchld_does_not_lose_the_status,
            descriptors_are_the_callers,
            closed_standard_descriptors_stay_closed,
            a_command_substitution_returns_at_once,
            a_reader_sees_the_end_when_the_command_closes_its_output,
            a_writer_gets_sigpipe_when_its_reader_leaves,
            a_closed_stderr_pipe_does_not_change_the_status,
            children_that_front_started_with_are_left_alone,
            their_orphans_are_left_alone_when_the_keeper_is_lost,
        ]
        .on_each_backend(),
    );
    let tests = tests![a_logger_on_stderr_gets_the_notice].needs(Need::Program("bash"));
    suite.add(tests.on_each_backend());
}

fn arguments_arrive_byte_for_byte(world: &World) {
    let arguments: [&[u8]; 7] = [b"", b"$$ %h \"$0\"", b"\xff\xfe", b"a b", b"${HOME} {port}", b"--", b"line\nend\\"];
    // With no `#!` line, which `execvp` makes up for by running a shell.
    world.write("a script", r#"printf '%s\0' "$@" >arguments"#);
    world.sh("chmod +x 'a script'").run().exits(0);
    let launch = world.command("tenure run --").arg(world.path("a script"));
    let launch = arguments.iter().fold(launch, |launch, bytes| launch.arg(OsStr::from_bytes(bytes)));
    launch.run().exits(0).is_quiet();
    let expected = arguments.map(|bytes| [bytes, b"\0"].concat()).concat();
    assert_eq!(fs::read(world.path("arguments")).unwrap(), expected);
    assert_includes(&world.last_record(), json!({"outcome": "succeeded"}));
}

fn the_program_is_found_as_env_finds_it(world: &World) {
    let folders = "mkdir plain bare broken folder folder/it; touch plain/it file; echo 'echo here \"$@\"' >it; \
        echo 'echo bare \"$@\"' >bare/it; echo '#!/no/such' >broken/it; chmod +x it bare/it broken/it";
    world.sh(folders).run().exits(0);
    let mut statuses = Vec::new();
    for path in ["plain:bare", "file:folder:broken:bare", "plain:missing", "missing:file", "missing::bare", "broken"] {
        let outcome = |wrapper: &str, words: &str| {
            world.sh(format!("w=$(command -v {wrapper}); PATH={path} \"$w\" {words} it a; echo $?")).run().stdout
        };
        let expected = outcome("env", "");
        assert_eq!(outcome("tenure", "run --"), expected, "{path}");
        statuses.push(expected);
    }
    assert_eq!(statuses[..2], ["bare a\n0\n"; 2]);
}

fn options_after_the_command_are_the_commands(world: &World) {
    let finished = world.run("tenure run --quiet printf %s, --timeout x -- --help");
    finished.exits(0).prints("--timeout,x,--,--help,");
}

fn the_environment_gains_only_what_is_promised(world: &World) {
    let environment = |line| {
        let finished = world.command(line).env("ODD", OsStr::from_bytes(b"a=\xff")).run();
        Vec::from_iter(finished.exits(0).stdout.lines().map(String::from))
    };
    let mut expected = environment("env");
    let mut actual = environment("tenure run --session mine -- env");
    let id = format!("TENURE_WORKLOAD={}", text(&world.last_record()["id"]));
    expected.extend([id, "TENURE_SESSION=mine".into(), "TENURE_ATTEMPT=1".into()]);
    if world.backend() == Backend::DARWIN {
        assert_eq!(actual.extract_if(.., |line| line.starts_with("TENURE_KEEPERS=")).count(), 1);
    }
    expected.sort();
    actual.sort();
    assert_eq!(actual, expected);
}

fn group_session_folder_limits_and_umask_are_the_callers(world: &World) {
    let script = "umask 027; ulimit -Sn 100; exec tenure run -- sh -c 'umask; exec fixture tree'";
    let mut run = world.sh(script).start();
    run.expect("0027");
    let command = run.ready();
    let (caller, stat) = (run.process.pid, command.stat());
    assert_eq!((stat.group, stat.session), (caller, caller));
    assert_ne!(command.parent().stat().session, caller, "the keeper needs a session of its own");
    let folder = fs::read_link(format!("/proc/{}/cwd", command.pid)).unwrap();
    assert_eq!(folder, fs::canonicalize(world.path("")).unwrap());
    for process in [&command, &command.parent(), &run.process] {
        let limits = process.read("limits");
        let files = limits.lines().find_map(|line| line.strip_prefix("Max open files"));
        assert_eq!(files.unwrap().split_whitespace().next(), Some("100"));
    }
    run.say("0");
    run.finish().exits(0);
    assert_eq!(world.last_record()["open_files_limit"][0], 100);
}

fn the_signal_mask_and_ignored_signals_are_the_callers(world: &World) {
    for settings in [
        "",
        "ignore=PIPE",
        "ignore=CHLD",
        "ignore=INT ignore=QUIT ignore=HUP ignore=TERM ignore=TSTP ignore=TTOU",
        "block=CHLD block=TERM block=USR1 block=PIPE",
    ] {
        let look = "grep -E ^Sig(Blk|Ign) /proc/self/status";
        let without = world.run(format!("fixture with {settings} -- {look}"));
        let under = world.run(format!("fixture with {settings} -- tenure run -- {look}"));
        under.exits(0).is_quiet().prints(&without.exits(0).stdout);
    }
}

/// With CHLD ignored, the kernel reaps children unasked and their statuses are gone.
fn an_ignored_sigchld_does_not_lose_the_status(world: &World) {
    let line = "fixture with ignore=CHLD -- tenure run -- fixture tree own_session*3";
    let mut run = world.command(line).start();
    run.say("7");
    run.finish().exits(7);
    world.assert_nothing_left();
    assert_includes(&world.last_record(), json!({"exit": {"code": 7}}));
}

/// The descriptors of a `sleep` that `script` starts through `$runner`, as seen from outside.
fn descriptors(world: &World, script: &str, runner: &str) -> Vec<String> {
    let command = r#"sh -c 'echo ready $$ >&7; exec sleep $FOREVER'"#;
    let script = format!("exec 7>&1 <input >output 2>errors; {script} {runner} {command}");
    world.write("input", "");
    let mut run = world.sh(script).start();
    let sleep = run.ready();
    let is_asleep = || sleep.read("comm") == "sleep\n" && sleep.stat().state == 'S';
    eventually("the command sleeps", is_asleep);
    let entries = fs::read_dir(format!("/proc/{}/fd", sleep.pid)).unwrap().flatten();
    let open = entries.filter(|entry| entry.file_name() != "7");
    let open = open.map(|entry| format!("{:?} {:?}", entry.file_name(), fs::read_link(entry.path())));
    let open = open.collect();
    sleep.signal(Signal::KILL);
    run.finish().dies_of(Signal::KILL);
    open
}

fn assert_same_descriptors(world: &World, script: &str) {
    let under = descriptors(world, script, "tenure run --record record.json --");
    assert_eq!(under, descriptors(world, script, ""));
    assert_includes(&world.read_json("record.json"), json!({"exit": {"signal": "KILL"}}));
    assert_includes(&world.last_record(), json!({"exit": {"signal": "KILL"}}));
}

fn descriptors_are_the_callers(world: &World) {
    assert_same_descriptors(world, "exec");
    assert_same_descriptors(world, "exec 3<input 4>four 9>nine; exec");
}

fn closed_standard_descriptors_stay_closed(world: &World) {
    for closed in ["close=0", "close=1", "close=2", "close=0 close=1 close=2"] {
        assert_same_descriptors(world, &format!("exec fixture with {closed} --"));
    }
}

fn a_command_substitution_returns_at_once(world: &World) {
    let command = r#"sh -c 'exec 9>"$TETHER"; setsid sleep $FOREVER & echo hi'"#;
    let script = format!(r#"out=$(tenure run -- {command}); echo "[$out]""#);
    world.sh(script).run().exits(0).prints("[hi]\n");
    world.assert_nothing_left();
}

fn a_reader_sees_the_end_when_the_command_closes_its_output(world: &World) {
    let command = "sh -c 'exec >&- 3>&-; read go; exit 7'";
    let script = format!("exec tenure run -- {command} 3>&1 | {{ cat; echo end; }}");
    let mut run = world.sh(script).start();
    run.expect("end");
    assert_includes(&json!(world.live()), json!([{"outcome": "running"}]));
    run.say("go");
    run.finish().exits(0);
}

fn a_writer_gets_sigpipe_when_its_reader_leaves(world: &World) {
    world.sh("tenure run -- yes | head -n 1").run().exits(0).prints("y\n").is_quiet();
    assert_includes(&world.last_record(), json!({"exit": {"signal": "PIPE"}}));
}

fn a_closed_stderr_pipe_does_not_change_the_status(world: &World) {
    let broken_pipe = "mkfifo pipe; exec 3<>pipe 2>pipe 3<&-";
    let script = format!("{broken_pipe}; exec tenure run -- fixture tree own_session");
    let mut run = world.sh(script).start();
    run.say("7");
    run.finish().exits(7);
    world.assert_nothing_left();
    assert_includes(&world.last_record(), json!({"exit": {"code": 7}}));
}

/// Starts a run whose front has a child from before its exec, which then leaves an orphan.
/// Returns the run, its command, and those two bystanders.
fn start_beside_a_helper(world: &World) -> (Running, Process, [Process; 2]) {
    let script = r#"
        mkfifo first second
        bystander() { exec sh -c 'echo ready $$; exec sleep $FOREVER'; }
        { read go <first; (bystander &); read go <second; bystander; } &
        exec tenure run -- fixture tree double_fork"#;
    let mut run = world.sh(script).start();
    let command = run.ready();
    let bystanders = ["first", "second"].map(|gate| {
        world.sh(format!("echo >{gate}")).run().exits(0);
        run.ready()
    });
    (run, command, bystanders)
}

fn assert_untouched(world: &World, bystanders: [Process; 2]) {
    world.assert_nothing_left();
    for bystander in bystanders {
        assert!(!bystander.ends_within(millis(50)), "a bystander was ended");
        bystander.signal(Signal::KILL);
    }
}

fn children_that_front_started_with_are_left_alone(world: &World) {
    let (mut run, _, bystanders) = start_beside_a_helper(world);
    run.say("7");
    let finished = run.finish();
    // A tracker can't tell whose the orphan is, and says so.
    let is_doubt = |line: &str| world.backend() == Backend::DARWIN && line.contains("left it running");
    assert!(finished.exits(7).stderr.lines().all(|line| !line.contains("sleep") || is_doubt(line)));
    assert_untouched(world, bystanders);
}

fn their_orphans_are_left_alone_when_the_keeper_is_lost(world: &World) {
    let (run, command, bystanders) = start_beside_a_helper(world);
    command.parent().signal(Signal::KILL);
    let finished = run.finish();
    assert_untouched(world, bystanders);
    finished.exits(2);
}

fn a_logger_on_stderr_gets_the_notice(world: &World) {
    let script = "exec tenure run -- fixture tree own_session 2> >(cat >log; echo complete >>log)";
    world.command("bash -c").arg(script).run().exits(0);
    let log = || fs::read_to_string(world.path("log")).unwrap_or_default();
    eventually("the logger has finished", || log().ends_with("complete\n"));
    assert!(log().starts_with("tenure: "), "{}", log());
}
