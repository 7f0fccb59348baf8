//! Watches the ports of the services that a run is bound to, for a listener that comes and goes.
//!
//! No event tells an unprivileged process of a new listener, so a helper looks again and again.

use std::time::Duration;

use tenure_sys::fd::{self, Pipe};
use tenure_sys::helper;
use tenure_sys::process::Alone;

use super::ledger::Ledger;
use super::tree::Tree;
use crate::model::attribution::{Acceptance, Objection};
use crate::model::process::Pid;
use crate::net::binding::Binding;
use crate::store::Store;
use crate::store::mailbox::{self, Inbox};

const LOOK_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Lookout {
    pid: Pid,
    /// The place of a binding, and what was seen.
    objections: Inbox,
}

impl Lookout {
    /// Does nothing for a run that is bound to no service.
    pub fn post(alone: Alone, ledger: &Ledger<'_>, tree: &mut Tree<'_>) -> Option<Self> {
        let bindings = &ledger.attachments.bindings;
        let store = ledger.store().filter(|_| !bindings.is_empty())?;
        let (reader, writer) = fd::pipe().ok()?;
        fd::set_nonblocking(&reader).ok()?;
        let (store, bindings) = (store.clone(), bindings.clone());
        let pid = helper::start(alone, c"tenure-lookout", move || _ = watch(&store, bindings, &writer)).ok()?;
        tree.helpers.push(pid);
        Some(Self { pid, objections: Inbox::new(reader) })
    }
}

/// Reports at most a doubt and then a rejection for each service, so the pipe never fills.
fn watch(store: &Store, mut bindings: Vec<Binding>, pipe: &Pipe) -> Option<()> {
    let mut reported = vec![Acceptance::Accepted; bindings.len()];
    loop {
        for (place, (binding, so_far)) in bindings.iter_mut().zip(&mut reported).enumerate() {
            let objection = (*so_far != Acceptance::Rejected).then(|| binding.look_at_port(store)).flatten();
            if let Some(objection) = objection.filter(|objection| objection.verdict != *so_far) {
                *so_far = objection.verdict;
                mailbox::send(pipe, &(place, objection)).ok()?;
            }
        }
        helper::pause(LOOK_EVERY)?;
    }
}

/// Puts the attribution in the record. The run's tree has ended, and its helpers have not.
pub(super) fn attribute(alone: Alone, lookout: Option<Lookout>, ledger: &mut Ledger<'_>, tree: &Tree<'_>) {
    let mut bindings = std::mem::take(&mut ledger.attachments.bindings);
    let Some(store) = ledger.store().filter(|_| !bindings.is_empty()) else { return };
    let is_alive = |pid| tree.helpers.contains(&pid) && helper::is_at_work(pid);
    let was_watched = lookout.as_ref().is_some_and(|lookout| is_alive(lookout.pid));
    if let Some(mut lookout) = lookout {
        while let Some(seen) = lookout.objections.receive::<(usize, Objection)>().filter(|seen| !seen.is_empty()) {
            for (place, objection) in seen {
                bindings[place].object(Some(objection));
            }
        }
    }
    let conclude = |mut binding: Binding| {
        if !was_watched && binding.watches_port() {
            binding.object(Some(Objection::unknown("its port was not watched for the whole run")));
        }
        for sources in std::mem::take(&mut binding.sources) {
            // In another process, because a scan starts threads and the keeper may have to fork again.
            let changes = helper::apart(alone, c"tenure-sources", || sources.changes(store));
            binding.take_in(changes.unwrap_or_else(|error| Err(error.to_string())));
        }
        binding.conclude(store)
    };
    ledger.live.record.attribution = bindings.into_iter().map(conclude).collect();
}
