//! What a user's pod template may hold, and how it is laid over Tenure's own pod. No I/O.
//!
//! Keys that Kubernetes does not know are left for the server to refuse.

use serde_json::Value;

const OUTLIVES_INIT: &str = "it would run processes that no heartbeat ends";
const SHARES_PIDS: &str = "init must be the first process of its own PID namespace";
const RESTARTS: &str = "the command could run twice; --attempts is for that";
const IS_OWN: &str = "Tenure sets it";

/// The keys of a pod's spec that may not be set, each with its reason.
const REFUSED_IN_SPEC: [(&str, &str); 4] = [
    ("initContainers", OUTLIVES_INIT),
    ("ephemeralContainers", OUTLIVES_INIT),
    ("activeDeadlineSeconds", "--timeout sets it"),
    ("terminationGracePeriodSeconds", "--grace sets it"),
];
const REFUSED_IN_CONTAINER: [(&str, &str); 12] = [
    ("image", "--image sets it"),
    ("command", "the command comes after --"),
    ("args", "the command comes after --"),
    ("restartPolicy", RESTARTS),
    ("restartPolicyRules", RESTARTS),
    ("livenessProbe", "a task has --timeout"),
    ("startupProbe", "a task has --timeout"),
    ("stdin", IS_OWN),
    ("stdinOnce", IS_OWN),
    ("tty", IS_OWN),
    ("terminationMessagePath", IS_OWN),
    ("terminationMessagePolicy", IS_OWN),
];

/// Says what is wrong with the template, and what to do.
pub(super) fn check(template: &Value) -> Result<(), String> {
    if template["kind"] != "Pod" || template["apiVersion"] != "v1" {
        return Err("it must have `apiVersion: v1` and `kind: Pod`".into());
    }
    let (metadata, spec) = (&template["metadata"], &template["spec"]);
    let mappings = [("metadata", metadata), ("spec", spec), ("spec.containers[0]", &spec["containers"][0])];
    if let Some((path, _)) = mappings.iter().find(|(_, value)| !value.is_null() && !value.is_object()) {
        return Err(format!("`{path}` must be a mapping"));
    }
    for key in metadata.as_object().into_iter().flat_map(|metadata| metadata.keys()) {
        if !["name", "labels", "annotations"].contains(&key.as_str()) && !metadata[key].is_null() {
            return Err(format!("remove `metadata.{key}`: only labels and annotations are taken from there"));
        }
    }
    for (key, why) in REFUSED_IN_SPEC {
        if !spec[key].is_null() {
            return Err(format!("remove `spec.{key}`: {why}"));
        }
    }
    match &spec["containers"] {
        Value::Null => {}
        Value::Array(containers) if containers.len() <= 1 => {}
        _ => return Err(format!("`spec.containers` must list at most one: with another, {OUTLIVES_INIT}")),
    }
    for (key, why) in REFUSED_IN_CONTAINER {
        if !spec["containers"][0][key].is_null() {
            return Err(format!("remove the container's `{key}`: {why}"));
        }
    }
    check_promises(spec).map_err(|why| format!("remove {why}"))
}

/// Checks what the promises rest on. An admission webhook may change that too, so it is checked again in the pod.
pub(super) fn check_promises(spec: &Value) -> Result<(), String> {
    if !spec["restartPolicy"].is_null() && spec["restartPolicy"] != "Never" {
        return Err(format!("`spec.restartPolicy`: {RESTARTS}"));
    }
    for key in ["shareProcessNamespace", "hostPID"] {
        if spec[key] == true {
            return Err(format!("`spec.{key}`: {SHARES_PIDS}"));
        }
    }
    Ok(())
}

/// Mappings are merged, and lists are joined. Otherwise the template's value wins. A null leaves `own` as it is.
pub(super) fn merge(own: &mut Value, template: &Value) {
    match (own, template) {
        (_, Value::Null) => {}
        (Value::Object(own), Value::Object(template)) => {
            for (key, value) in template {
                merge(own.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(own), Value::Array(template)) => own.extend(template.iter().cloned()),
        (own, template) => *own = template.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn checked(spec: Value) -> Result<(), String> {
        check(&json!({ "apiVersion": "v1", "kind": "Pod", "spec": spec }))
    }

    #[test]
    fn what_would_break_a_promise_is_refused_by_name() {
        for (spec, named) in [
            (json!({ "restartPolicy": "OnFailure" }), "restartPolicy"),
            (json!({ "containers": [{ "restartPolicyRules": [] }] }), "restartPolicyRules"),
            (json!({ "containers": [{}, {}] }), "containers"),
            (json!({ "containers": ["x"] }), "containers[0]"),
            (json!({ "hostPID": true }), "hostPID"),
            (json!({ "initContainers": [] }), "initContainers"),
            (json!([]), "`spec`"),
        ] {
            assert!(checked(spec).unwrap_err().contains(named), "{named}");
        }
        assert_eq!(checked(json!({ "restartPolicy": "Never", "hostPID": false, "runtimeClassName": "a" })), Ok(()));
    }

    #[test]
    fn a_template_adds_to_lists_and_replaces_the_rest() {
        let mut own = json!({ "volumes": [1], "security": { "user": 1, "group": 1 }, "kept": 1 });
        merge(&mut own, &json!({ "volumes": [2], "security": { "user": 2 }, "kept": null, "new": 2 }));
        assert_eq!(own, json!({ "volumes": [1, 2], "security": { "user": 2, "group": 1 }, "kept": 1, "new": 2 }));
    }
}
