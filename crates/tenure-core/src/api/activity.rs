//! What the live workloads are doing at this moment: their processes, ports, CPU time and memory.

use std::collections::HashMap;

use serde::Serialize;
use tenure_sys::log::LogFailure;
use tenure_sys::{procfs, sockets};

use super::caller::Caller;
use super::list::{self, Listed};
use super::network;
use super::overview::{self, Staleness};
use crate::backend::walk::Member;
use crate::model::error::Result;
use crate::model::process::Pid;
use crate::model::record::Record;
use crate::model::status::Status;
use crate::model::text::clip;
use crate::net::owner;
use crate::net::private::Network;

const MAX_COMMAND: usize = 512;

#[derive(Serialize)]
pub struct Activity {
    pub record: Record,
    #[serde(skip)]
    pub status: Status,
    /// Each process comes after its parent. `None` if the processes can't be seen from here.
    pub processes: Option<Vec<Sample>>,
}

#[derive(Serialize)]
pub struct Sample {
    pub pid: Pid,
    pub parent: Pid,
    #[serde(skip)]
    pub start: u64,
    pub command: String,
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    /// The TCP ports that it listens on, in this network namespace.
    pub ports: Vec<u16>,
}

/// Samples the live workloads, oldest first. If the caller named a session, this covers that one and its descendants.
/// Otherwise it covers every session. With `staleness`, stale services are marked, and those that have just died follow.
pub fn sample(caller: &Caller, mut staleness: Option<&mut Staleness>) -> Result<Vec<Activity>> {
    // Every workload is listed, because the guards of a nested workload mark where the outer one's processes end.
    let entries = list::entries(caller, true)?;
    let mut listeners = sockets::listeners(None).log_failure().unwrap_or_default();
    for member in network::listeners::one_of_each_network(&entries, |_| true).into_values() {
        let listed = Network::of(caller.store()?, member).and_then(|inside| inside.listeners(None));
        listeners.extend(listed.log_failure().unwrap_or_default());
    }
    let ports: HashMap<u64, u16> = listeners.iter().map(|listener| (listener.inode, listener.address.port())).collect();
    let mut visible = caller.visible(caller.store()?);
    let (all, mut shown) = (caller.actor.named.is_none(), entries.clone());
    shown.retain(|entry| all || visible(&entry.live.record.session));
    if let Some(staleness) = &mut staleness {
        staleness.update(caller, &shown);
    }
    let mut activities = Vec::new();
    for entry in &shown {
        let listed = staleness.as_ref().map_or_else(|| Listed::of(entry), |staleness| staleness.listed(entry));
        let processes = owner::members_of(&entry.live, &entries)
            .map(|members| members.into_iter().filter_map(|member| sample_process(member, &ports)).collect());
        activities.push(Activity { record: listed.record, status: listed.status, processes });
    }
    if staleness.is_some() {
        for dead in overview::just_died(caller, all, &shown) {
            activities.push(Activity { record: dead.record, status: dead.status, processes: Some(Vec::new()) });
        }
    }
    Ok(activities)
}

fn sample_process(member: Member, ports: &HashMap<u64, u16>) -> Option<Sample> {
    let pid = member.pid();
    let (stat, (cpu, resident_bytes)) = (procfs::stat(pid)?, procfs::consumption(pid)?);
    let inodes = if ports.is_empty() { Vec::new() } else { procfs::socket_inodes(pid).unwrap_or_default() };
    let mut ports: Vec<u16> = inodes.iter().filter_map(|inode| ports.get(inode).copied()).collect();
    ports.sort_unstable();
    ports.dedup();
    let words = procfs::arguments(pid);
    let command = if words.is_empty() { format!("[{}]", stat.name) } else { words.join(" ") };
    Some(Sample {
        pid,
        parent: stat.parent,
        start: stat.identity.start,
        command: clip(&command, MAX_COMMAND).into(),
        cpu_seconds: cpu.as_secs_f64(),
        resident_bytes,
        ports,
    })
}
