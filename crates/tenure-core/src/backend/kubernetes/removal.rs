//! Deleting a workload's pods, and proving that their containers have ended.

use std::time::Duration;

use tenure_sys::clock;
use tenure_sys::log::LogFailure;

use super::api::{Api, Failure};
use super::notes::{ClusterStatus, Notes, PodNote};
use super::proxy::Proxy;
use super::status;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::teardown::Time;
use crate::model::verdict::Disruption;
use crate::store::Store;

pub(super) const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
/// A pod that was lost has been waited for already, and one that never had a command holds nothing of the workload.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);

/// Deletes all that the workload has in the cluster, and returns whether its processes are proven gone. The notes stay
/// for as long as one of its objects may.
pub(super) fn release(notes: &Notes) -> Result<bool> {
    let mut status = notes.read().cannot("read what was noted of the pods")?;
    if !status.pods.is_empty()
        && let Some(cluster) = &status.cluster
        && let Some(proxy) = Proxy::start(cluster, &notes.folder).log_failure()
    {
        remove_all(&proxy.api, &notes.workload, &mut status);
    }
    if status.pods.is_empty() {
        notes.discard();
    } else {
        notes.write(&status).log_failure();
    }
    Ok(!status.lacks_proof && status.pods.iter().all(|pod| !pod.may_run))
}

/// Leaves in `status` the pods that may still exist.
pub(super) fn remove_all(api: &Api, workload: &Id, status: &mut ClusterStatus) {
    let is_lost = status.latest.disruption == Some(Disruption::Lost);
    let is_worth_a_wait = !is_lost && (status.latest.container.is_some() || status.latest.number > 1);
    let until = clock::awake() + if is_worth_a_wait { REMOVAL_TIMEOUT } else { SHORT_TIMEOUT };
    // The newest is the likeliest to answer, so it goes first.
    for mut pod in std::mem::take(&mut status.pods).into_iter().rev() {
        if remove(api, workload, &mut pod, until).log_failure() == Some(true) {
            status.lacks_proof |= pod.may_run;
        } else {
            status.pods.insert(0, pod);
        }
    }
}

/// Returns whether both the pod and its Job are gone.
fn remove(api: &Api, workload: &Id, note: &mut PodNote, until: Time) -> Result<bool, Failure> {
    let is_gone = remove_pod(api, workload, note, until)?;
    if note.job_uid.is_none() {
        let job = api.get(&api.jobs(), &note.name, until)?.unwrap_or_default();
        note.job_uid = status::own_uid(&job, None, workload).map(String::from);
    }
    // A pod whose creation is still on its way finds its owner gone, and the cluster then deletes it.
    if let Some(uid) = &note.job_uid {
        api.delete(&api.jobs(), &note.name, uid, until)?;
    }
    Ok(is_gone)
}

/// Returns whether the pod is gone. It is deleted only once it is being watched, so that its last state can't be missed.
fn remove_pod(api: &Api, workload: &Id, note: &mut PodNote, until: Time) -> Result<bool, Failure> {
    let mut is_deleted = false;
    loop {
        let result = api.watch_pod(&note.name, until, |pod| {
            let Some(pod) = pod else { return Some(Ok(true)) };
            let Some(uid) = status::own_uid(pod, note.uid.as_deref(), workload) else { return Some(Ok(true)) };
            if status::has_ended(pod) {
                note.may_run = false;
            }
            if is_deleted {
                return None;
            }
            is_deleted = true;
            api.delete(&api.pods(), &note.name, uid, until).err().map(Err)
        })?;
        match result {
            Some(result) => return result,
            None if clock::awake() >= until => return Ok(false),
            None => {}
        }
    }
}

/// Tries again for the workloads that were recorded while a pod was left, and returns what still fails.
pub(super) fn release_noted(store: &Store) -> Vec<Error> {
    let mut failures = Vec::new();
    for notes in Notes::left_over(store) {
        release(&notes).log_failure();
        if notes.folder.exists() {
            failures.push(Error::unknown(format!(
                "a pod of workload {} may be left: its cluster does not answer, or its node has not confirmed its end",
                notes.workload
            )));
        }
    }
    failures
}
