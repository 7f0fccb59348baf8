//! `tenure show`: prints one workload's record.

use clap::Args;
use tenure_core::api::find::{self, Target};
use tenure_core::api::network;
use tenure_core::model::attribution::Attribution;
use tenure_core::model::error::Result;
use tenure_core::model::record::{Process, Record};

use super::table::{Cell, Tone, list};
use super::{Common, Format, output};

#[derive(Args)]
pub(super) struct Arguments {
    /// The workload; a name means the latest with that name
    #[arg(value_name = "ID|NAME")]
    target: Target,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let record = find::record(&caller, &arguments.target)?;
    arguments.format.print(&record, || describe(&record, network::is_caller_inside(&caller)))?;
    Ok(0)
}

#[derive(Default)]
struct Fields(Vec<[Cell; 2]>);

impl Fields {
    /// One line for each value, and none if there is none.
    fn add(&mut self, label: &str, values: impl IntoIterator<Item = impl std::fmt::Display>) {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        self.0.extend(labels.zip(values).map(|(label, value)| [Cell::toned(label, Tone::Heading), Cell::new(value)]));
    }
}

fn describe(record: &Record, is_reader_inside: bool) -> String {
    let mut fields = Fields::default();
    fields.add("Id", [&record.id]);
    fields.add("Name", &record.name);
    fields.add("Kind", [record.kind]);
    fields.add("Session", [&record.session]);
    fields.add("Inside", &record.parent);
    fields.add("Labels", record.labels.iter().map(|(key, value)| format!("{key}={value}")));
    fields.add("Command", [output::command(record)]);
    fields.add("Folder", &record.cwd);
    fields.0.push([Cell::toned("Outcome", Tone::Heading), output::outcome(record)]);
    fields.add("Reason", &record.reason);
    fields.add("Exit", record.exit);
    fields.add("Source", record.reported_by.as_ref().map(|client| format!("reported by {client}, not observed")));
    fields.add("Started", [format!("{} ({})", record.started, output::ago(record.started))]);
    fields.add("Took", output::duration(record));
    if record.attempts.len() > 1 {
        let attempts = record.attempts.iter();
        fields.add(
            "Attempts",
            attempts.map(|attempt| {
                let exit = attempt.exit.map_or("no exit".into(), |exit| exit.to_string());
                let why = attempt.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
                format!("{}  {exit}{why}", attempt.started)
            }),
        );
    }
    if let Some(lease) = &record.lease {
        fields.add("Generation", [lease.generation]);
        fields.add("URL", output::address(record, is_reader_inside));
        fields.add("Health", lease.health.map(|health| health.to_string().replace('_', " ")));
        if record.ended.is_none() {
            fields.add("Lease", output::time_left(record));
        }
    }
    fields.add("Against", record.attribution.iter().map(describe_attribution));
    if let Some(cleanup) = &record.cleanup {
        let process = |process: &Process| format!("{} (pid {})", process.command, process.pid);
        let unlisted = cleanup.ended_count.saturating_sub(cleanup.ended.len());
        fields.add("Cleanup", [cleanup.state]);
        let mut ended: Vec<_> = cleanup.ended.iter().map(process).collect();
        if unlisted > 0 {
            ended.push(format!("and {unlisted} more"));
        }
        fields.add("Ended", ended);
        fields.add("Survivors", cleanup.survivors.iter().map(process));
        if let Some(suspects) = &cleanup.suspects {
            fields.add("Suspects", suspects.iter().map(process));
        }
    }
    fields.add(
        "Retained",
        record.retained.iter().map(|lease| {
            format!(
                "{} ({}) in session {}",
                lease.name.as_ref().map_or("", |name| name.as_str()),
                lease.id,
                lease.session
            )
        }),
    );
    fields.add(
        "Back end",
        [format!("{}{}", record.containment.backend, if record.containment.fence { ", fenced" } else { "" })],
    );
    fields.add("Container", record.containment.container.as_ref().map(|it| format!("{:.12} of {}", it.id, it.image)));
    let containment = &record.containment;
    if containment.private_ports {
        fields.add("Ports", ["private"]);
        fields.add("Shared ports", &containment.shared_ports);
    }
    fields.add("Slice", &containment.slice);
    if !containment.limits.is_empty() {
        fields.add("Caps", [containment.limits]);
    }
    fields.add("Sampled", &containment.sampled);
    fields.add("Unenforced", &containment.unenforced);
    fields.add("CPU time", record.usage.cpu_seconds.map(|seconds| format!("{seconds:.2}s")));
    fields.add(
        "Peak memory",
        record.usage.peak_memory_bytes.map(|bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))),
    );
    if record.shortened {
        fields.add("Note", ["long lists and texts were shortened"]);
    }
    list(fields.0)
}

/// One line such as "web, generation 3, of session a, at 1f0c2d9a41be (dirty): accepted".
fn describe_attribution(service: &Attribution) -> String {
    let Attribution { name, session, generation, verdict, reason, build, fresh, .. } = service;
    let build = build.as_ref().map_or(String::new(), |build| {
        format!(", at {:.12}{}", build.commit, if build.dirty == Some(true) { " (dirty)" } else { "" })
    });
    let why = reason.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
    let fresh = match fresh {
        Some(true) => ", fresh",
        Some(false) => ", stale",
        None => "",
    };
    format!("{name}, generation {generation}, of session {session}{build}{fresh}: {verdict}{why}")
}
