//! How a shell command has ended. Each client has its own way of saying that.

use std::time::Duration;

use serde_json::Value;
use tenure_core::model::record::{Exit, Outcome};
use tenure_core::model::signal::Signal;

use super::Event;
use crate::agents::client::Client;

const IN_BACKGROUND: &str = "it ran in the background, where its status is not reported";
pub(in crate::agents) const NO_END: &str =
    "the client has not reported its end: it still runs, was cut off or was denied";
pub(in crate::agents) const NO_STATUS: &str = "the client did not report its status";

/// A shell command that has ended, by its client's account.
#[derive(Debug, PartialEq)]
pub(in crate::agents) struct Finished {
    pub line: String,
    pub outcome: Outcome,
    pub exit: Option<Exit>,
    pub took: Option<Duration>,
    pub reason: Option<&'static str>,
    /// What it printed, if it failed. This is never stored.
    pub output: String,
}

impl Finished {
    pub fn with_exit(line: &str, exit: Exit) -> Self {
        let outcome = if exit.status() == 0 { Outcome::Succeeded } else { Outcome::Failed };
        Self { exit: Some(exit), ..Self::without_exit(line, outcome) }
    }

    pub fn without_exit(line: &str, outcome: Outcome) -> Self {
        Self { line: line.into(), outcome, exit: None, took: None, reason: None, output: String::new() }
    }

    pub fn unknown(line: &str, reason: &'static str) -> Self {
        Self { reason: Some(reason), ..Self::without_exit(line, Outcome::Unknown) }
    }

    pub fn with_output(self, output: &str) -> Self {
        if self.outcome == Outcome::Failed { Self { output: output.into(), ..self } } else { self }
    }
}

impl Event {
    /// The outcome is unknown if the command runs on, or the event does not say how it ended.
    pub fn finished(&self) -> Option<Finished> {
        let (line, input) = (self.shell_line()?, &self.json["tool_input"]);
        let response = &self.json["tool_response"];
        let finished = match self.client {
            _ if input["run_in_background"] == true || input["is_background"] == true => {
                Finished::unknown(line, IN_BACKGROUND)
            }
            Client::Claude => self.by_claude(line),
            Client::Copilot => {
                by_copilot(line, self.json["tool_result"]["text_result_for_llm"].as_str().unwrap_or_default())
            }
            Client::Cursor => self.by_cursor(line),
            Client::OpenCode => by_code(line, &response["exit"], response["output"].as_str().unwrap_or_default()),
            Client::Gemini => {
                by_gemini(line, response["llmContent"].as_str().unwrap_or_default(), !response["error"].is_null())
            }
            // Codex's event has only the output. The status is in its transcript.
            Client::Codex => Finished::unknown(line, "Codex has no transcript to take its status from"),
        };
        Some(Finished { took: self.json["duration_ms"].as_u64().map(Duration::from_millis), ..finished })
    }

    fn by_claude(&self, line: &str) -> Finished {
        let response = &self.json["tool_response"];
        if self.json["is_interrupt"] == true || response["interrupted"] == true {
            return Finished::without_exit(line, Outcome::Interrupted);
        }
        if self.json["hook_event_name"] == "PostToolUseFailure" {
            let error = self.text("error").unwrap_or_default();
            let (first, output) = error.split_once('\n').unwrap_or((error, ""));
            let code = first.strip_prefix("Exit code ").and_then(|rest| rest.split_whitespace().next()?.parse().ok());
            let failed = Finished::without_exit(line, Outcome::Failed);
            return Finished { exit: code.map(Exit::with_code), ..failed }.with_output(output);
        }
        if !response.is_object() {
            Finished::unknown(line, NO_STATUS)
        } else if response["backgroundTaskId"].is_string() {
            Finished::unknown(line, IN_BACKGROUND)
        } else if response["returnCodeInterpretation"].is_string() {
            // The client took a nonzero status for success, such as grep's 1, and does not say which status it was.
            Finished::without_exit(line, Outcome::Succeeded)
        } else {
            failure_in(line, response).unwrap_or_else(|| Finished::with_exit(line, Exit::with_code(0)))
        }
    }

    fn by_cursor(&self, line: &str) -> Finished {
        if self.json["is_interrupt"] == true {
            return Finished::without_exit(line, Outcome::Interrupted);
        }
        match self.text("failure_type") {
            Some("timeout") => Finished::without_exit(line, Outcome::TimedOut),
            Some("error") => Finished::without_exit(line, Outcome::Failed),
            Some(_) => Finished::unknown(line, NO_STATUS),
            None => {
                let result: Value =
                    serde_json::from_str(self.text("tool_output").unwrap_or_default()).unwrap_or_default();
                by_code(line, &result["exitCode"], "")
            }
        }
    }
}

fn by_code(line: &str, code: &Value, output: &str) -> Finished {
    match code.as_i64().and_then(|code| code.try_into().ok()) {
        Some(code) => Finished::with_exit(line, Exit::with_code(code)).with_output(output),
        None => Finished::unknown(line, NO_STATUS),
    }
}

/// Claude Code has an event of its own for a failure. Another version, or another client that runs its hooks, may
/// say so in a field of the response instead.
fn failure_in(line: &str, response: &Value) -> Option<Finished> {
    let mut failure = None;
    for (name, value) in response.as_object()? {
        let has_failed = match name.replace('_', "").to_ascii_lowercase().as_str() {
            "exit" | "exitcode" | "exitstatus" | "returncode" | "code" if *value != 0 && !value.is_null() => {
                return Some(by_code(line, value, ""));
            }
            "status" => value.as_i64().is_some_and(|code| code != 0) || *value == "failed" || *value == "error",
            "error" | "iserror" | "failed" => !value.is_null() && *value != false && *value != "",
            "success" | "ok" => *value == false,
            _ => false,
        };
        if has_failed {
            failure = Some(Finished::without_exit(line, Outcome::Failed));
        }
    }
    failure
}

/// Copilot CLI calls every command a success. The status is in a last line of its own.
fn by_copilot(line: &str, content: &str) -> Finished {
    let (output, last) = content.rsplit_once('\n').unwrap_or(("", content));
    let ending = last.strip_prefix("<shellId: ").and_then(|rest| rest.rsplit_once(" completed with exit code "));
    match ending.and_then(|(_, code)| code.strip_suffix('>')?.parse().ok()) {
        Some(code) => Finished::with_exit(line, Exit::with_code(code)).with_output(output),
        None if last.starts_with("<command started in") => Finished::unknown(line, IN_BACKGROUND),
        None => Finished::unknown(line, NO_STATUS),
    }
}

/// The status follows the command's output, in lines of a fixed order, and is left out if it is 0.
fn by_gemini(line: &str, content: &str, has_error: bool) -> Finished {
    let content = content.trim_start_matches("<untrusted_context>").trim_end_matches("</untrusted_context>").trim();
    let Some(output) = content.strip_prefix("Output:") else {
        return if content.starts_with("Command was automatically cancelled") {
            Finished::without_exit(line, Outcome::TimedOut)
        } else if content.starts_with("Command was cancelled") {
            Finished::without_exit(line, Outcome::Interrupted)
        } else if content.starts_with("Command moved to background") {
            Finished::unknown(line, IN_BACKGROUND)
        } else {
            Finished::unknown(line, NO_STATUS)
        };
    };
    let mut lines = output.lines().rev().peekable();
    let mut take = |label: &str| lines.next_if(|line| line.starts_with(label)).map(|line| &line[label.len()..]);
    let [_, _, signal, code] = ["Process Group PGID: ", "Background PIDs: ", "Signal: ", "Exit Code: "].map(&mut take);
    let signal = signal.filter(|signal| *signal != "0").map(|signal| signal.parse::<Signal>());
    let finished = match (signal, code.map(str::parse)) {
        (Some(Ok(signal)), _) => Finished::with_exit(line, Exit::by_signal(signal)),
        (None, Some(Ok(code))) => Finished::with_exit(line, Exit::with_code(code)),
        (None, None) if !has_error => Finished::with_exit(line, Exit::with_code(0)),
        (None, None) | (Some(Err(_)), _) | (None, Some(Err(_))) => Finished::without_exit(line, Outcome::Failed),
    };
    let end = output.rfind("\nExit Code: ").unwrap_or(output.len());
    finished.with_output(&output[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_that_tells_of_a_failure_is_no_pass() {
        let outcome = |response: &str| {
            let json = format!(
                r#"{{"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {{"command": "pytest"}},
                    "tool_response": {response}}}"#
            );
            Event::new(Client::Claude, serde_json::from_str(&json).unwrap()).unwrap().finished().unwrap().outcome
        };
        for failed in [r#"{"exitCode": 1, "stdout": ""}"#, r#"{"is_error": true}"#, r#"{"success": false}"#] {
            assert_eq!(outcome(failed), Outcome::Failed, "{failed}");
        }
        assert_eq!(outcome(r#"{"exit_code": "1"}"#), Outcome::Unknown);
        for passed in ["{}", r#"{"stderr": "error", "exitCode": 0, "is_error": false, "error": null}"#] {
            assert_eq!(outcome(passed), Outcome::Succeeded, "{passed}");
        }
    }

    #[test]
    fn geminis_status_is_read_from_the_end_of_its_account() {
        let status = |content: &str| by_gemini("x", content, false).exit.map(Exit::status);
        assert_eq!(status("Output: Exit Code: 3\nok\nProcess Group PGID: 9"), Some(0));
        assert_eq!(status("<untrusted_context>\nOutput: no\nExit Code: 7\n</untrusted_context>"), Some(7));
        assert_eq!(status("Output: (empty)\nSignal: 9\nBackground PIDs: 4\nProcess Group PGID: 3"), Some(137));
    }

    #[test]
    fn an_account_of_geminis_without_a_status_is_no_pass() {
        let outcome = |content: &str, has_error| by_gemini("x", content, has_error).outcome;
        assert_eq!(outcome("Command was cancelled by user before it could complete.", false), Outcome::Interrupted);
        assert_eq!(outcome("Output: (empty)\nError: spawn bash ENOENT", true), Outcome::Failed);
        assert_eq!(outcome("A summary of the output.", false), Outcome::Unknown);
    }
}
