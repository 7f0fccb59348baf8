//! Asking the cluster whether the user may do all that a task needs, before anything is made.

use std::io;
use std::time::Duration;

use http::Method;
use serde_json::json;
use tenure_sys::clock;

use super::api::{Api, Failure};
use super::kubectl::{Cluster, Proxy};
use super::notes::Notes;
use crate::backend::trial::Check;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::pod::PodOptions;
use crate::model::teardown::Time;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
/// A cluster that fails for this long at the very start is taken to be out of reach.
const FIRST_CONTACT: Duration = Duration::from_secs(5);
const TRIAL_TIMEOUT: Duration = Duration::from_secs(20);

/// An API group, a resource, and its verbs. A WebSocket is opened with a GET, and newer servers also ask for `create`.
const NEEDED: [(&str, &str, &[&str]); 4] = [
    ("", "pods", &["create", "list", "watch", "get", "delete"]),
    ("", "pods/exec", &["create", "get"]),
    ("", "pods/attach", &["create", "get"]),
    ("batch", "jobs", &["create", "get", "patch", "delete"]),
];

fn is_allowed(api: &Api, group: &str, resource: &str, verb: &str, until: Time) -> Result<bool, Failure> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({
        "namespace": api.namespace, "group": group, "resource": resource, "subresource": subresource, "verb": verb
    });
    let review = json!({ "spec": { "resourceAttributes": attributes } });
    Ok(api.call(&Method::POST, REVIEWS, Some(&review), until)?["status"]["allowed"] == true)
}

/// A cluster that is busy is waited for until `until`.
pub(super) fn check(proxy: &Proxy, cluster: &Cluster, until: Time) -> Result<()> {
    let api = &proxy.api;
    let unreachable = |why: Failure| {
        let why = if why.status.is_none() { format!("{why} {}", proxy.complaint()) } else { why.message };
        let context = &cluster.context;
        Error::system(format!(
            "cannot reach the cluster of context {context}: {}; `kubectl get pods` must work first",
            why.trim()
        ))
    };
    match api.waiting_until(until).call(&Method::GET, "/version", None, until.min(clock::awake() + FIRST_CONTACT)) {
        Err(why) if why.status.is_none_or(|status| status >= 500) => return Err(unreachable(why)),
        _ => {}
    }
    // Each question takes a round trip, so all are asked at once.
    let missing = std::thread::scope(|scope| {
        let mut questions = Vec::new();
        for (group, resource, verbs) in NEEDED {
            for verb in verbs {
                let ask = move || is_allowed(api, group, resource, verb, until);
                let question = std::thread::Builder::new().spawn_scoped(scope, ask).cannot("start a thread")?;
                questions.push((format!("{verb} {resource}"), question));
            }
        }
        let mut missing = Vec::new();
        for (right, question) in questions {
            if !question.join().unwrap_or(Ok(false)).map_err(unreachable)? {
                missing.push(right);
            }
        }
        Ok::<_, Error>(missing)
    })?;
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "in namespace {} you may not {}: ask for a role with these rights, or choose another --namespace",
        cluster.namespace,
        missing.join(", ")
    )))
}

/// For `doctor`.
pub(in crate::backend) fn try_cluster() -> Check {
    let fix =
        "install kubectl, choose a context with `kubectl config use-context`, and get the rights that are missing";
    Check::new("kubernetes", check_current_context().map_err(io::Error::other), fix)
}

fn check_current_context() -> Result<String> {
    let cluster = Cluster::locate(&PodOptions::default())?;
    let notes = Notes::of(None, &Id::from_random(tenure_sys::random()));
    notes.create().cannot("make a folder for kubectl's socket")?;
    let until = clock::awake() + TRIAL_TIMEOUT;
    let checked = Proxy::start(&cluster, &notes.folder).and_then(|proxy| check(&proxy, &cluster, until));
    notes.discard();
    checked?;
    Ok(format!("context {} gives all the rights that a task needs in namespace {}", cluster.context, cluster.namespace))
}
