//! Calls to the API server, through the socket of a `kubectl proxy`.

use std::io::{BufReader, Read};
use std::time::Duration;

use http::Method;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use serde_json::{Value, json};
use tenure_sys::{clock, debug};
use ureq::{Agent, Body};

use super::transport::{self, ProxySocket};
use crate::model::teardown::Time;
use crate::model::text::clip;

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// An object in etcd has at most 1.5 MiB.
const MAX_BODY: u64 = 8 << 20;
const MAX_WATCHED: u64 = 64 << 20;
const MAX_MESSAGE: usize = 600;

#[derive(Clone)]
pub(super) struct Api {
    agent: Agent,
    pub socket: ProxySocket,
    pub namespace: String,
    /// One request may take this long, whatever time is left.
    shortest_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Failure {
    /// `None` if there was no answer.
    pub status: Option<u16>,
    pub message: String,
    retry_after: Option<Duration>,
}

impl Failure {
    fn unanswered(cause: impl ToString) -> Self {
        Self { status: None, message: cause.to_string(), retry_after: None }
    }

    /// The server's own errors are JSON. Those of the proxy, and a 429, are plain text.
    pub fn of_answer(status: u16, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = String::from_utf8_lossy(body);
        let message = match json["message"].as_str().unwrap_or(text.trim()) {
            "" => format!("status {status}"),
            message => clip(message, MAX_MESSAGE).into_owned(),
        };
        Self { status: Some(status), message, retry_after: None }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.status.is_none_or(|status| status == 429 || status >= 500)
    }

    /// How long to wait before the next try. It is up to half longer by chance, so that many clients don't come back at once.
    pub fn pause(&self, backoff: Duration) -> Duration {
        let least = self.retry_after.unwrap_or_default().max(backoff);
        least + least * (tenure_sys::random() % 50) as u32 / 100
    }

    /// Only the text tells this from any other 403, and a race for a quota's count from any other 409.
    pub fn is_over_quota(&self) -> bool {
        match self.status {
            Some(403) => self.message.contains("exceeded quota") || self.message.contains("status unknown for quota"),
            Some(409) => self.message.contains("resourcequotas"),
            _ => false,
        }
    }
}

impl Api {
    pub fn new(socket: ProxySocket, namespace: &str) -> Self {
        Self {
            agent: transport::agent(socket.clone()),
            socket,
            namespace: namespace.into(),
            shortest_timeout: SHORTEST_TIMEOUT,
        }
    }

    /// For a request that may be slow and still succeed, as when it waits for a login or for an admission webhook.
    pub fn waiting_until(&self, until: Time) -> Self {
        Self { shortest_timeout: self.timeout_until(until), ..self.clone() }
    }

    fn timeout_until(&self, until: Time) -> Duration {
        until.saturating_sub(clock::awake()).clamp(self.shortest_timeout, LONGEST_TIMEOUT)
    }

    pub fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    pub fn jobs(&self) -> String {
        format!("/apis/batch/v1/namespaces/{}/jobs", self.namespace)
    }

    fn send(&self, method: &Method, path: &str, body: Option<&Value>, timeout: Duration) -> Result<Body, Failure> {
        let content_type = if method == Method::PATCH { "application/json-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(format!("http://localhost{path}"));
        let request = request.header(CONTENT_TYPE, content_type).body(body.map(Value::to_string).unwrap_or_default());
        let request = self.agent.configure_request(request.map_err(Failure::unanswered)?);
        let answer = self.agent.run(request.timeout_global(Some(timeout)).build()).map_err(Failure::unanswered)?;
        let (head, body) = answer.into_parts();
        debug!("{method} {path}: {}", head.status);
        if head.status.is_success() {
            return Ok(body);
        }
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
        let retry_after = seconds.map(|seconds| Duration::from_secs(seconds.into()));
        Err(Failure { retry_after, ..Failure::of_answer(head.status.as_u16(), &read_body(body)?) })
    }

    /// Repeats the request after a transient failure, but not past `until`. So it must do no harm twice.
    pub fn call(&self, method: &Method, path: &str, body: Option<&Value>, until: Time) -> Result<Value, Failure> {
        let mut backoff = FIRST_PAUSE;
        loop {
            let answer = self.send(method, path, body, self.timeout_until(until)).and_then(read_body);
            let failure = match answer.and_then(|json| serde_json::from_slice(&json).map_err(Failure::unanswered)) {
                Err(failure) if failure.is_transient() => failure,
                result => return result,
            };
            let pause = failure.pause(backoff);
            if clock::awake() + pause >= until {
                return Err(failure);
            }
            std::thread::sleep(pause);
            backoff = (backoff * 2).min(LONGEST_PAUSE);
        }
    }

    /// `None` if the collection has nothing of that name.
    pub fn get(&self, collection: &str, name: &str, until: Time) -> Result<Option<Value>, Failure> {
        match self.call(&Method::GET, &format!("{collection}/{name}"), None, until) {
            Err(failure) if failure.status == Some(404) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Deletes the object with this UID and no other. A grace period of 0 would be a forced delete, which takes a pod
    /// out of the API while it may still run.
    pub fn delete(&self, collection: &str, name: &str, uid: &str, until: Time) -> Result<(), Failure> {
        let options =
            json!({ "preconditions": { "uid": uid }, "gracePeriodSeconds": 1, "propagationPolicy": "Background" });
        match self.call(&Method::DELETE, &format!("{collection}/{name}"), Some(&options), until) {
            // With a 409 the name belongs to another object by now.
            Err(failure) if !matches!(failure.status, Some(404 | 409)) => Err(failure),
            _ => Ok(()),
        }
    }

    /// Shows `visit` the pod of this name, or that there is none, now and after each change, until it has a result.
    /// `None` if the time is up first, or the watch has broken off.
    pub fn watch_pod<T>(
        &self,
        name: &str,
        until: Time,
        mut visit: impl FnMut(Option<&Value>) -> Option<T>,
    ) -> Result<Option<T>, Failure> {
        let selected = format!("{}?fieldSelector=metadata.name%3D{name}", self.pods());
        let list = self.call(&Method::GET, &selected, None, until)?;
        if let Some(result) = visit(list["items"].get(0)) {
            return Ok(Some(result));
        }
        let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
        let seconds = until.saturating_sub(clock::awake()).as_secs() + 1;
        let path = format!("{selected}&watch=true&resourceVersion={version}&timeoutSeconds={seconds}");
        let mut pause = Duration::from_secs(1);
        match self.send(&Method::GET, &path, None, Duration::from_secs(seconds) + SHORTEST_TIMEOUT) {
            Ok(body) => {
                let events =
                    serde_json::Deserializer::from_reader(BufReader::new(body.into_reader().take(MAX_WATCHED)));
                for event in events.into_iter::<Value>().map_while(Result::ok) {
                    let result = match event["type"].as_str() {
                        Some("ADDED" | "MODIFIED") => visit(Some(&event["object"])),
                        // The last state of a deleted pod is often the first to show that its container has ended.
                        Some("DELETED") => visit(Some(&event["object"])).or_else(|| visit(None)),
                        _ => break,
                    };
                    if result.is_some() {
                        return Ok(result);
                    }
                }
            }
            Err(failure) if failure.is_transient() => pause = failure.retry_after.unwrap_or(pause),
            Err(failure) => return Err(failure),
        }
        // The caller watches again, and must not do that in a tight loop.
        std::thread::sleep(pause.min(until.saturating_sub(clock::awake())));
        Ok(None)
    }
}

fn read_body(body: Body) -> Result<Vec<u8>, Failure> {
    body.into_with_config().limit(MAX_BODY).read_to_vec().map_err(Failure::unanswered)
}
