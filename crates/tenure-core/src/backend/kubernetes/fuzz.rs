//! The fuzz targets for a pod's status, a user's pod template, and a cluster's refusals.

use std::time::Duration;

use serde_json::{Value, json};
use tenure_sys::testing::Target;

use super::api::Failure;
use super::describe::{self, CONTAINER, Request};
use super::{kubectl, quantity, status, template};
use crate::backend::container::WORKLOAD_LABEL;
use crate::backend::container::attempt::Attempt;
use crate::backend::container::timing::Timing;
use crate::model::container::Image;
use crate::model::names::{Id, SessionName};
use crate::model::spec::Spec;

pub(crate) const POD: Target = Target {
    name: "containers",
    seeds: &[
        r#"{"metadata":{"uid":"u","deletionTimestamp":"t"},"status":{"reason":"Evicted","containerStatuses":[{"name":"task",
            "state":{"terminated":{"reason":"OOMKilled","message":"{\"exit\":{\"code\":0},\"disruption\":null}"}}}]}}"#,
        r#"{"status":{"phase":"Pending","conditions":[{"type":"PodScheduled","status":"False","message":"full"}],
            "initContainerStatuses":[{"state":{"waiting":{"reason":"ErrImagePull","message":"not found"}}}]}}"#,
        r#"{"status":{"containerStatuses":[{"name":"task","containerID":"cri://0a","state":{"running":{}}}]}}"#,
        r#"{"apiVersion":"v1","kind":"Pod","metadata":{"labels":{"a":"b"}},"spec":{"hostPID":false,"volumes":[],"containers":
            [{"securityContext":{"runAsUser":0},"resources":{"requests":{"cpu":"500m"},"limits":{"memory":"2Gi"}}}]}}"#,
        "1.5e3Mi",
    ],
    check: |input, _| {
        quantity::parse(&String::from_utf8_lossy(input).into());
        let Ok(json) = serde_json::from_slice::<Value>(input) else { return };
        as_a_status(&json);
        if template::check(&json).is_ok() {
            as_a_template(&json);
        }
    },
};

fn as_a_status(pod: &Value) {
    _ = (status::progress(pod), describe::limits(pod));
    assert!(status::own_uid(pod, Some("u"), &Id::from_random(0)).is_none_or(|uid| uid == "u"));
    let mut attempt = Attempt::default();
    status::settle(&mut attempt, pod);
    assert!(attempt.disruption.is_some() || attempt.out_of_memory, "it could pass although init was not heard");
    assert_eq!(attempt.is_empty, status::has_ended(pod));
}

/// No template that is accepted takes away what the promises rest on.
fn as_a_template(template: &Value) {
    let workload = Id::from_random(0);
    let pod = describe::pod(&Request {
        name: "a",
        workload: &workload,
        session: &SessionName::shared(),
        spec: &Spec::new(vec!["true".into()]),
        image: &Image::default(),
        template,
        outer_limits: Default::default(),
        entrypoint: vec!["init".into()],
        start_timeout: Duration::ZERO,
        timing: Timing::DEFAULT,
    });
    template::check_promises(&pod["spec"]).unwrap();
    assert_eq!(pod["metadata"]["labels"][WORKLOAD_LABEL], workload.as_str());
    let [container] = &pod["spec"]["containers"].as_array().unwrap()[..] else { panic!("it has other containers") };
    assert!(container["name"] == CONTAINER && container["command"] == json!(["init"]));
}

pub(crate) const FAILURE: Target = Target {
    name: "http",
    seeds: &[r#"{"kind":"Status","message":"pods is forbidden"}"#, "a\nerror: no context\n\n"],
    check: |input, _| {
        assert!(!Failure::of_answer(500, input).message.is_empty());
        assert!(!kubectl::last_line(input).contains('\n'));
    },
};

#[test]
fn the_seeds_pass() {
    POD.check_seeds();
    FAILURE.check_seeds();
}
