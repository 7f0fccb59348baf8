//! What a relay and its container's init say to each other.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::container::ContainerSpec;
use crate::model::record::{Cleanup, Exit, Usage};
use crate::model::signal::Signal;
use crate::model::spec::{OnExit, Spec};
use crate::model::verdict::Refusal;
use crate::wire::Version;

/// Init's own deadline comes this long after the keeper's.
const LIFETIME_MARGIN: Duration = Duration::from_secs(10);
/// The variables that a workload is given, except `TENURE_HOME`, which is out of a container's reach.
const TASK_VARIABLES: [&str; 4] = ["TENURE_SESSION", "TENURE_WORKLOAD", "TENURE_ATTEMPT", "TRACEPARENT"];
const SERVICE_VARIABLES: [&str; 3] = ["TENURE_SERVICE", "TENURE_GENERATION", "TENURE_MARKER"];

/// The relay's first message. Neither command nor variables pass through the engine or the cluster, which would store them.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct InitConfig {
    /// After an upgrade, init is the newer program and the relay is still the older one.
    #[serde(default)]
    pub version: Version,
    pub command: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub signal: Signal,
    pub grace: Duration,
    pub on_exit: OnExit,
    /// After this long init ends the container by itself, in case the keeper is alive but stopped.
    pub lifetime: Option<Duration>,
    pub omit_arguments: bool,
}

/// What the relay asks of init.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum InitRequest {
    SignalCommand(Signal),
    SignalAll(Signal),
    /// The command has been asked to stop, so the grace period begins.
    WindDown,
    /// The connection of a `tenure exec` comes with this, as a descriptor.
    Exec,
}

/// What init reports to the relay.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum InitEvent {
    Here { net_namespace: u64 },
    Refused(Refusal),
    Exited { exit: Exit, out_of_memory: bool },
    Leftovers(Cleanup),
    Used(Usage),
}

/// The port that a service is told to listen on. A Compose service listens where its file says, and is told none.
pub(crate) fn port_inside(spec: &Spec) -> Option<u16> {
    let Some(ContainerSpec::Image(image)) = &spec.container else { return None };
    Some(image.port_inside(spec.service.as_ref()?.port?))
}

impl InitConfig {
    /// A variable that the caller has named without a value takes the relay's own, if it has one.
    pub fn new(spec: &Spec, command: Vec<OsString>, grace: Duration) -> Self {
        let mut named = Vec::new();
        if let Some(port) = port_inside(spec) {
            named.push(("PORT".to_owned(), Some(port.to_string())));
        }
        match &spec.container {
            Some(ContainerSpec::Image(image)) => named.extend_from_slice(&image.variables),
            Some(ContainerSpec::Exec(exec)) => named.extend_from_slice(&exec.variables),
            Some(ContainerSpec::Compose(_)) | None => {}
        }
        named.extend(TASK_VARIABLES.map(|name| (name.to_owned(), None)));
        if spec.service.is_some() {
            named.extend(SERVICE_VARIABLES.map(|name| (name.to_owned(), None)));
        }
        let mut variables = Vec::new();
        for (name, value) in named {
            if let Some(value) = value.map(OsString::from).or_else(|| std::env::var_os(&name)) {
                variables.push((name, value));
            }
        }
        Self {
            version: Version::CURRENT,
            command,
            variables,
            signal: spec.signal,
            grace,
            on_exit: spec.on_exit,
            lifetime: spec.timeout.map(|timeout| timeout + grace + LIFETIME_MARGIN),
            omit_arguments: spec.omit_arguments,
        }
    }
}

impl Usage {
    /// Adds what one attempt has used.
    pub(in crate::backend) fn add_attempt(&mut self, used: &Usage) {
        self.cpu_seconds = used.cpu_seconds.map(|seconds| seconds + self.cpu_seconds.unwrap_or(0.0));
        self.peak_memory_bytes = self.peak_memory_bytes.max(used.peak_memory_bytes);
    }
}
