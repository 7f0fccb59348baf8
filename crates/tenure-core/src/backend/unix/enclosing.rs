//! Which workloads this process runs in.

use std::cmp::Reverse;

use tenure_sys::procfs::{self, Stat};

use crate::backend::darwin;
use crate::model::error::Result;
use crate::model::names::Id;
use crate::store::Store;
use crate::store::live::{Entry, Live};

/// Finds the workloads by ancestry, and then by cgroup. The environment is only a hint of where to look, except across
/// a PID namespace, where there is no ancestry to check it against.
pub(crate) fn enclosing(store: &Store) -> Result<Vec<Live>> {
    let ancestors = procfs::ancestors();
    let hint = std::env::var("TENURE_WORKLOAD").ok().and_then(|id| id.parse().ok());
    let hinted = store.with_enclosing(hint)?;
    // A sandbox on macOS lets no process rename itself, so a guard has the name of whichever program it runs in.
    let may_be_tracked = darwin::may_be_inside();
    let may_be_guard = |stat: &&Stat| may_be_tracked || ["tenure", "tenure-keeper"].contains(&&*stat.name);
    let guards: Vec<&Stat> = ancestors.iter().filter(may_be_guard).collect();
    let is_hinted = |guard: &&Stat| hinted.iter().any(|entry| entry.live.guards().any(|known| known == guard.identity));
    let all;
    let candidates = if guards.iter().all(is_hinted) {
        &hinted
    } else {
        all = store.entries()?;
        &all
    };
    let mut found: Vec<Live> = guards.iter().filter_map(|guard| guarded_by(guard, candidates, &ancestors)).collect();
    if may_be_tracked {
        found.extend(adopted_by(store, &ancestors, &found)?);
    }

    let cgroup = procfs::own_cgroup().unwrap_or_default();
    let by_cgroup = cgroup.rsplit('/').find_map(|part| part.strip_prefix("tenure-")?.parse::<Id>().ok());
    let beyond = hinted.into_iter().filter(|entry| entry.guarded && !entry.live.realm.same_pids(procfs::realm()));
    for entry in store.with_enclosing(by_cgroup)?.into_iter().chain(beyond) {
        if found.iter().all(|live| live.record.id != entry.live.record.id) {
            found.push(entry.live);
        }
    }
    Ok(found)
}

/// The tracked workloads that have this process, or an ancestor, as an orphan. Innermost first.
fn adopted_by(store: &Store, ancestors: &[Stat], found: &[Live]) -> Result<Vec<Live>> {
    let mut lineage = Vec::from_iter(procfs::own_stat());
    lineage.extend_from_slice(ancestors);
    let others = store.entries()?.into_iter().map(|entry| entry.live);
    let mut adopters: Vec<Live> = others
        .filter(|live| found.iter().all(|known| known.keeper != live.keeper) && darwin::has_adopted(live, &lineage))
        .collect();
    // One keeper can tend several kept programs.
    let is_ours = |live: &Live| lineage.iter().any(|stat| Some(stat.identity) == live.leader);
    adopters.sort_by_key(|live| Reverse((live.keeper.map(|keeper| (keeper.start, keeper.pid)), is_ours(live))));
    adopters.dedup_by_key(|live| live.keeper);
    Ok(adopters)
}

fn guarded_by(guard: &Stat, candidates: &[Entry], ancestors: &[Stat]) -> Option<Live> {
    let keeps = |live: &&Live| {
        // Front has the workload's processes only once the keeper has died.
        let in_charge = live.keeper == Some(guard.identity) || !live.keeper.is_some_and(procfs::is_running);
        in_charge && live.guards().any(|known| known == guard.identity)
    };
    // One keeper can tend several kept programs.
    let is_ours = |live: &&Live| ancestors.iter().any(|ancestor| Some(ancestor.identity) == live.leader);
    candidates
        .iter()
        .map(|entry| &entry.live)
        .filter(keeps)
        .max_by_key(|live| (is_ours(live), live.all_but.is_some()))
        .cloned()
}
