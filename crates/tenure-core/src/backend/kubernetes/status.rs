//! What a pod's status shows. No I/O.
//!
//! Its phase is never evidence: a dead pod on a lost node is `Running`, and an evicted one can be `Succeeded`.

use serde_json::Value;

use super::describe::CONTAINER;
use crate::backend::container::WORKLOAD_LABEL;
use crate::backend::container::attempt::Attempt;
use crate::backend::container::inside::FinalReport;
use crate::model::names::Id;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::text::clip;
use crate::model::verdict::Disruption;

const MAX_REASON: usize = 600;
/// What runtimes say of an image that does not exist or is private. Any other failure of a pull may pass.
const HOPELESS_PULLS: [&str; 4] = ["not found", "manifest unknown", "access denied", "401 Unauthorized"];

#[derive(Debug, PartialEq)]
pub(super) enum Progress {
    Waiting(String),
    /// It has the container's ID.
    Running(String),
    Failed(String),
}

/// The object's UID, if it is the one that was noted. Before that was possible, its name and its label must do.
pub(super) fn own_uid<'a>(object: &'a Value, noted: Option<&str>, workload: &Id) -> Option<&'a str> {
    let uid = object["metadata"]["uid"].as_str()?;
    let is_own = match noted {
        Some(noted) => uid == noted,
        None => object["metadata"]["labels"][WORKLOAD_LABEL] == workload.as_str(),
    };
    is_own.then_some(uid)
}

fn list<'a>(pod: &'a Value, key: &str) -> &'a [Value] {
    pod["status"][key].as_array().map_or(&[], Vec::as_slice)
}

fn container(pod: &Value) -> &Value {
    list(pod, "containerStatuses").iter().find(|status| status["name"] == CONTAINER).unwrap_or(&Value::Null)
}

fn condition<'a>(pod: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    list(pod, "conditions").iter().find(|condition| condition["type"] == kind && condition["status"] == status)
}

/// How the container has ended, or null. A node that can't find a container makes such a state up, which proves nothing.
fn termination(pod: &Value) -> &Value {
    let ended = &container(pod)["state"]["terminated"];
    if ended["reason"] == "ContainerStatusUnknown" { &Value::Null } else { ended }
}

pub(super) fn has_ended(pod: &Value) -> bool {
    termination(pod).is_object()
}

/// The `reason` and the `message` of a state or a condition.
fn explain(state: &Value) -> String {
    let parts: Vec<_> = ["reason", "message"].iter().filter_map(|key| state[key].as_str()).map(str::trim).collect();
    clip(&parts.join(": "), MAX_REASON).into_owned()
}

pub(super) fn progress(pod: &Value) -> Progress {
    if let Some(target) = condition(pod, "DisruptionTarget", "True") {
        return Progress::Failed(explain(target));
    }
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return Progress::Failed("it was deleted".into());
    }
    let own = container(pod);
    for status in list(pod, "initContainerStatuses").iter().chain([own]) {
        let state = &status["state"];
        let has_failed = status["name"] == CONTAINER || state["terminated"]["exitCode"] != 0;
        if state["terminated"].is_object() && has_failed {
            return Progress::Failed(explain(&state["terminated"]));
        }
        let why = explain(&state["waiting"]);
        match state["waiting"]["reason"].as_str() {
            Some("InvalidImageName" | "ErrImageNeverPull") => return Progress::Failed(why),
            Some("ErrImagePull" | "ImagePullBackOff") if HOPELESS_PULLS.iter().any(|words| why.contains(words)) => {
                return Progress::Failed(why);
            }
            Some("PodInitializing") | None => {}
            Some(_) => return Progress::Waiting(why),
        }
    }
    if own["state"]["running"].is_object()
        && let Some(id) = own["containerID"].as_str()
    {
        return Progress::Running(id.split_once("://").map_or(id, |(_, id)| id).into());
    }
    // A node that rejects a pod makes no container for it.
    if pod["status"]["phase"] == "Failed" {
        return Progress::Failed(explain(&pod["status"]));
    }
    match condition(pod, "PodScheduled", "False") {
        Some(unscheduled) => Progress::Waiting(explain(unscheduled)),
        None if pod["spec"]["nodeName"].is_null() => Progress::Waiting("it is not scheduled yet".into()),
        None => Progress::Waiting("its node has not started it yet".into()),
    }
}

/// Why the cluster is stopping the pod, if the pod shows that.
pub(super) fn disruption(pod: &Value) -> Option<Disruption> {
    match condition(pod, "DisruptionTarget", "True").and_then(|target| target["reason"].as_str()) {
        Some("PreemptionByScheduler") => Some(Disruption::Preempted),
        Some("EvictionByEvictionAPI" | "TerminationByKubelet" | "DeletionByTaintManager") => Some(Disruption::Evicted),
        _ if pod["status"]["reason"] == "Evicted" => Some(Disruption::Evicted),
        _ if pod["status"]["reason"] == "DeadlineExceeded" => Some(Disruption::Stopped),
        _ if !pod["metadata"]["deletionTimestamp"].is_null() => Some(Disruption::Stopped),
        _ => None,
    }
}

/// Completes an attempt whose init was not heard to the end. `pod` is its last known state.
///
/// Output may be missing, so the attempt never counts as a success, whatever the command's exit was.
pub(super) fn settle(attempt: &mut Attempt, pod: &Value) {
    let ended = termination(pod);
    attempt.is_empty = ended.is_object();
    let report = ended["message"].as_str().and_then(|message| serde_json::from_str::<FinalReport>(message).ok());
    let killed = Some(Exit::by_signal(Signal::KILL));
    let mut cause = attempt.disruption;
    if let Some(FinalReport { exit, disruption }) = report {
        attempt.exit = attempt.exit.or(exit);
        cause = disruption;
    } else if ended["reason"] == "OOMKilled" && attempt.exit.is_none() && cause.is_none() {
        // The kernel kills all of a container at once, and init with it.
        (attempt.exit, attempt.out_of_memory) = (killed, true);
        return;
    } else if ended.is_object() && attempt.exit.is_none() && disruption(pod).is_some() {
        // The command may have exited unheard just before, so its exit stays unknown.
        cause = disruption(pod);
    }
    attempt.disruption = match cause {
        _ if !ended.is_object() && attempt.exit.is_none() => Some(Disruption::Lost),
        Some(Disruption::Stopped) => disruption(pod).or(cause),
        Some(_) => cause,
        None => Some(Disruption::Lost),
    };
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(state: Value, disrupted_by: Option<&str>) -> Value {
        let conditions = Vec::from_iter(
            disrupted_by.map(|reason| json!({ "type": "DisruptionTarget", "status": "True", "reason": reason })),
        );
        let container = json!({ "name": CONTAINER, "state": state, "containerID": "containerd://abc" });
        json!({ "status": { "phase": "Succeeded", "conditions": conditions, "containerStatuses": [container] } })
    }

    fn settled(heard: Option<u32>, pod: &Value) -> (Option<u32>, Option<Disruption>) {
        let mut attempt = Attempt { exit: heard.map(Exit::with_code), ..Attempt::default() };
        settle(&mut attempt, pod);
        (attempt.exit.map(Exit::status), attempt.disruption)
    }

    #[test]
    fn neither_a_phase_nor_a_missing_pod_is_evidence() {
        let running = pod(json!({ "running": {} }), Some("DeletionByTaintManager"));
        let made_up = pod(json!({ "terminated": { "reason": "ContainerStatusUnknown", "exitCode": 137 } }), None);
        assert!(!has_ended(&running) && !has_ended(&made_up) && !has_ended(&Value::Null));
        assert_eq!(settled(None, &running), (None, Some(Disruption::Lost)));
        assert_eq!(settled(None, &Value::Null), (None, Some(Disruption::Lost)));
    }

    #[test]
    fn an_exit_without_all_of_the_output_is_no_success() {
        let ended = pod(json!({ "terminated": { "exitCode": 0 } }), None);
        assert_eq!(settled(Some(0), &ended), (Some(0), Some(Disruption::Lost)));
        assert_eq!(settled(None, &ended), (None, Some(Disruption::Lost)));
    }

    #[test]
    fn the_termination_message_comes_before_the_containers_status() {
        let report = FinalReport { exit: Some(Exit::with_code(0)), disruption: Some(Disruption::Stopped) };
        let state = json!({ "terminated": { "exitCode": 9, "message": serde_json::to_string(&report).unwrap() } });
        assert_eq!(settled(None, &pod(state, Some("PreemptionByScheduler"))), (Some(0), Some(Disruption::Preempted)));
        let killed = pod(json!({ "terminated": { "exitCode": 137 } }), Some("TerminationByKubelet"));
        assert_eq!(settled(None, &killed), (None, Some(Disruption::Evicted)));
        assert_eq!(settled(None, &pod(json!({ "terminated": { "reason": "OOMKilled" } }), None)), (Some(137), None));
    }

    #[test]
    fn a_start_says_what_it_waits_for() {
        let pull = |why| progress(&pod(json!({ "waiting": { "reason": "ErrImagePull", "message": why } }), None));
        assert_eq!(pull("pull QPS exceeded"), Progress::Waiting("ErrImagePull: pull QPS exceeded".into()));
        assert!(matches!(pull("python:33: not found"), Progress::Failed(_)));
        assert_eq!(progress(&pod(json!({ "running": {} }), None)), Progress::Running("abc".into()));
        assert!(matches!(progress(&pod(json!({ "terminated": { "exitCode": 0 } }), None)), Progress::Failed(_)));
    }

    #[test]
    fn a_noted_uid_decides_whose_an_object_is() {
        let workload = Id::from_random(1);
        let object = json!({ "metadata": { "uid": "u", "labels": { WORKLOAD_LABEL: workload } } });
        assert_eq!(
            [None, Some("u"), Some("v")].map(|uid| own_uid(&object, uid, &workload)),
            [Some("u"), Some("u"), None]
        );
        assert_eq!(own_uid(&object, None, &Id::from_random(2)), None);
    }
}
