//! When a conversation's shell calls ran, by the clock that processes have their starts in. For a process whose
//! variables don't tell, that is the only sign of who started it.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use tenure_core::api::caller::Caller;
use tenure_core::api::conversation::Conversation;
use tenure_core::model::names::stable_hash;
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use crate::agents::client::EventKind;
use crate::agents::event::Event;

const BEGAN: &str = "began";
const ENDED: &str = "ended";

/// The clock starts again with each boot, and several conversations may work in one session.
fn topic(event: &Event) -> String {
    let id = event.text("session_id").unwrap_or_default();
    format!("calls-{:016x}", stable_hash(id.bytes().chain(procfs::realm().boot.bytes())))
}

/// Notes that the event's call begins or has ended. The hook's own start gives the time.
pub(in crate::agents) fn note(caller: &Caller, event: &Event) {
    let edge = match event.kind {
        EventKind::BeforeShell => BEGAN,
        EventKind::AfterShell => ENDED,
        _ => return,
    };
    if let Some(hook) = procfs::own_stat().log_failure()
        && let Some(conversation) = Conversation::of(caller).log_failure()
    {
        let line = format!("{:x} {} {edge}", event.call(), hook.identity.start);
        conversation.add_note(&topic(event), &line).log_failure();
    }
}

/// A call with no end is left out, since it may have been denied.
pub(super) fn read(caller: &Caller, event: &Event) -> Vec<RangeInclusive<u64>> {
    let Some(conversation) = Conversation::of(caller).log_failure() else { return Vec::new() };
    let Some(notes) = conversation.notes(&topic(event)).log_failure() else { return Vec::new() };
    let (mut open, mut calls) = (HashMap::new(), Vec::new());
    for line in notes.lines() {
        let [call, time, edge] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let Ok(time) = time.parse::<u64>() else { continue };
        if edge == BEGAN {
            open.insert(call, time);
        } else if edge == ENDED
            && let Some(began) = open.remove(call)
        {
            calls.push(began..=time);
        }
    }
    calls
}
