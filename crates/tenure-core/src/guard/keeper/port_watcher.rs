//! Watches the ports of the services that a run is bound to, for a listener that comes and goes.
//!
//! No event tells an unprivileged process of a new listener, so a helper looks again and again.

use std::time::Duration;

use tenure_sys::fd::Pipe;
use tenure_sys::helper;
use tenure_sys::log::LogFailure;

use super::helper::Helper;
use super::tree::Tree;
use crate::model::attribution::{Acceptance, Attribution, Objection};
use crate::net::binding::Binding;
use crate::role::Role;
use crate::store::Store;
use crate::wire;

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// It sends the index of a binding, and what it has seen there.
pub(super) type PortWatcher = Helper<(usize, Objection)>;

/// `None` for a run that is bound to no service, or if the helper can't be started.
pub(super) fn start(bindings: &[Binding], tree: &mut Tree<'_>) -> Option<PortWatcher> {
    if bindings.is_empty() {
        return None;
    }
    let (store, bindings) = (tree.store.clone()?, bindings.to_vec());
    Helper::start(Role::PortWatcher, tree, move |pipe| watch(&store, bindings, pipe)).log_failure()
}

/// It sends at most a doubt and then a rejection for each service, so the pipe never fills.
fn watch(store: &Store, mut bindings: Vec<Binding>, pipe: &Pipe) {
    let mut reported = vec![Acceptance::Accepted; bindings.len()];
    loop {
        for (index, binding) in bindings.iter_mut().enumerate() {
            if reported[index] == Acceptance::Rejected {
                continue;
            }
            let Some(objection) = binding.check_port(store) else { continue };
            if objection.verdict != reported[index] {
                reported[index] = objection.verdict;
                // A watcher that has ended early makes the verdict unknown, so nothing is lost in silence.
                if wire::send(pipe, &(index, objection)).is_err() {
                    return;
                }
            }
        }
        if helper::pause(LOOK_EVERY).is_none() {
            return;
        }
    }
}

/// The verdict on each service. The run's tree has ended, and its helpers have not.
pub(super) fn attribute(
    watcher: Option<PortWatcher>,
    mut bindings: Vec<Binding>,
    store: &Store,
    tree: &Tree<'_>,
) -> Vec<Attribution> {
    let mut was_watched = false;
    if let Some(mut watcher) = watcher {
        was_watched = tree.helpers.contains(&watcher.pid) && helper::is_running(watcher.pid);
        while let Some(seen) = watcher.receive().filter(|seen| !seen.is_empty()) {
            for (index, objection) in seen {
                bindings[index].object(Some(objection));
            }
        }
    }
    let mut attribution = Vec::new();
    for mut binding in bindings {
        if !was_watched && binding.watches_port() {
            binding.object(Some(Objection::unknown("its port was not watched for the whole run")));
        }
        for sources in std::mem::take(&mut binding.sources) {
            // A scan starts threads, and the keeper may have to fork again.
            let changes = Role::Sources.run_in_child(|| sources.changes(store));
            binding.record_source_changes(changes.unwrap_or_else(|error| Err(error.to_string())));
        }
        attribution.push(binding.conclude(store));
    }
    attribution
}
