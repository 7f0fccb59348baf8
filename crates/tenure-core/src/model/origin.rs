//! What a service was started from, kept in its state so that it can be compared with the disk later.
//!
//! It holds digests of the definition and never its values, since an environment holds secrets.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
pub(crate) use tenure_sys::confinement::Confinement;

use super::caps::{Limits, format_size};
use super::digest::Digest;
use super::error::Result;
use super::glob;
use super::names::Name;
use super::place::Folder;
use super::record::Record;
use super::sandbox::CallSandbox;
use super::slice::SliceName;
use super::spec::Spec;
use super::stack::Starter;
use super::url::UrlTemplate;

/// The same for all generations of one service.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Origin {
    /// The path of the folder that it was asked to start in.
    pub folder: OsString,
    /// `None` for a service of `tenure serve`.
    pub config: Option<Config>,
    pub tracked: Tracked,
    pub terms: Terms,
    /// The ports of other services that were filled in to its command or variables.
    pub addresses: BTreeMap<Name, u16>,
    /// The port in the stable URLs that were filled in, if any were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy_port: Option<u16>,
    /// The port of `--port`. The service is offered another if this one is taken.
    pub wanted_port: Option<u16>,
    pub offered_port: Option<u16>,
    /// Its command or variables have `{port}`, so it is meant to listen.
    pub uses_port: bool,
    /// Its `url`. This is the one value of the definition that is kept, since any caller may have to give it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<UrlTemplate>,
    pub ready_timeout: Option<Duration>,
    pub confinement: Confinement,
    /// The digest of the sandbox policy that its commands run under. Its guards are outside that sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_sandbox: Option<CallSandbox>,
    /// Only a service of a worktree's stack has one.
    #[serde(default)]
    pub starter: Option<Starter>,
    /// The term that it was started with. In a worktree's stack, each use starts that again.
    #[serde(default)]
    pub ttl: Option<Duration>,
    /// The entries of its file that it needs, however indirectly. None of them expires while it lives.
    #[serde(default)]
    pub needs: Vec<Name>,
}

/// An entry of a `tenure.toml`, as it was read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub salt: u64,
    /// A salted digest of each key's value.
    pub keys: BTreeMap<String, Digest>,
}

/// What the user has said about a service's code.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tracked {
    /// The globs of `sources`. An empty list says that no file matters.
    pub sources: Option<Vec<String>>,
    /// What they are relative to. `None` is the service's own folder.
    pub root: Option<OsString>,
    pub reloads: bool,
}

/// The protections and the monitoring that the caller asked for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub limits: Limits,
    pub slice: Option<SliceName>,
    pub fence: bool,
    pub strict_port: Option<u16>,
    /// It has a health test. The test itself may hold a secret.
    #[serde(default)]
    pub health: bool,
    #[serde(default)]
    pub watch: bool,
}

/// What one generation found on disk just before it started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub folder: Folder,
    /// `None` if it has no `sources`, or they could not be listed.
    pub sources: Option<Digest>,
    /// The root of the git worktree around the folder. A repository that is made there later is not asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<OsString>,
}

impl Config {
    /// The keys that were added, removed or given another value.
    pub fn changed_keys(&self, now: &Self) -> Vec<String> {
        let mut changed = Vec::new();
        for key in self.keys.keys().chain(now.keys.keys()) {
            if self.keys.get(key) != now.keys.get(key) && !changed.contains(key) {
                changed.push(key.clone());
            }
        }
        changed
    }
}

impl Tracked {
    /// From the flags of `serve`, where no glob means that none is declared.
    pub fn from_flags(globs: Vec<String>, reloads: bool) -> Result<Self> {
        for text in &globs {
            glob::check(text)?;
        }
        glob::check_all(&globs)?;
        Ok(Self { sources: if globs.is_empty() { None } else { Some(globs) }, root: None, reloads })
    }

    /// Whether the user has said enough for Tenure to restart the service unasked.
    pub fn is_declared(&self) -> bool {
        self.sources.is_some() || self.reloads
    }
}

impl Terms {
    pub fn of(spec: &Spec) -> Self {
        let strict_port = match &spec.service {
            Some(service) if service.strict_port => service.port,
            _ => None,
        };
        let health = spec.service.as_ref().is_some_and(|service| service.health.is_some());
        let watch = spec.service.as_ref().is_some_and(|service| service.watch);
        Self { limits: spec.limits, slice: spec.slice.clone(), fence: spec.fence, strict_port, health, watch }
    }

    /// The terms that the record of a service of the first release shows. It has no strict port, so
    /// that of `self` is taken as met if the service is on it.
    pub fn as_enforced(&self, service: &Record) -> Self {
        let held = &service.containment;
        Self {
            limits: held.limits,
            slice: held.slice.as_ref().and_then(|slice| slice.parse().ok()),
            fence: held.fence,
            strict_port: self.strict_port.and(service.port()),
            health: false,
            watch: false,
        }
    }

    /// The flags among these terms that a service with the terms `running` does not have. A flag
    /// that is left out asks for nothing.
    pub fn missing_from(&self, running: &Self) -> Vec<String> {
        fn lacks<T: PartialEq>(asked: Option<T>, running: Option<T>) -> Option<T> {
            if asked == running { None } else { asked }
        }
        let (asked, has) = (self.limits, running.limits);
        let flags = [
            lacks(asked.memory_bytes, has.memory_bytes).map(|bytes| format!("--memory {}", format_size(bytes))),
            lacks(asked.pids, has.pids).map(|pids| format!("--pids {pids}")),
            lacks(asked.cpus, has.cpus).map(|cpus| format!("--cpus {cpus}")),
            lacks(self.slice.as_ref(), running.slice.as_ref()).map(|slice| format!("--slice {}", slice.stem())),
            (self.fence && !running.fence).then(|| "--fence".into()),
            lacks(self.strict_port, running.strict_port).map(|port| format!("--port {port} --strict-port")),
            (self.health && !running.health).then(|| "--health".into()),
            (self.watch && !running.watch).then(|| "--watch".into()),
        ];
        flags.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_term_that_is_asked_for_can_be_missing() {
        let capped = Terms { limits: Limits { pids: Some(9), ..Limits::default() }, fence: true, ..Terms::default() };
        assert_eq!(capped.missing_from(&Terms::default()), ["--pids 9", "--fence"]);
        assert!(capped.missing_from(&capped).is_empty() && Terms::default().missing_from(&capped).is_empty());
    }

    #[test]
    fn a_sandbox_is_tighter_than_the_host_and_not_the_other_way_round() {
        let host = Confinement { namespaces: vec!["a".into()], in_host_pid_namespace: true, ..Confinement::default() };
        let sandboxes = [
            Confinement { namespaces: vec!["b".into()], in_host_pid_namespace: false, ..host.clone() },
            Confinement { no_new_privileges: true, ..host.clone() },
            Confinement { seccomp_filters: 1, ..host.clone() },
        ];
        for sandbox in sandboxes {
            assert!(sandbox.is_tighter_than(&host));
            assert!(!host.is_tighter_than(&sandbox) && !sandbox.is_tighter_than(&sandbox));
        }
    }
}
