//! A pod whose init has been reached: what is noted of it, and what is done when the connection breaks.

use std::time::Duration;

use serde_json::Value;
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, debug};

use super::RelayConfig;
use super::connect::{self, Target};
use crate::backend::container::attempt::Attempt;
use crate::backend::container::remote::exchange::Remote;
use crate::backend::container::timing::Timing;
use crate::backend::kubernetes::notes::ClusterStatus;
use crate::backend::kubernetes::proxy::Proxy;
use crate::backend::kubernetes::status;
use crate::backend::kubernetes::websocket::PodStream;
use crate::model::error::Result;
use crate::model::teardown::Time;
use crate::model::verdict::Disruption;

/// How long the pod is at first watched between two tries to connect.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct RunningPod<'a> {
    pub config: &'a RelayConfig,
    pub status: &'a mut ClusterStatus,
    pub proxy: Proxy,
    pub target: Target,
}

impl Remote for RunningPod<'_> {
    type Connection = PodStream;

    fn attempt(&mut self) -> &mut Attempt {
        &mut self.status.latest
    }

    fn save(&mut self) -> Result<()> {
        if let Some(note) = self.status.pods.last_mut() {
            note.may_run = self.status.latest.may_run();
        }
        self.config.save(self.status)
    }

    fn longest_silence(&self, timing: Timing) -> Duration {
        timing.stale_after()
    }

    /// The pod shows why, and stays in the API until init has exited.
    fn reason_for_stop(&mut self) -> Disruption {
        let api = &self.proxy.api;
        let pod = api.get(&api.pods(), &self.target.name, clock::awake()).log_failure().flatten();
        self.target.own(pod.as_ref()).and_then(status::disruption).unwrap_or(Disruption::Stopped)
    }

    fn reconnect(&mut self, lost_at: Time) -> Option<(PodStream, Vec<u8>)> {
        let timing = self.config.timing;
        let (mut last_seen, mut pause) = (Value::Null, RETRY_PAUSE);
        loop {
            let api = &self.proxy.api;
            // A bridge also greets for an init that hangs, so a connection alone does not count as contact.
            if clock::awake() < lost_at {
                match connect::to_init(api, &self.target, clock::awake() + timing.stale_after()) {
                    Ok(connected) => return Some(connected),
                    Err(cause) => debug!("cannot connect to the pod again: {cause}"),
                }
            }
            let until = clock::awake() + pause;
            pause = (pause * 2).min(timing.heartbeat_interval());
            let is_over = api.watch_pod(&self.target.name, until, |pod| {
                let Some(pod) = self.target.own(pod) else { return Some(()) };
                last_seen = pod.clone();
                status::has_ended(pod).then_some(())
            });
            if is_over.log_failure().flatten().is_some() || clock::awake() >= lost_at {
                break;
            }
            std::thread::sleep(until.saturating_sub(clock::awake()));
        }
        status::settle(&mut self.status.latest, &last_seen);
        None
    }
}
