//! A pod and its Job as the cluster is asked for them. No I/O.

use std::time::Duration;

use serde_json::{Value, json};

use super::pod::{INSTALL, UID_VARIABLE};
use super::{quantity, template};
use crate::backend::container::own_program::{IN_INIT_IMAGE, INIT, architecture};
use crate::backend::container::timing::{GRACE_MARGIN, Timing};
use crate::backend::container::{DEFAULT_LIMITS, WORKLOAD_LABEL};
use crate::model::caps::Limits;
use crate::model::container::{Image, OWN_FOLDER};
use crate::model::names::{Id, SessionName};
use crate::model::pod::parse_user;
use crate::model::spec::Spec;
use crate::role::{self, Role};

pub(super) const CONTAINER: &str = "task";
const NOBODY: u32 = 65534;
/// A cap is no reservation, and the default caps would keep a pod off a small node. So it asks for no more than this.
const MEMORY_REQUEST: f64 = (128 << 20) as f64;
const CPU_REQUEST: f64 = 0.1;
/// The pod's own deadline comes this long after init's.
const DEADLINE_MARGIN: Duration = Duration::from_secs(60);

pub(super) struct Request<'a> {
    pub name: &'a str,
    pub workload: &'a Id,
    pub session: &'a SessionName,
    pub spec: &'a Spec,
    pub image: &'a Image,
    /// It has passed [`template::check`], or is null.
    pub template: &'a Value,
    /// The caps of the workloads that Tenure was called in.
    pub outer_limits: Limits,
    /// What the container runs first.
    pub entrypoint: Vec<String>,
    pub start_timeout: Duration,
    pub timing: Timing,
}

/// The pod, still without its owner.
pub(super) fn pod(request: &Request<'_>) -> Value {
    let mut spec = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": (request.spec.grace + GRACE_MARGIN).as_secs(),
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "securityContext": { "runAsUser": NOBODY, "runAsGroup": NOBODY, "seccompProfile": { "type": "RuntimeDefault" } },
        "volumes": [{ "name": "tenure-init", "emptyDir": {} }],
    });
    if let Some(timeout) = request.spec.timeout {
        let deadline = request.start_timeout + timeout + request.spec.grace + DEADLINE_MARGIN;
        spec["activeDeadlineSeconds"] = deadline.as_secs().min(i32::MAX as u64).into();
    }
    let mut container = container(request);
    let mounts = request.template["spec"]["containers"][0]["volumeMounts"].as_array();
    if !mounts.is_some_and(|mounts| mounts.iter().any(|mount| mount["mountPath"] == "/tmp")) {
        let volume = json!({ "name": "tenure-tmp", "emptyDir": { "medium": "Memory", "sizeLimit": "64Mi" } });
        template::merge(&mut spec, &json!({ "volumes": [volume] }));
        template::merge(&mut container, &json!({ "volumeMounts": [{ "name": "tenure-tmp", "mountPath": "/tmp" }] }));
    }
    match &request.image.pod.init_image {
        Some(image) => spec["initContainers"] = json!([installer(image, &container)]),
        None => spec["nodeSelector"]["kubernetes.io/arch"] = architecture().into(),
    }
    template::merge(&mut spec, &request.template["spec"]);
    set_user(request.image, &spec["securityContext"], &mut container);
    if let Some(installer) = spec.pointer_mut("/initContainers/0") {
        installer["securityContext"] = container["securityContext"].clone();
    }
    spec["containers"] = json!([container]);

    let mut pod = json!({ "apiVersion": "v1", "kind": "Pod" });
    template::merge(&mut pod, request.template);
    template::merge(&mut pod, &json!({ "metadata": metadata(request) }));
    pod["spec"] = spec;
    pod
}

/// A session's name need not be a valid value for a label.
fn metadata(request: &Request<'_>) -> Value {
    json!({
        "name": request.name,
        "labels": { WORKLOAD_LABEL: request.workload },
        "annotations": { "tenure.session": request.session },
    })
}

fn container(request: &Request<'_>) -> Value {
    let is_uploaded = request.image.pod.init_image.is_none();
    let mut container = json!({
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": [{ "name": "tenure-init", "mountPath": OWN_FOLDER }],
    });
    template::merge(&mut container, &request.template["spec"]["containers"][0]);
    let own = json!({
        "name": CONTAINER,
        "image": request.image.reference,
        "command": request.entrypoint,
        "workingDir": request.image.workdir,
        "stdin": is_uploaded,
        "stdinOnce": is_uploaded,
        // If the image's shell fails, its complaint becomes the message.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": { "capabilities": { "drop": ["ALL"] } },
        "env": [
            role_variable(&request.timing.timeout.as_secs().to_string()),
            { "name": UID_VARIABLE, "valueFrom": { "fieldRef": { "fieldPath": "metadata.uid" } } },
        ],
    });
    template::merge(&mut container, &own);
    let resources = resources(request, &container["resources"]);
    template::merge(&mut container, &json!({ "resources": resources }));
    container
}

fn role_variable(argument: &str) -> Value {
    json!({ "name": role::VARIABLE, "value": Role::PodInit.prefix() + argument })
}

/// The init container that copies Tenure's executable out of its image.
fn installer(image: &str, container: &Value) -> Value {
    json!({
        "name": "tenure-init",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [IN_INIT_IMAGE],
        "env": [role_variable(INSTALL)],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": container["resources"],
        "volumeMounts": [{ "name": "tenure-init", "mountPath": OWN_FOLDER }],
    })
}

/// `--user` is stronger than the template. The `restricted` level of Pod Security wants it said that the user is not root.
fn set_user(image: &Image, of_pod: &Value, container: &mut Value) {
    if let Some((user, group)) = image.user.as_deref().and_then(|user| parse_user(user).ok()) {
        template::merge(container, &json!({ "securityContext": { "runAsUser": user, "runAsGroup": group } }));
    }
    let user = container["securityContext"]["runAsUser"].as_u64().or(of_pod["runAsUser"].as_u64());
    if user != Some(0) {
        template::merge(container, &json!({ "securityContext": { "runAsNonRoot": true } }));
    }
}

/// The caller's caps come first, then the template's, then the defaults. A default is never below what is requested.
fn resources(request: &Request<'_>, given: &Value) -> Value {
    let (requested, capped) = (amounts(&given["requests"]), amounts(&given["limits"]));
    let defaults = Limits {
        memory_bytes: DEFAULT_LIMITS.memory_bytes.max(requested.memory_bytes),
        cpus: DEFAULT_LIMITS.cpus.map(|cpus| cpus.max(requested.cpus.unwrap_or(0.0))),
        pids: None,
    };
    let limits = request.spec.limits.or(capped).or(defaults).tightest(request.outer_limits);
    let (memory, cpus) = (limits.memory_bytes.unwrap_or(0) as f64, limits.cpus.unwrap_or(0.0));
    let memory_request = requested.memory_bytes.map_or(MEMORY_REQUEST, |bytes| bytes as f64).min(memory);
    let cpu_request = requested.cpus.unwrap_or(CPU_REQUEST).min(cpus);
    let written =
        |memory: f64, cpus: f64| json!({ "memory": format!("{memory:.0}"), "cpu": format!("{:.0}m", cpus * 1000.0) });
    json!({ "limits": written(memory, cpus), "requests": written(memory_request, cpu_request) })
}

fn amounts(list: &Value) -> Limits {
    let memory_bytes = quantity::parse(&list["memory"]).map(|bytes| bytes as u64);
    Limits { memory_bytes, cpus: quantity::parse(&list["cpu"]), pids: None }
}

/// The caps that the cluster has given the command's container.
pub(super) fn limits(pod: &Value) -> Limits {
    let containers = pod["spec"]["containers"].as_array();
    let own = containers.and_then(|containers| containers.iter().find(|it| it["name"] == CONTAINER));
    own.map(|container| amounts(&container["resources"]["limits"])).unwrap_or_default()
}

/// What a container runs whose init was copied from an image.
pub(super) fn installed_entrypoint() -> Vec<String> {
    vec![INIT.into()]
}

/// A Job that runs nothing is a lease which needs no controller of Tenure's. At its deadline the cluster deletes it,
/// and with it the pod that it owns. Its template is the pod's, since policies for pods are applied to that too.
pub(super) fn job(request: &Request<'_>, pod: &Value, service_lease: Duration) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(request),
        "spec": {
            "parallelism": 0,
            "activeDeadlineSeconds": (service_lease + request.timing.job_lease()).as_secs(),
            "ttlSecondsAfterFinished": 0,
            "template": { "metadata": { "labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"] }, "spec": pod["spec"] },
        },
    })
}

pub(super) fn owned_by_job(mut pod: Value, job_uid: &str) -> Value {
    let owner = json!({ "apiVersion": "batch/v1", "kind": "Job", "name": pod["metadata"]["name"], "uid": job_uid });
    pod["metadata"]["ownerReferences"] = json!([owner]);
    pod
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(spec: &Spec, image: &Image, template: &Value) -> Value {
        pod(&Request {
            name: "a",
            workload: &Id::from_random(1),
            session: &"a".parse().unwrap(),
            spec,
            image,
            template,
            outer_limits: Limits::default(),
            entrypoint: installed_entrypoint(),
            start_timeout: Duration::ZERO,
            timing: Timing { timeout: Duration::from_secs(45) },
        })
    }

    #[test]
    fn arguments_and_variables_stay_out_of_the_spec() {
        let image = Image { variables: vec![("KEY".into(), Some("secret".into()))], ..Image::default() };
        let pod = described(&Spec::new(vec!["secret".into()]), &image, &Value::Null);
        assert!(!pod.to_string().contains("secret"));
        assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
    }

    #[test]
    fn a_flag_is_stronger_than_the_template_and_that_than_a_default() {
        let resources = json!({ "limits": { "memory": "3Gi", "nvidia.com/gpu": 1 }, "requests": { "cpu": 8 } });
        let template = json!({ "spec": { "containers": [{ "name": "mine", "resources": resources }] } });
        let mut spec = Spec::new(vec![]);
        let pod = described(&spec, &Image::default(), &template);
        assert_eq!(limits(&pod), Limits { memory_bytes: Some(3 << 30), cpus: Some(8.0), pids: None });
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], 1);
        spec.limits.cpus = Some(0.5);
        let pod = described(&spec, &Image::default(), &template);
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"], "500m");
    }

    #[test]
    fn a_value_of_the_wrong_type_is_left_for_the_server_to_refuse() {
        let image = Image { user: Some("1:2".into()), ..Image::default() };
        for key in ["securityContext", "resources", "env", "volumeMounts", "nodeSelector", "volumes"] {
            let spec = json!({ key: 7, "containers": [{ key: 7 }] });
            let pod = described(&Spec::new(vec![]), &image, &json!({ "metadata": { "labels": 7 }, "spec": spec }));
            assert_eq!(pod["spec"][key], 7);
        }
    }
}
