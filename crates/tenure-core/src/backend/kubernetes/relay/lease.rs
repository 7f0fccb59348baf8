//! Keeps a pod's Job from expiring for as long as the relay lives, or the lease of its service lasts.

use std::io;
use std::thread;

use http::Method;
use serde_json::json;
use tenure_sys::clock;
use tenure_sys::log::LogFailure;
use tenure_sys::signals::Inheritance;

use super::RelayConfig;
use crate::backend::container::remote::lease::ServiceLease;
use crate::backend::kubernetes::api::Api;

pub(super) fn keep_renewed(api: &Api, name: &str, uid: &str, config: &RelayConfig) -> io::Result<()> {
    let (timing, service) = (config.timing, ServiceLease::of(config));
    let (api, path, uid) = (api.clone(), format!("{}/{name}", api.jobs()), uid.to_owned());
    // The deadline counts from the Job's start, so no clock here has to agree with the cluster's. Sleep counts too.
    let began = clock::uptime().total;
    thread::Builder::new().spawn(move || {
        // Signals are for the main thread.
        Inheritance::take_over();
        let mut pause = timing.timeout / 2;
        loop {
            thread::sleep(pause);
            let deadline =
                (clock::uptime().total - began + service.time_left().unwrap_or_default() + timing.job_lease())
                    .as_secs();
            let patch = json!([
                { "op": "test", "path": "/metadata/uid", "value": uid },
                { "op": "replace", "path": "/spec/activeDeadlineSeconds", "value": deadline },
            ]);
            let renewed = api.call(&Method::PATCH, &path, Some(&patch), clock::awake() + timing.timeout / 2);
            pause = if renewed.log_failure().is_some() { timing.timeout / 2 } else { timing.heartbeat_interval() };
        }
    })?;
    Ok(())
}
