//! Answers one hook event. Nothing here relies on an earlier event, which may never have been delivered.

use std::io::Read;

use serde_json::Value;
use tenure_core::api::caller::Caller;
use tenure_core::api::conversation::{Conversation, Ending};
use tenure_core::api::{self, say, session};
use tenure_core::model::authority::Standing;
use tenure_core::model::conversation;
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::names::{SessionName, stable_hash};
use tenure_core::model::process::Identity;
use tenure_core::model::record::Outcome;
use tenure_sys::log::LogFailure;

use super::client::{Client, EventKind};
use super::event::Event;
use super::{briefing, client_process, kills, reported, sender, stop_summary};

/// An event holds a command's output, which clients cut far shorter than this.
const MAX_EVENT: u64 = 16 << 20;

/// What to print for the event on `input`, if anything.
pub(crate) fn answer(client: Client, named: Option<SessionName>, input: impl Read) -> Result<Option<Value>> {
    let mut bytes = Vec::new();
    input.take(MAX_EVENT).read_to_end(&mut bytes).cannot("read the event")?;
    let json = parse(&bytes).cannot("read the event as JSON of at most 16 MiB")?;
    let Some(event) = sender::event(client, json) else { return Ok(None) };
    let client = event.client;
    let own = event.text("session_id").map(|id| SessionName::for_conversation(client.name(), id));
    let caller = Caller::in_conversation(named, conversation_of(&event))?;
    // A client that was started by another client works in the outer one's session, and must not end that session.
    let is_own = caller.actor.standing == Standing::Conversation && own.as_ref() == Some(caller.scope());
    let process = if is_own { client_process::find_client(client) } else { None };
    // If either of these fails, the event is still answered.
    let has_entered =
        caller.require_state_folder().and_then(|()| session::enter(&caller)).inspect_err(|error| say(error)).is_ok();
    // Every copy of the hook judges a kill, so that a mistake here lets none through. The rest is done once.
    let is_copy = has_entered && event.may_have_copies() && !is_first_to_get(&caller, &event, &bytes);
    let keeps_records = has_entered && !is_copy;
    if keeps_records {
        if let Err(error) = record_and_watch(&caller, &event, process) {
            say(error);
        }
        kills::call_times::note(&caller, &event);
    }

    Ok(match event.kind {
        EventKind::Start | EventKind::SubagentStart if is_copy => None,
        EventKind::Start | EventKind::SubagentStart => Some(client.tell(event.kind, &briefing::text(&caller, &event))),
        EventKind::BeforeShell => {
            api::sandbox::settle_ended(&caller, event.shell_line().unwrap_or_default()).log_failure();
            let objection = kills::objection(&caller, &event, conversation_of(&event));
            if keeps_records
                && objection.is_none()
                && let Err(error) = reported::note_start(&caller, &event)
            {
                say(error);
            }
            objection.map(|why| client.deny(&why))
        }
        EventKind::Stop if !event.was_stop_blocked() => {
            stop_summary::unreported(&caller)?.map(|summary| client.block_stop(&summary))
        }
        EventKind::AfterShell | EventKind::Stop | EventKind::End => None,
    })
}

/// A client that cuts output short in the middle of a character sends half of a surrogate pair, which
/// the parser refuses. The event must not be lost over that.
fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes).or_else(|error| {
        let Ok(surrogate) = regex_lite::Regex::new(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}") else { return Err(error) };
        serde_json::from_str(&surrogate.replace_all(&String::from_utf8_lossy(bytes), r"\ufffd"))
    })
}

/// Whether no other copy of the hook has had this event. When in doubt it is true, since a failure that is recorded
/// twice is better than one that is lost.
fn is_first_to_get(caller: &Caller, event: &Event, bytes: &[u8]) -> bool {
    // Two clients that resume one conversation send the same event.
    let client = std::env::var("CLAUDE_PID").unwrap_or_default();
    let key = stable_hash(bytes.iter().copied().chain(client.bytes()));
    let finished = if event.kind == EventKind::AfterShell { event.finished() } else { None };
    let ending = match finished {
        Some(finished) if finished.outcome == Outcome::Succeeded => Ending::Pass,
        Some(_) => Ending::NoPass,
        None => Ending::None,
    };
    let claimed = Conversation::of(caller).and_then(|conversation| conversation.claim_event(key, ending));
    claimed.log_failure().unwrap_or(true)
}

/// The session that the client's shell commands take from their environment.
fn conversation_of(event: &Event) -> Option<SessionName> {
    conversation::session(|client, variable| {
        if client == event.client.name()
            && let Some(stated) = event.text("session_id")
        {
            return Some(stated.into());
        }
        std::env::var(variable).ok()
    })
}

/// Records what has ended, and sees that the client is watched.
fn record_and_watch(caller: &Caller, event: &Event, process: Option<Identity>) -> Result<()> {
    caller.require_state_folder()?;
    // The client is watched even if its command can't be recorded.
    if let Err(error) = reported::follow(caller, event) {
        say(error);
    }
    match process {
        Some(process) => Conversation::of(caller)?.watch_client(process, event.kind == EventKind::End),
        None => Ok(()),
    }
}
