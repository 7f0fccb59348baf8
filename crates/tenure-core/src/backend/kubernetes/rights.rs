//! Asking the cluster whether the user may do all that a pod needs, before anything is made.

use std::io;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tenure_sys::clock;

use super::api::{Api, Failure};
use super::kubectl::Cluster;
use super::notes::Notes;
use super::proxy::Proxy;
use crate::backend::trial::Check;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::pod::PodOptions;
use crate::model::teardown::Time;

const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const RULES_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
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
    Ok(api.call(&Method::POST, ACCESS_REVIEWS, Some(&review), until)?["status"]["allowed"] == true)
}

/// Whether one of the user's rules gives this right, for objects of any name.
fn is_listed(rules: &Value, group: &str, resource: &str, verb: &str) -> bool {
    let has =
        |list: &Value, word: &str| list.as_array().is_some_and(|list| list.iter().any(|it| it == word || it == "*"));
    let gives_it = |rule: &Value| {
        let is_for_any_name = rule["resourceNames"].get(0).is_none();
        is_for_any_name
            && has(&rule["apiGroups"], group)
            && has(&rule["resources"], resource)
            && has(&rule["verbs"], verb)
    };
    rules.as_array().is_some_and(|rules| rules.iter().any(gives_it))
}

/// One call lists the rules of RBAC. A cloud's own authoriser lists none, so each right that is not among them is then
/// asked for by itself.
fn missing_rights(api: &Api, until: Time) -> Result<Vec<String>, Failure> {
    let question = json!({ "spec": { "namespace": api.namespace } });
    let ask = |until| api.call(&Method::POST, RULES_REVIEWS, Some(&question), until);
    let review = match ask(until.min(clock::awake() + FIRST_CONTACT)) {
        Err(failure) if failure.status == Some(429) => ask(until)?,
        Err(failure) if !failure.is_transient() && failure.status != Some(401) => Value::Null,
        review => review?,
    };
    let mut missing = Vec::new();
    for (group, resource, verbs) in NEEDED {
        for verb in verbs {
            if !is_listed(&review["status"]["resourceRules"], group, resource, verb)
                && !is_allowed(api, group, resource, verb, until)?
            {
                missing.push(format!("{verb} {resource}"));
            }
        }
    }
    Ok(missing)
}

/// A cluster that is busy is waited for until `until`.
pub(super) fn check(proxy: &Proxy, cluster: &Cluster, until: Time) -> Result<()> {
    let missing = missing_rights(&proxy.api.waiting_until(until), until).map_err(|why| {
        let context = &cluster.context;
        Error::system(match why.status {
            Some(429) => format!("the cluster of context {context} has stayed too busy: raise --start-timeout"),
            _ => {
                let why = if why.status.is_none() { format!("{why} {}", proxy.complaint()) } else { why.message };
                format!(
                    "cannot reach the cluster of context {context}: {}; `kubectl get pods` must work first",
                    why.trim()
                )
            }
        })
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
    Ok(format!("context {} gives all the rights that a pod needs in namespace {}", cluster.context, cluster.namespace))
}

#[test]
fn a_rule_for_named_objects_gives_no_right() {
    let rules = json!([
        { "apiGroups": [""], "resources": ["pods"], "verbs": ["*"] },
        { "apiGroups": ["*"], "resources": ["*"], "verbs": ["get"], "resourceNames": ["a"] },
    ]);
    assert!(is_listed(&rules, "", "pods", "delete"));
    assert!(!is_listed(&rules, "", "pods/exec", "get") && !is_listed(&Value::Null, "", "pods", "get"));
}
