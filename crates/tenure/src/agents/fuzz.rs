//! The fuzz targets for a hook's input, and for the shell lines in it.

use tenure_core::model::names::{Id, SessionName};
use tenure_core::model::record::{Exit, Outcome, Record};
use tenure_core::model::report::folders::{self, OnDisk};
use tenure_core::model::shell::Start;
use tenure_core::model::text::shell_word;
use tenure_core::model::time::Timestamp;
use tenure_core::model::{report, shell};
use tenure_sys::testing::Target;

use super::client::Client;
use super::event::{Event, Finished};
use super::kill_targets::{self, KillTarget};
use super::transcript;

pub(crate) const HOOK: Target = Target {
    name: "hook",
    seeds: &[
        r#"{"hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{"command":"pkill node"}}"#,
        r#"{"hook_event_name":"PostToolUse","tool_name":"Bash","tool_input":{"command":"x"},"duration_ms":5,
            "tool_response":{"interrupted":false,"returnCodeInterpretation":"none"}}"#,
        r#"{"hook_event_name":"PostToolUseFailure","tool_name":"Bash","tool_input":{"command":"x"},
            "error":"Exit code 7\nno","is_interrupt":false}"#,
        r#"{"hook_event_name":"AfterTool","tool_name":"run_shell_command","tool_input":{"command":"x"},
            "tool_response":{"llmContent":"Output: a\nExit Code: 7\nSignal: 0\nProcess Group PGID: 3"}}"#,
        r#"{"type":"item_completed","started_at_ms":1,"completed_at_ms":2,"cwd":"file:///a%20b",
            "item":{"type":"CommandExecution","exit_code":1,"command":["sh","-c","x"]}}"#,
        r#"{"timestamp":"2027-01-05T10:00:00Z","payload":{"type":"function_call_output","call_id":"a",
            "output":"Wall time: 0.01 seconds\nProcess exited with code 1\nOutput:\nno"}}"#,
    ],
    check: |input, _| {
        let Ok(json) = serde_json::from_slice::<serde_json::Value>(input) else { return };
        transcript::quick_failure_in(input);
        if let Some((finished, _)) = transcript::command_in(&json) {
            check_finished(&finished);
        }
        for client in [Client::Claude, Client::Codex, Client::Gemini, Client::OpenCode, Client::Copilot, Client::Cursor]
        {
            let Some(event) = Event::new(client, json.clone()) else { continue };
            _ = (event.folder(), event.call());
            if let Some(finished) = event.finished() {
                check_finished(&finished);
            }
            if let Some(line) = event.shell_line() {
                kill_targets::of_line(line, Start::UNKNOWN);
            }
        }
    },
};

fn check_finished(finished: &Finished) {
    let failed = finished.exit.is_some_and(|exit| exit.status() != 0);
    assert!(!failed || finished.outcome == Outcome::Failed, "a failure was taken for something else");
}

pub(crate) const SHELL: Target = Target {
    name: "shell",
    seeds: &[
        "sudo -u web /usr/bin/fuser -KILL -kn tcp 3000 && npx -y kill-port@2 3000-3005",
        "kill \"`lsof -ti tcp:3000`\" $(pgrep -af \"next dev\") 2>/dev/null || killall -r 'n.*'",
        "PORT=3000; pid=$(lsof -ti:$PORT); if [ -n \"$pid\" ]; then kill \"${pid:-1}\"; fi",
        "a=kill; a=$a$a; for a in $a $a $a; do for a in $a $a $a; do kill $a; done; done",
        "ps aux | grep -i 'x' | awk '/y/ {print $2}' | while read p; do kill $p; done < <(ss -ltnp)",
        "bash <<'END'\nfuser -k 3000/tcp\nEND\neval 'fu''ser -k' $'\\x33'/tcp {a,b} $((1 + (2)))",
        "f() { case $1 in a|@(b)) tenure run -- pkill -x x ;; esac; }; [[ ! -e a && ( b =~ c ) ]]; ((i++)); a=(1 2)",
        "cd a || cd ~/b && find . -exec sh -c 'x' \\; ; cat <<END\n${a:-$(make ')')} `é`\nEND",
        "taskkill /F /IM node.exe; pwsh -c 'Get-NetTCPConnection -LocalPort 80 | Stop-Process'; cmd /c taskkill /PID 7",
        "tmux -L a kill-server; pm2 delete all; docker rm -f $(docker ps -q); echo $! >a.pid; kill -- -$(cat a.pid)",
        "set -eo pipefail; cd a && CI=1 npm run test 2>&1 | tail; git stash; tenure with web --name a -- pytest -q",
        "cd a; python -m b; make c; d # cd: a: No such file\nsh: d: not found\nmake: *** No rule to make target 'c'.  Stop.",
    ],
    check: |input, _| {
        let line = &String::from_utf8_lossy(input);
        assert!(
            kill_targets::of_line(line, Start::UNKNOWN).iter().all(|target| !matches!(target, KillTarget::Pid(..0)))
        );
        for (place, command) in shell::commands_from(line, Start::UNKNOWN).iter().enumerate() {
            assert!(command.sources.iter().chain(&command.input).all(|source| *source < place));
        }
        as_a_reported_line(line);
        assert_eq!(
            kill_targets::of_line(&format!("echo {}", shell_word(line)), Start::UNKNOWN),
            [],
            "quoted text was taken for a command"
        );
    },
};

/// The line is also its own output.
fn as_a_reported_line(line: &str) {
    let mut record = Record::blank(Id::from_random(0), SessionName::shared(), Timestamp::at(std::time::UNIX_EPOCH));
    record.command = vec!["sh".into(), "-c".into(), line.into()];
    (record.cwd, record.reported_by) = (Some("/shop".into()), Some("codex".into()));
    (record.outcome, record.exit) = (Outcome::Failed, Some(Exit::with_code(1)));
    report::summary::of(&record, &[]);
    folders::survey(&record, line, |path| if path.ends_with('a') { OnDisk::Nothing } else { OnDisk::NotKnown });
    let steps = report::line::steps_of(&record);
    for status in [1, 127] {
        report::not_found::find(&steps, status, line, |_| false);
    }
}

#[test]
fn the_seeds_pass() {
    HOOK.check_seeds();
    SHELL.check_seeds();
}
