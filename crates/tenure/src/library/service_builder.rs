//! The builder that describes a service and starts it.

use std::time::Duration;

use tenure_core::api::library;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::origin::Tracked;
use tenure_core::model::spec::{ServiceSpec, parse_health};
use tenure_core::model::time::MAX_DURATION;

use super::{Service, Workload, check_port};

/// A command to run as a service, with the guarantees and the defaults of `tenure serve`. [`Workload::service`] makes one.
///
/// The command gets a free port as `$PORT`, and in place of `{port}` in its arguments. Its output goes to its log, whatever
/// the workload's streams are.
#[derive(Debug)]
#[must_use = "a service does nothing until it is started"]
pub struct ServiceBuilder {
    workload: Workload,
    ttl: Option<Option<Duration>>,
    port: Option<u16>,
    ready: Option<String>,
    ready_timeout: Option<Duration>,
    health: Option<String>,
    sources: Vec<String>,
    url: Option<String>,
}

impl ServiceBuilder {
    pub(super) fn new(workload: Workload) -> Self {
        let sources = Vec::new();
        Self { workload, ttl: None, port: None, ready: None, ready_timeout: None, health: None, sources, url: None }
    }

    /// Ends it after this long, or with `None` only when its session ends. The default is 8 hours.
    pub fn ttl(self, ttl: Option<Duration>) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Offers it this port, if that is free.
    pub fn port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Sets how to tell that it is ready: `tcp`, which is the default, `http:PATH`, `log:REGEX`, `cmd:LINE` or `none`.
    pub fn ready(self, test: impl Into<String>) -> Self {
        Self { ready: Some(test.into()), ..self }
    }

    /// Fails the start if it is not ready after this long. The default is a minute, and zero is no limit.
    pub fn ready_timeout(self, timeout: Duration) -> Self {
        Self { ready_timeout: Some(timeout), ..self }
    }

    /// Keeps testing it with `tcp`, `http:PATH` or `cmd:LINE`. A run during which it is unhealthy is rejected.
    pub fn health(self, test: impl Into<String>) -> Self {
        Self { health: Some(test.into()), ..self }
    }

    /// Adds globs of the files that it is made from. Once those have changed, a start or a bound run restarts it first.
    pub fn sources(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.sources.extend(globs.into_iter().map(Into::into));
        self
    }

    /// Sets the URL to give out, such as `postgres://127.0.0.1:{port}/shop`.
    pub fn url(self, template: impl Into<String>) -> Self {
        Self { url: Some(template.into()), ..self }
    }

    /// Starts the service, and waits until it is ready. If the same one is live already, this returns that.
    ///
    /// # Errors
    ///
    /// If an option is wrong, the session is another's, or the name is live with another command. Also if the service
    /// does not become ready: nothing of it is left then, and the message has the end of its log.
    pub fn start(self) -> Result<Service, Error> {
        let service = self.spec()?;
        let (session, launch) = self.workload.into_service(service, self.ttl)?;
        let record = library::serve(&session.caller()?, launch)?;
        Ok(Service::new(session, &record))
    }

    fn spec(&self) -> Result<ServiceSpec> {
        if self.ttl == Some(Some(Duration::ZERO)) {
            return Err(Error::usage("a lease of 0 would end at once: give a duration, or None for no limit"));
        }
        if self.ttl.flatten().max(self.ready_timeout) > Some(MAX_DURATION) {
            return Err(Error::usage("a duration is longer than 3650 days"));
        }
        let mut service = ServiceSpec::default();
        if let Some(port) = self.port {
            service.port = Some(check_port(port)?);
        }
        if let Some(test) = &self.ready {
            service.ready = test.parse().map_err(|why: Error| why.prefixed("ready"))?;
        }
        if let Some(timeout) = self.ready_timeout {
            service.ready_timeout = if timeout.is_zero() { None } else { Some(timeout) };
        }
        if let Some(test) = &self.health {
            service.health = parse_health(test).map_err(|why| why.prefixed("health"))?;
        }
        if let Some(template) = &self.url {
            service.url = Some(template.parse().map_err(|why: Error| why.prefixed("url"))?);
        }
        service.tracked = Tracked::from_flags(self.sources.clone(), false)?;
        Ok(service)
    }
}
