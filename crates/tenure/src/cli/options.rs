//! The options of every verb that starts a workload.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use tenure_core::api::RecordFile;
use tenure_core::api::defaults::{Settings, parse_switch};
use tenure_core::model::caps::{parse_cpus, parse_memory, parse_pids};
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::keep::{self, KeepRule};
use tenure_core::model::network::parse_port;
use tenure_core::model::record::Backend;
use tenure_core::model::signal::Signal;
use tenure_core::model::slice::{SliceName, parse_slice};
use tenure_core::model::slot::Slot;
use tenure_core::model::spec::{OnExit, Spec, parse_backend};
use tenure_core::model::time::parse_duration;
use tenure_sys::process;

// These aliases hide the nesting from clap, which gives `Option<Option<_>>` and `Vec<Vec<_>>` meanings of their own.
type BackendOrAuto = Option<Backend>;
type OrNone<T> = Option<T>;
type KeepRules = Vec<KeepRule>;

// `shortcut/run.rs` fills this in without clap, so no flag may have a default that only clap knows.
#[derive(Args, Debug, Default, PartialEq)]
pub(super) struct RunOptions {
    /// Add a label to the record
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
    /// Write the record to this file, whole or not at all
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub events: EventOptions,
    /// Start the command in this folder; your session stays the same
    #[arg(long, value_name = "DIR", conflicts_with = "image")]
    pub cwd: Option<PathBuf>,
    /// Print nothing but errors
    #[arg(long, short)]
    pub quiet: bool,
    /// End each attempt after this long, such as 30s or 1h30m; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    /// The time between asking processes to stop and killing them [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub grace: Option<Duration>,
    /// The signal that asks them to stop [default: TERM]
    #[arg(long, allow_hyphen_values = true)]
    pub signal: Option<Signal>,
    /// Start the grace period when Tenure gets one of these signals; others are only passed on [default: TERM,HUP]
    #[arg(long, value_name = "SIGNAL,…", value_delimiter = ',')]
    pub stop_on: Vec<Signal>,
    /// When the command exits, end its descendants, wait for them, or lease them to the session [default: kill; for a service, wait]
    #[arg(long, value_name = "kill|wait|session")]
    pub on_exit: Option<OnExit>,
    /// Exit 1 if the command succeeds and leaves processes running
    #[arg(long)]
    pub fail_on_leak: bool,
    /// End the workload when the process that started Tenure dies
    #[arg(long)]
    pub die_with_parent: bool,
    /// Record these exit codes as success, besides 0
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    pub ok_codes: Vec<u32>,
    /// Run a failing command up to this many times in all
    #[arg(long, value_name = "N")]
    pub attempts: Option<u32>,
    /// The pause between attempts
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub backoff: Option<Duration>,
    /// Try again only after these statuses; a timeout is 124
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    pub retry_on: Vec<u32>,
    /// Lease this program instead of ending it; @daemons is tmux, sccache and the like
    #[arg(long, value_name = "PROGRAM[=TTL]", value_parser = keep::parse_rules)]
    pub keep: Vec<KeepRules>,
    /// Have the kernel refuse signals from the command's tree to anything outside it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = parse_switch)]
    pub fence: Option<bool>,
    #[command(flatten)]
    pub network: NetworkOptions,
    /// On Windows, let a process that asks for it be born outside the job, where nothing ends it
    #[arg(long)]
    pub allow_breakaway: bool,
    /// Cap the whole tree's memory, swap included, such as 512M or 2G
    #[arg(long, value_name = "SIZE|none", value_parser = parse_memory, allow_hyphen_values = true)]
    pub memory: Option<OrNone<u64>>,
    /// Cap the number of its processes and threads
    #[arg(long, value_name = "N|none", value_parser = parse_pids, allow_hyphen_values = true)]
    pub pids: Option<OrNone<u64>>,
    /// Cap its CPU time to that of this many CPUs, such as 2 or 0.5
    #[arg(long, value_name = "N|none", value_parser = parse_cpus, allow_hyphen_values = true)]
    pub cpus: Option<OrNone<f64>>,
    /// Run in this systemd slice, such as agent or build
    #[arg(long, value_name = "NAME|none", value_parser = parse_slice)]
    pub slice: Option<OrNone<SliceName>>,
    /// Where the kernel can't enforce what was asked, sample or go without, and record that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = parse_switch)]
    pub best_effort: Option<bool>,
    /// Wait in line until fewer than N of your workloads hold this slot [default N: 1]
    #[arg(long, value_name = "NAME[=N]")]
    pub slot: Option<Slot>,
    /// What holds the processes: subreaper, cgroup, systemd, docker, kubernetes, darwin, job or auto [default: auto]
    #[arg(long, value_name = "NAME", value_parser = parse_backend)]
    pub backend: Option<BackendOrAuto>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required_unless_present = "image", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub image: super::image::ImageOptions,
    /// The `--ttl` of `serve`, which has defaults as the options here do.
    #[arg(skip)]
    ttl: Option<OrNone<Duration>>,
}

#[derive(Args, Debug, Default, PartialEq)]
pub(super) struct EventOptions {
    /// Append a line of JSON to this file, or to /dev/fd/N, at the start and at the end
    // The file is opened before the verb runs, so that every error reaches it.
    #[arg(long, value_name = "FILE")]
    pub events: Option<PathBuf>,
}

#[derive(Args, Debug, Default, PartialEq)]
pub(crate) struct NetworkOptions {
    /// On Linux, run in this worktree's own network, where every port is free
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = parse_switch)]
    pub private_ports: Option<bool>,
    /// Let these ports of the host through to that network
    #[arg(long = "share-port", value_name = "N,…", value_delimiter = ',', value_parser = parse_port, allow_negative_numbers = true)]
    pub share_ports: Vec<u16>,
}

impl NetworkOptions {
    pub fn settings(self) -> Settings {
        Settings { private_ports: self.private_ports, share_ports: Some(self.share_ports), ..Settings::default() }
    }
}

pub(super) fn parse_label(text: &str) -> Result<(String, String)> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or_else(|| Error::usage("write a label as KEY=VALUE"))?;
    Ok((key.into(), value.into()))
}

/// Does what a shell's `cd` does.
fn enter_folder(folder: &Path) -> Result<()> {
    let entered = std::env::set_current_dir(folder).and_then(|()| std::env::current_dir());
    let path = entered.map_err(|cause| Error::usage(format!("--cwd: cannot enter {}: {cause}", folder.display())))?;
    process::set_variable("PWD", Some(path.as_os_str())).cannot("set PWD")
}

impl RunOptions {
    pub fn with_ttl(self, ttl: Option<OrNone<Duration>>) -> Self {
        Self { ttl, ..self }
    }

    pub fn has_events(&self) -> bool {
        self.events.events.is_some()
    }

    /// `base` holds the verb's own defaults. The record's path is tried here, before anything starts.
    /// This process moves to `--cwd`, so the caller must have been identified already.
    pub fn resolve(self, base: Spec) -> Result<(Spec, Option<RecordFile>)> {
        let record_file = self.record.as_deref().map(RecordFile::open).transpose()?;
        if let Some(folder) = &self.cwd {
            enter_folder(folder)?;
        }
        let spec = Spec {
            command: self.command,
            labels: self.labels.into_iter().collect(),
            quiet: self.quiet,
            signal: self.signal.unwrap_or(base.signal),
            stop_on: if self.stop_on.is_empty() { base.stop_on } else { self.stop_on },
            on_exit: self.on_exit.unwrap_or(base.on_exit),
            fail_on_leak: self.fail_on_leak,
            die_with_parent: self.die_with_parent,
            allow_breakaway: self.allow_breakaway,
            ok_codes: self.ok_codes,
            attempts: self.attempts.unwrap_or(base.attempts),
            backoff: self.backoff.unwrap_or(base.backoff),
            retry_on: self.retry_on,
            slot: self.slot,
            ..base
        };
        let spec = self.image.apply(spec)?;
        let settings = Settings {
            timeout: self.timeout,
            grace: self.grace,
            backend: self.backend,
            fence: self.fence,
            keep: if self.keep.is_empty() { None } else { Some(self.keep.concat()) },
            best_effort: self.best_effort,
            memory: self.memory,
            pids: self.pids,
            cpus: self.cpus,
            slice: self.slice,
            ttl: self.ttl,
            ..self.network.settings()
        };
        Ok((settings.apply_with_defaults(spec)?, record_file))
    }
}
