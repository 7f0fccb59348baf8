//! What a client sends to a hook. A field of an unexpected type reads as absent.

use std::time::Duration;

use serde_json::Value;

use super::client::{Client, Moment};
use crate::model::record::{Exit, Outcome};
use crate::model::signal::Signal;

pub(super) struct Event {
    pub client: Client,
    pub moment: Moment,
    json: Value,
}

/// A shell command that has ended, by its client's account.
#[derive(Debug, PartialEq)]
pub(super) struct Finished {
    pub line: String,
    pub outcome: Outcome,
    pub exit: Option<Exit>,
    pub took: Option<Duration>,
}

impl Finished {
    pub fn with_exit(line: &str, exit: Exit) -> Self {
        let outcome = if exit.status() == 0 { Outcome::Succeeded } else { Outcome::Failed };
        Self { line: line.into(), outcome, exit: Some(exit), took: None }
    }

    fn without_exit(line: &str, outcome: Outcome) -> Self {
        Self { line: line.into(), outcome, exit: None, took: None }
    }
}

impl Event {
    /// `None` for an event that is of no concern here.
    pub fn new(client: Client, json: Value) -> Option<Self> {
        let (_, moment) = *client.events().iter().find(|(name, _)| json["hook_event_name"] == *name)?;
        let is_about_a_tool = matches!(moment, Moment::BeforeShell | Moment::AfterShell);
        (!is_about_a_tool || json["tool_name"] == client.shell_tool()).then_some(Self { client, moment, json })
    }

    pub fn text(&self, field: &str) -> Option<&str> {
        self.json[field].as_str().filter(|text| !text.is_empty())
    }

    pub fn shell_line(&self) -> Option<&str> {
        self.json["tool_input"]["command"].as_str()
    }

    /// The agent is stopping again, after a hook has held it back.
    pub fn was_held_back(&self) -> bool {
        self.json["stop_hook_active"] == true
    }

    /// `None` if the command runs on in the background, or the event does not say how it ended.
    pub fn finished(&self) -> Option<Finished> {
        let (line, input) = (self.shell_line()?, &self.json["tool_input"]);
        if input["run_in_background"] == true || input["is_background"] == true {
            return None;
        }
        let finished = match self.client {
            Client::Claude => self.by_claude(line),
            Client::Gemini => by_gemini(line, self.json["tool_response"]["llmContent"].as_str()?),
            // Its event has only the output. The status is in its transcript.
            Client::Codex => None,
        }?;
        Some(Finished { took: self.json["duration_ms"].as_u64().map(Duration::from_millis), ..finished })
    }

    fn by_claude(&self, line: &str) -> Option<Finished> {
        let response = &self.json["tool_response"];
        if self.json["is_interrupt"] == true || response["interrupted"] == true {
            return Some(Finished::without_exit(line, Outcome::Interrupted));
        }
        if self.json["hook_event_name"] == "PostToolUseFailure" {
            let code = || self.text("error")?.strip_prefix("Exit code ")?.split_whitespace().next()?.parse().ok();
            return Some(Finished {
                exit: code().map(Exit::with_code),
                ..Finished::without_exit(line, Outcome::Failed)
            });
        }
        if !response.is_object() || response["backgroundTaskId"].is_string() {
            return None;
        }
        Some(match response.get("returnCodeInterpretation") {
            // A status that is no failure and is not given, such as grep's 1.
            Some(_) => Finished::without_exit(line, Outcome::Succeeded),
            None => Finished::with_exit(line, Exit::with_code(0)),
        })
    }
}

/// The status follows the command's output, in lines of a fixed order, and is left out if it is 0.
fn by_gemini(line: &str, content: &str) -> Option<Finished> {
    let content = content.trim_start_matches("<untrusted_context>").trim_end_matches("</untrusted_context>").trim();
    let mut lines = content.strip_prefix("Output: ")?.lines().rev().peekable();
    let mut take = |label: &str| lines.next_if(|line| line.starts_with(label)).map(|line| &line[label.len()..]);
    let [_, _, signal, code] = ["Process Group PGID: ", "Background PIDs: ", "Signal: ", "Exit Code: "].map(&mut take);
    let signal = signal.filter(|signal| *signal != "0").map(|signal| signal.parse::<Signal>());
    Some(match (signal, code.map(str::parse)) {
        (Some(Ok(signal)), _) => Finished::with_exit(line, Exit::by_signal(signal)),
        (None, Some(Ok(code))) => Finished::with_exit(line, Exit::with_code(code)),
        (None, None) => Finished::with_exit(line, Exit::with_code(0)),
        (Some(Err(_)), _) | (None, Some(Err(_))) => Finished::without_exit(line, Outcome::Failed),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn geminis_status_is_read_from_the_end_of_its_account() {
        let status = |content: &str| by_gemini("x", content).map(|finished| finished.exit.unwrap().status());
        assert_eq!(status("Output: Exit Code: 3\nok\nProcess Group PGID: 9"), Some(0));
        assert_eq!(status("<untrusted_context>\nOutput: no\nExit Code: 7\n</untrusted_context>"), Some(7));
        assert_eq!(status("Output: (empty)\nSignal: 9\nBackground PIDs: 4\nProcess Group PGID: 3"), Some(137));
        assert_eq!(status("Command was cancelled by user before it could complete."), None);
    }
}
