//! From samples to the lines of the list: sessions, their workloads, and each one's process tree.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use tenure_core::api::activity::{Activity, Sample};
use tenure_core::model::names::{Id, SessionName};
use tenure_core::model::process::Pid;
use tenure_core::model::status::Level;
use tenure_core::model::text::base_name;

use crate::cli::output;

const MAX_INDENT: usize = 16;

#[derive(Clone, PartialEq)]
pub(super) enum Subject {
    Session(SessionName),
    Workload(Id),
    Process(Id, Pid),
}

impl Subject {
    pub fn workload(&self) -> Option<&Id> {
        match self {
            Self::Session(_) => None,
            Self::Workload(id) | Self::Process(id, _) => Some(id),
        }
    }
}

pub(super) struct Row {
    pub subject: Subject,
    /// The branches that lead to it.
    pub indent: String,
    pub name: String,
    pub state: String,
    pub level: Level,
    pub lease: String,
    pub command: String,
    /// `None` where the processes can't be seen.
    pub load: Option<Load>,
}

#[derive(Default)]
pub(super) struct Load {
    /// In CPUs. `None` until there are two samples.
    pub cpu: Option<f64>,
    pub memory: u64,
    pub ports: BTreeSet<u16>,
}

/// The CPU that each process used between the last two samples.
#[derive(Default)]
pub(super) struct Meter {
    at: Option<Duration>,
    seconds: HashMap<(Pid, u64), f64>,
    rates: HashMap<Pid, f64>,
}

impl Meter {
    pub fn update(&mut self, activities: &[Activity], now: Duration) {
        let samples = || activities.iter().flat_map(processes);
        if let Some(elapsed) = self.at.replace(now).map(|before| (now - before).as_secs_f64()) {
            // A process that is new has used all of its CPU time since the last sample.
            let used =
                |sample: &Sample| sample.cpu_seconds - self.seconds.get(&(sample.pid, sample.start)).unwrap_or(&0.0);
            self.rates = samples().map(|sample| (sample.pid, used(sample).max(0.0) / elapsed)).collect();
        }
        self.seconds = samples().map(|sample| ((sample.pid, sample.start), sample.cpu_seconds)).collect();
    }

    fn total<'a>(&self, samples: impl IntoIterator<Item = &'a Sample>) -> Load {
        let mut load = Load::default();
        for sample in samples {
            if let Some(rate) = self.rates.get(&sample.pid) {
                load.cpu = Some(load.cpu.unwrap_or(0.0) + rate);
            }
            load.memory += sample.resident_bytes;
            load.ports.extend(&sample.ports);
        }
        load
    }
}

fn processes(activity: &Activity) -> &[Sample] {
    activity.processes.as_deref().unwrap_or_default()
}

pub(super) fn rows(activities: &[Activity], meter: &Meter, folded: &HashSet<Id>) -> Vec<Row> {
    let mut sessions: BTreeMap<&SessionName, Vec<&Activity>> = BTreeMap::new();
    for activity in activities {
        sessions.entry(&activity.record.session).or_default().push(activity);
    }
    let mut rows = Vec::new();
    for (session, members) in sessions {
        let is_seen = members.iter().all(|activity| activity.processes.is_some());
        let total = meter.total(members.iter().flat_map(|activity| processes(activity)));
        let load = is_seen.then(|| Load { ports: BTreeSet::new(), ..total });
        rows.push(Row { load, ..Row::new(Subject::Session(session.clone()), "", session.as_str()) });
        for activity in members {
            let is_folded = folded.contains(&activity.record.id);
            rows.push(workload(activity, meter, is_folded));
            if !is_folded {
                add_tree(&mut rows, activity, meter);
            }
        }
    }
    rows
}

impl Row {
    fn new(subject: Subject, indent: &str, name: &str) -> Self {
        Self {
            subject,
            indent: indent.into(),
            name: name.into(),
            state: String::new(),
            level: Level::Plain,
            lease: String::new(),
            command: String::new(),
            load: None,
        }
    }
}

fn workload(activity: &Activity, meter: &Meter, is_folded: bool) -> Row {
    let record = &activity.record;
    let (mark, lease, load) = if record.ended.is_some() {
        (" × ", None, Some(Load::default()))
    } else {
        let load = activity.processes.as_ref().map(|samples| meter.total(samples));
        (if is_folded { " ▸ " } else { " ▾ " }, output::time_left(record), load)
    };
    Row {
        state: activity.status.text.clone(),
        level: activity.status.level,
        lease: lease.unwrap_or_default(),
        command: output::command_for_table(record),
        load,
        ..Row::new(Subject::Workload(record.id.clone()), mark, record.title())
    }
}

/// Adds a row for each process. It does not recurse, since a tree can be as deep as the machine has processes.
fn add_tree(rows: &mut Vec<Row>, activity: &Activity, meter: &Meter) {
    let known: HashSet<Pid> = processes(activity).iter().map(|sample| sample.pid).collect();
    let mut children: HashMap<Option<Pid>, Vec<&Sample>> = HashMap::new();
    for sample in processes(activity) {
        children.entry(known.get(&sample.parent).copied()).or_default().push(sample);
    }
    let mut under = |parent, indent: String| {
        let siblings = children.remove(&parent).unwrap_or_default();
        siblings.into_iter().rev().enumerate().map(move |(place, sample)| (sample, indent.clone(), place == 0))
    };
    let mut waiting: Vec<_> = under(None, "   ".into()).collect();
    while let Some((sample, indent, is_last)) = waiting.pop() {
        let (branch, trunk) = if is_last { ("└ ", "  ") } else { ("├ ", "│ ") };
        let program = sample.command.split(' ').next().map(base_name).unwrap_or_default();
        let subject = Subject::Process(activity.record.id.clone(), sample.pid);
        rows.push(Row {
            state: sample.pid.to_string(),
            command: sample.command.clone(),
            load: Some(meter.total([sample])),
            ..Row::new(subject, &format!("{indent}{branch}"), program)
        });
        let deeper = if indent.chars().count() < MAX_INDENT { indent + trunk } else { indent };
        waiting.extend(under(Some(sample.pid), deeper));
    }
}
