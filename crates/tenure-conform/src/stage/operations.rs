//! What a script can ask of the subject. A workload is named by its role: `a/web` is the workload
//! `web` of session A.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Running, Stage};
use crate::evidence::{Call, Claim, Completion, Declared, Exit, Halt, Started, Workload, is_within};
use crate::fixture::web::App;
use crate::fixture::{Behaviour, Server};
use crate::subject::{Ability, Operation, Record, Values};

/// Seconds between the attempts of a task.
pub const BACKOFF: f64 = 0.1;

#[derive(Default)]
pub struct Task {
    pub role: &'static str,
    pub command: Vec<String>,
    /// These two are left out for a subject that lacks them.
    pub timeout: Option<f64>,
    pub attempts: Option<usize>,
    pub traceparent: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Service {
    pub role: &'static str,
    pub port: u16,
    pub ttl: Option<f64>,
    /// Four processes instead of one.
    pub tree: bool,
    pub bare: bool,
    /// Pages for a browser, in place of the usual server.
    pub app: Option<App>,
}

impl Service {
    pub fn new(role: &'static str, port: u16) -> Self {
        Self { role, port, ..Self::default() }
    }
}

/// What a client would keep about a service, beside the fixture that really started for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lease {
    pub role: String,
    pub port: u16,
    pub generation: Option<u64>,
    pub marker: Option<String>,
    pub instance: usize,
}

impl Stage {
    /// Session names carry the label, for a subject whose names are global to the machine.
    pub(super) fn session_values(&self, session: &str) -> Values {
        let session = format!("{}-{session}", self.config.label);
        self.values().with("session", session)
    }

    pub(super) fn workload_values(&self, role: &str) -> Values {
        let (session, name) = role.split_once('/').unwrap_or((role, ""));
        let record = self.home.join(format!("record-{session}-{name}"));
        self.session_values(session).with("name", name).with("record", record.display())
    }

    fn seconds(&self, seconds: f64) -> f64 {
        self.ms(seconds) as f64 / 1000.0
    }

    /// The call's step is the task's role.
    pub fn start_task(&self, task: Task) -> Result<Running, Halt> {
        let adapter = &self.adapter.task;
        let mut options = Vec::new();
        if let (Some(seconds), Some(template)) = (task.timeout, &adapter.timeout) {
            options.extend(template.fill(&self.values().with("seconds", self.seconds(seconds))));
        }
        if let (Some(attempts), Some(template)) = (task.attempts, &adapter.retry) {
            let values = self
                .values()
                .with("attempts", attempts)
                .with("retries", attempts - 1)
                .with("seconds", self.seconds(BACKOFF))
                .with("milliseconds", self.ms(BACKOFF));
            options.extend(template.fill(&values));
        }
        let values = self.workload_values(task.role).with_list("options", options).with_list("command", task.command);
        let mut command = Vec::new();
        if let Some(parent) = task.traceparent {
            command = vec!["env".into(), format!("TRACEPARENT={parent}")];
        }
        command.extend(adapter.command.fill(&values));
        self.start(task.role, command)
    }

    pub fn run_task(&self, task: Task) -> Result<Call, Halt> {
        self.finish(self.start_task(task)?)?.returned()
    }

    /// A task that runs one fixture.
    pub fn task(&self, role: &'static str, behaviour: Behaviour) -> Result<Task, Halt> {
        let command = self.fixture(role, behaviour)?;
        Ok(Task { role, command, ..Task::default() })
    }

    /// What a service's fixture is to do.
    pub fn server(&self, service: Service) -> Behaviour {
        let marker = self.adapter.serve.as_ref().and_then(|serve| serve.marker.as_ref());
        let server =
            Server { port: service.port, marker_env: marker.map(|marker| marker.env.clone()), bare: service.bare };
        match service.app {
            Some(app) => Behaviour::App(server, app, self.home.clone()),
            None if service.tree => Behaviour::Tree(Behaviour::Serve(server).into()),
            None => Behaviour::Serve(server),
        }
    }

    /// The command line that asks for a lease.
    pub fn serve_command(&self, service: Service) -> Result<Vec<String>, Halt> {
        let serve = self.adapter.serve.as_ref().ok_or(Ability::Serve.not_run())?;
        let options = service
            .ttl
            .zip(serve.ttl.as_ref())
            .map(|(seconds, ttl)| ttl.fill(&self.values().with("seconds", self.seconds(seconds))));
        let values = self
            .workload_values(service.role)
            .with("port", service.port)
            .with_list("options", options.unwrap_or_default())
            .with_list("command", self.fixture(service.role, self.server(service))?);
        Ok(serve.command.fill(&values))
    }

    /// Leases a service and waits until it listens. The call's step is `serve ROLE`.
    pub fn serve(&self, service: Service) -> Result<Lease, Halt> {
        self.lease("serve", service, self.serve_command(service)?)
    }

    /// Restarts a service on its port.
    pub fn restart(&self, service: Service) -> Result<Lease, Halt> {
        let Some(restart) = &self.adapter.restart else {
            self.stop(service.role)?;
            return self.serve(service);
        };
        let values = self.workload_values(service.role).with("port", service.port);
        self.lease("restart", service, restart.command.fill(&values))
    }

    fn lease(&self, verb: &str, service: Service, command: Vec<String>) -> Result<Lease, Halt> {
        let Service { role, port, .. } = service;
        let earlier = self.receiver.starts().len();
        let step = format!("{verb} {role}");
        let call = self.call_for_success(&step, command)?;
        let Started { instance, .. } = self.await_start(role, earlier)?;
        let mut lease = Lease { role: role.to_owned(), port, generation: None, marker: None, instance };
        if let Some(serve) = &self.adapter.serve
            && let Some(marker) = &serve.marker
        {
            let json = call.json()?;
            let marker = marker.at.text(&json);
            lease.marker = Some(marker.map_err(|problem| format!("`{step}`: {problem}"))?);
            lease.generation = serve.generation.as_ref().and_then(|at| at.find(&json)?.as_u64());
        }
        Ok(lease)
    }

    /// Waits for a start of `role` after the first `earlier` starts of the trial.
    pub fn await_start(&self, role: &str, earlier: usize) -> Result<Started, Halt> {
        let started = self.wait_until(self.after(self.adapter.patience()), || {
            let mut starts = self.receiver.starts().into_iter().skip(earlier);
            starts.find(|started| started.role == role)
        })?;
        started.ok_or_else(|| format!("{role} never started").into())
    }

    /// Starts a task, and waits until `size` of its processes have reported.
    pub fn start_tree(&self, task: Task, size: usize) -> Result<Running, Halt> {
        let role = task.role;
        let limit = if self.can(Ability::Timeout) { task.timeout } else { None };
        let expires = limit.map(|seconds| self.after(seconds));
        let running = self.start_task(task)?;
        let complete = self.wait_until(self.after(self.adapter.patience()), || {
            let returned = self.has_returned(&running);
            let starts = self.receiver.starts();
            let complete = starts.iter().filter(|s| is_within(&s.role, role)).count() >= size;
            (complete || returned).then_some(complete)
        })?;
        let problem = format!("the {size} processes of {role} did not all start");
        match complete {
            Some(true) => Ok(running),
            Some(false) if expires.is_some_and(|expires| self.log.now() >= expires) => {
                let ending = self.finish(running)?.describe_end();
                Err(format!("{problem} within its timeout; {ending}; a slow machine needs a larger --time-scale")
                    .into())
            }
            Some(false) => Err(format!("{problem}; {}", self.finish(running)?.describe_end()).into()),
            None => Err(problem.into()),
        }
    }

    /// The call's step is `VERB ROLE`.
    fn operate(&self, verb: &str, role: &str, operation: &Operation, values: &Values) -> Result<Call, Halt> {
        self.call(&format!("{verb} {role}"), operation.command.fill(values))
    }

    pub fn stop(&self, role: &str) -> Result<Call, Halt> {
        let stop = self.adapter.stop.as_ref().ok_or(Ability::Stop.not_run())?;
        Ok(self.operate("stop", role, stop, &self.workload_values(role))?.succeeded()?)
    }

    pub fn renew(&self, role: &str, ttl: f64) -> Result<Call, Halt> {
        let renew = self.adapter.renew.as_ref().ok_or(Ability::Renew.not_run())?;
        let values = self.workload_values(role).with("seconds", self.seconds(ttl));
        Ok(self.operate("renew", role, renew, &values)?.succeeded()?)
    }

    fn lease_values(&self, lease: &Lease) -> Values {
        self.workload_values(&lease.role)
            .with("port", lease.port)
            .with("generation", lease.generation.unwrap_or_default())
            .with("marker", lease.marker.as_deref().unwrap_or_default())
    }

    /// Has the subject judge whether a lease still describes its port, if it can.
    pub fn validate(&self, lease: &Lease) -> Result<Option<Call>, Halt> {
        let Some(validate) = &self.adapter.validate else { return Ok(None) };
        self.operate("validate", &lease.role, validate, &self.lease_values(lease)).map(Some)
    }

    /// The subject's origin for this generation of a service. A browser goes there, so it must be local.
    pub fn pinned_origin(&self, lease: &Lease) -> Result<String, Halt> {
        let pinned = self.adapter.pinned.as_ref().ok_or(Ability::Pinned.not_run())?;
        let url = self.operate("pinned", &lease.role, pinned, &self.lease_values(lease))?.succeeded()?.stdout;
        let problem = || format!("`pinned` printed no http URL of a loopback host and port: {:.100}", url.trim());
        Ok(crate::http::local_origin(&url).ok_or_else(problem)?.to_owned())
    }

    /// Asks for a port on behalf of `session`. Whether the exit status says that it was denied.
    pub fn release(&self, session: &str, port: u16) -> Result<bool, Halt> {
        let release = self.adapter.release.as_ref().ok_or(Ability::Release.not_run())?;
        let values = self.session_values(session).with("port", port);
        let exit = self.call("release", release.command.fill(&values))?.exit;
        Ok(release.denied.iter().any(|&code| exit == Exit::Code(code)))
    }

    /// Notes the subject's completion record for a task, if it keeps any.
    pub fn read_record(&self, role: &str) -> Result<(), Halt> {
        if let Some(record) = &self.adapter.record {
            let command = record.command.fill(&self.workload_values(role));
            let json = self.call(&format!("record {role}"), command)?.json();
            let record = json.and_then(|json| claim(record, &json)).into();
            self.log.note(&Completion { role: role.to_owned(), record });
        }
        Ok(())
    }

    /// Notes which workloads the subject calls live, if it can say.
    pub fn read_declared(&self) -> Result<(), Halt> {
        let Some(list) = &self.adapter.list else {
            return Ok(());
        };
        let prefix = format!("{}-", self.config.label);
        let workload = |json: &Value| -> Result<Workload, String> {
            let session = list.session.text(json)?;
            let owner = session.strip_prefix(&prefix).unwrap_or(&session);
            let expires = list.expires.as_ref().and_then(|at| at.find(json));
            Ok(Workload {
                role: format!("{owner}/{}", list.name.text(json)?),
                expires_unix_ms: expires.and_then(unix_ms),
            })
        };
        let json = self.call("list", list.command.fill(&self.values()))?.json();
        let workloads = json.and_then(|json| {
            let array = json.as_array().ok_or("`list` printed no JSON array")?;
            array.iter().map(workload).collect()
        });
        self.log.note(&Declared { workloads: workloads.into() });
        Ok(())
    }
}

fn claim(record: &Record, json: &Value) -> Result<Claim, String> {
    let outcome = record.outcome.text(json)?;
    let succeeded = record.succeeded.contains(&outcome);
    let attempts = record.attempts.as_ref().and_then(|at| match at.find(json)? {
        Value::Array(attempts) => Some(attempts.len()),
        count => count.as_u64()?.try_into().ok(),
    });
    Ok(Claim { succeeded: (succeeded || record.failed.contains(&outcome)).then_some(succeeded), outcome, attempts })
}

/// An RFC 3339 time, or seconds since the epoch.
fn unix_ms(time: &Value) -> Option<i64> {
    match time.as_str() {
        Some(text) => Some(text.parse::<jiff::Timestamp>().ok()?.as_millisecond()),
        None => Some((time.as_f64()? * 1000.0) as i64),
    }
}
