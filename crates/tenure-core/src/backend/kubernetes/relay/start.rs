//! From nothing to a pod whose init waits for its command.

use std::io;
use std::time::Duration;

use http::Method;
use serde_json::Value;
use tenure_sys::clock;

use super::Relay;
use super::connect::{self, Target};
use super::lease;
use super::upload::Upload;
use crate::backend::container::remote::lease::ServiceLease;
use crate::backend::kubernetes::api::{Api, Failure};
use crate::backend::kubernetes::describe::{self, Request};
use crate::backend::kubernetes::notes::PodNote;
use crate::backend::kubernetes::status::{self, Progress};
use crate::backend::kubernetes::template;
use crate::backend::kubernetes::websocket::PodStream;
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Error, Result};
use crate::model::teardown::Time;
use crate::model::time::{MAX_DURATION, format_duration};
use crate::stderr::say;

const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(600);
/// A wait that is shorter than this is not explained.
const QUIET_PERIOD: Duration = Duration::from_secs(5);
const LONGEST_WATCH: Duration = Duration::from_secs(300);
/// Nothing tells when a quota has room again, so it is asked ever less often, up to this.
const LONGEST_QUOTA_PAUSE: Duration = Duration::from_secs(15);
/// How long a node takes to report that a container has ended.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Started {
    pub target: Target,
    pub container_id: String,
    pub limits: Limits,
    pub connection: PodStream,
    /// What has already come on the connection.
    pub received: Vec<u8>,
}

/// Tells the user what a slow start is waiting for.
struct Wait {
    quiet_until: Time,
    deadline: Time,
    timeout: Duration,
    why: String,
    said: String,
}

impl Wait {
    fn note(&mut self, why: &str) {
        why.clone_into(&mut self.why);
        if clock::awake() >= self.quiet_until && self.said != why {
            say(format_args!("waiting for the pod: {why}"));
            why.clone_into(&mut self.said);
        }
    }

    fn timed_out(&self) -> Error {
        let timeout = format_duration(self.timeout);
        Error::system(format!("the pod did not start within the --start-timeout of {timeout}: {}", self.why))
    }
}

impl Relay<'_> {
    pub(super) fn start_timeout(&self) -> Duration {
        match self.image.pod.start_timeout {
            Some(Duration::ZERO) => MAX_DURATION,
            timeout => timeout.unwrap_or(DEFAULT_START_TIMEOUT),
        }
    }

    pub(super) fn start_pod(&mut self, api: &Api, deadline: Time) -> Result<Started> {
        let upload = match self.image.pod.init_image {
            Some(_) => None,
            None => Some(Upload::gather().cannot("read Tenure's own program")?),
        };
        let quiet_until = if self.config.spec.quiet { Time::MAX } else { clock::awake() + QUIET_PERIOD };
        let timeout = self.start_timeout();
        let mut wait = Wait { quiet_until, deadline, timeout, why: String::new(), said: String::new() };
        let name = format!("tenure-{}-{}", self.config.notes.workload, self.status.latest.number);
        let entrypoint = upload.as_ref().map_or_else(describe::installed_entrypoint, Upload::entrypoint);
        let (uid, limits) = self.create_objects(api, &name, entrypoint, &mut wait)?;
        let program = upload.as_ref().map_or_else(describe::installed_entrypoint, |upload| upload.program.clone());
        let target = Target { name, uid, program };
        let container_id = self.await_container(api, &target, &mut wait)?;

        if let Some(upload) = upload {
            self.reach(api, &target, &mut wait, || upload.send(api, &target.name, deadline))?;
        }
        let (connection, received) =
            self.reach(api, &target, &mut wait, || connect::to_init(api, &target, deadline))?;
        Ok(Started { target, container_id, limits, connection, received })
    }

    /// Returns the pod's UID and its caps.
    fn create_objects(
        &mut self,
        api: &Api,
        name: &str,
        entrypoint: Vec<String>,
        wait: &mut Wait,
    ) -> Result<(String, Limits)> {
        let request = Request {
            name,
            workload: &self.config.notes.workload,
            session: &self.config.session,
            spec: &self.config.spec,
            image: self.image,
            template: &self.status.template,
            outer_limits: self.config.outer_limits,
            entrypoint,
            start_timeout: self.start_timeout(),
            timing: self.config.timing,
        };
        let pod = describe::pod(&request);
        let job = describe::job(&request, &pod, ServiceLease::of(self.config).time_left().unwrap_or_default());
        // A pod that the cluster would refuse, or would change too much, is found out before anything is made.
        let tried = post(api, &api.pods(), "?fieldValidation=Strict&dryRun=All", &pod, wait)?;
        check_admitted(&tried.map_err(|failure| self.refused(&failure))?)?;

        self.status.pods.push(PodNote { name: name.into(), ..PodNote::default() });
        self.save()?;
        let (job_uid, job) = self.create(api, &api.jobs(), &job, wait)?;
        self.note(|note| note.job_uid = Some(job_uid.clone()))?;
        if job["spec"]["suspend"] == true {
            return Err(Error::system(
                "the cluster has suspended the pod's Job, which then never expires: use a --namespace whose Jobs are not queued",
            ));
        }
        lease::keep_renewed(api, name, &job_uid, self.config).cannot("renew the pod's lease")?;
        let (uid, created) = self.create(api, &api.pods(), &describe::owned_by_job(pod, &job_uid), wait)?;
        self.note(|note| note.uid = Some(uid.clone()))?;
        check_admitted(&created)?;
        Ok((uid, describe::limits(&created)))
    }

    /// Changes what is noted of this attempt's pod.
    fn note(&mut self, change: impl FnOnce(&mut PodNote)) -> Result<()> {
        if let Some(note) = self.status.pods.last_mut() {
            change(note);
        }
        self.save()
    }

    /// Returns the object with its UID.
    fn create(&self, api: &Api, collection: &str, object: &Value, wait: &mut Wait) -> Result<(String, Value)> {
        let created = post(api, collection, "", object, wait)?.map_err(|failure| self.refused(&failure))?;
        match status::own_uid(&created, None, &self.config.notes.workload) {
            Some(uid) => Ok((uid.into(), created)),
            None => Err(Error::system("cannot make the pod: another object has its name")),
        }
    }

    fn refused(&self, failure: &Failure) -> Error {
        match &self.image.pod.template {
            Some(path) if matches!(failure.status, Some(400 | 422)) => {
                Error::usage(format!("the cluster refuses the pod: {failure}; correct {}", path.display()))
            }
            _ => Error::system(format!("the cluster refuses the pod: {failure}")),
        }
    }

    /// Returns the container's ID once it runs.
    fn await_container(&self, api: &Api, target: &Target, wait: &mut Wait) -> Result<String> {
        loop {
            let now = clock::awake();
            if now >= wait.deadline {
                return Err(wait.timed_out());
            }
            let mut until = (now + LONGEST_WATCH).min(wait.deadline);
            // The watch ends with the quiet period, so that the reason for the wait is told then.
            if now < wait.quiet_until {
                until = until.min(wait.quiet_until);
            }
            let seen = api.watch_pod(&target.name, until, |pod| {
                let progress = target.own(pod).map_or(Progress::Failed("it was deleted".into()), status::progress);
                let Progress::Waiting(why) = &progress else { return Some(progress) };
                wait.note(why);
                None
            });
            match seen {
                Ok(Some(Progress::Running(id))) => return Ok(id),
                Ok(Some(Progress::Failed(why))) => return Err(self.failed_start(&why)),
                Ok(_) => {}
                Err(failure) if failure.is_transient() => {
                    wait.note(&format!("the cluster does not answer: {failure}"));
                    std::thread::sleep(until.saturating_sub(clock::awake()).min(QUIET_PERIOD));
                }
                Err(failure) => return Err(failure).cannot("watch the pod"),
            }
        }
    }

    fn failed_start(&self, why: &str) -> Error {
        let may_lack_a_tool = self.image.pod.init_image.is_none() && why.contains("not found") && !why.contains("Pull");
        let advice = if may_lack_a_tool { "; an image without sh, head and chmod needs --init-image" } else { "" };
        Error::system(format!("the pod could not start: {why}{advice}"))
    }

    /// Takes a step that opens a connection to the container, and repeats it for as long as that is refused for now.
    fn reach<T>(&self, api: &Api, target: &Target, wait: &mut Wait, step: impl Fn() -> io::Result<T>) -> Result<T> {
        loop {
            let cause = match step() {
                Ok(result) => return Ok(result),
                Err(cause) => cause,
            };
            wait.note(&format!("its container can't be reached: {cause}"));
            if clock::awake() >= wait.deadline {
                return Err(wait.timed_out());
            }
            // If the container has ended, that is the better explanation.
            let until = clock::awake() + if connect::is_transient(&cause) { RETRY_PAUSE } else { REPORT_TIMEOUT };
            let ended = api.watch_pod(&target.name, until, |pod| match target.own(pod).map(status::progress) {
                Some(Progress::Failed(why)) => Some(why),
                Some(_) => None,
                None => Some("it was deleted".into()),
            });
            if let Ok(Some(why)) = ended {
                return Err(self.failed_start(&why));
            }
            if !connect::is_transient(&cause) {
                return Err(Error::system(format!("cannot start Tenure's init in the pod: {cause}")));
            }
            std::thread::sleep(until.saturating_sub(clock::awake()));
        }
    }
}

fn check_admitted(pod: &Value) -> Result<()> {
    template::check_promises(&pod["spec"])
        .map_err(|why| Error::system(format!("the cluster has set the pod's {why}; use another --namespace")))
}

/// Waits for as long as the cluster is busy or a quota has no room. The inner error is any other refusal.
fn post(api: &Api, collection: &str, query: &str, object: &Value, wait: &mut Wait) -> Result<Result<Value, Failure>> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let (mut backoff, mut may_exist) = (Duration::from_millis(500), false);
    loop {
        let path = format!("{collection}{query}");
        let failure = match api.waiting_until(wait.deadline).call(&Method::POST, &path, Some(object), Time::ZERO) {
            Ok(created) => return Ok(Ok(created)),
            Err(failure) => failure,
        };
        // An earlier try may have made the object, which then has its name and its place in the quota.
        if may_exist
            && !failure.is_transient()
            && let Some(created) = api.get(collection, name, wait.deadline).cannot("make the pod")?
        {
            return Ok(Ok(created));
        }
        if !failure.is_transient() && !failure.is_over_quota() {
            return Ok(Err(failure));
        }
        may_exist |= failure.is_transient() && failure.status != Some(429);
        wait.note(&failure.message);
        let pause = failure.pause(backoff);
        std::thread::sleep(pause.min(wait.deadline.saturating_sub(clock::awake())));
        if clock::awake() >= wait.deadline {
            return Err(wait.timed_out());
        }
        backoff = (backoff * 2).min(LONGEST_QUOTA_PAUSE);
    }
}
