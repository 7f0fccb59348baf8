//! What began during a `session run` in a tmux or screen that an earlier one has kept. It outlives this session too.

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use crate::backend::leftovers;
use crate::guard::keeper::notice;
use crate::guard::keeper::tree::Tree;
use crate::model::names::SessionName;
use crate::model::record::Record;
use crate::model::time::Timestamp;
use crate::net::owner;
use crate::store::live::Live;

/// A line for each such server. `record` is that of the run, which has ended.
pub(in crate::guard) fn notices(tree: &Tree<'_>, record: &Record) -> Vec<String> {
    let mut lines = Vec::new();
    if !tree.plan.owns_session {
        return lines;
    }
    let Some(entries) = tree.store.as_ref().and_then(|store| store.entries().log_failure()) else { return lines };
    let Some(keeper) = procfs::own_stat().log_failure() else { return lines };
    for live in entries.iter().map(|entry| &entry.live).filter(|live| is_shared_multiplexer(live)) {
        // A server that this run has kept has a line already. One that it runs in is where the user works.
        let is_around = || procfs::ancestors().iter().any(|stat| Some(stat.identity) == live.keeper);
        if live.keeper == Some(keeper.identity) || is_around() {
            continue;
        }
        let mut new = Vec::new();
        for member in owner::members_of(live, &entries).unwrap_or_default() {
            if procfs::identity(member.pid()).is_some_and(|process| process.start >= keeper.identity.start) {
                new.push(member.pid());
            }
        }
        let new = leftovers::listing(new, record.arguments_omitted).ended;
        if let Some(lease) = live.record.as_retained()
            && !new.is_empty()
        {
            lines.push(notice::kept_daemon(&lease, &new, Timestamp::now()));
        }
    }
    lines
}

fn is_shared_multiplexer(live: &Live) -> bool {
    live.record.session == SessionName::shared()
        && live.record.name.as_ref().is_some_and(|name| ["tmux", "screen"].contains(&name.as_str()))
}
