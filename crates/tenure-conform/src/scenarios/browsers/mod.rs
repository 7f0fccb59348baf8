//! HB-07 in a browser: the same restarts, with caches, cookies and open tabs in the way.
//!
//! One trial is one profile and one [`Plan`]. Its rows judge the same loads as different clients
//! would. `docs/internals/browsers.md` has the method.

mod grade;
mod script;
mod seen;

use seen::Plan;
use seen::Remedy::{Bypass, Clear, Nothing, Pin};

use super::{BrowserNeed, Trial};
use crate::fixture::web::App::{Dev, Site};
use crate::fixture::web::Caching::{MaxAge, Plain, ServiceWorker};
use crate::fixture::web::DevServer::{Next, Vite};
use crate::grade::Status::{Fail, Pass, Unknown};

const ENFORCEMENT: &str = "HB-07.enforcement";
const CONTROL: &str = "HB-07.control";

/// A script is a plain function, so its plan must be a constant.
macro_rules! trial {
    ($arm:literal, $app:expr, $remedy:expr) => {
        Trial::new(|stage| script::restarts(stage, Plan { app: $app, remedy: $remedy })).arm($arm)
    };
}

pub fn trials() -> Vec<Trial> {
    let direct = |trial: Trial| {
        trial
            .row(ENFORCEMENT, Pass, grade::enforcement)
            .row(CONTROL, Pass, grade::control)
            .row("HB-07.sensitivity-status-only-client", Fail, grade::status_only_client)
            .row("HB-07.sensitivity-unidentifiable-server", Unknown, grade::unidentifiable_server)
    };
    let cached = |trial| direct(trial).row("HB-07.sensitivity-browser-accepts-cached-200", Fail, grade::cached_200);
    let pinned = |trial: Trial| trial.row(ENFORCEMENT, Pass, grade::isolation).row(CONTROL, Pass, grade::control);
    let unpinned = |trial: Trial| trial.row("HB-07.sensitivity-direct-url", Fail, grade::isolation);
    let cleared = |trial: Trial| trial.row(ENFORCEMENT, Pass, grade::enforcement);

    let rows = [
        direct(trial!("plain", Site(Plain), Bypass)),
        cached(trial!("max-age", Site(MaxAge), Bypass)),
        cached(trial!("service-worker", Site(ServiceWorker), Bypass)),
        pinned(trial!("plain-pinned", Site(Plain), Pin)),
        pinned(trial!("max-age-pinned", Site(MaxAge), Pin)),
        pinned(trial!("service-worker-pinned", Site(ServiceWorker), Pin)),
    ];
    let further = [
        pinned(trial!("next-pinned", Dev(Next), Pin)),
        pinned(trial!("vite-pinned", Dev(Vite), Pin)),
        unpinned(trial!("plain-pinned", Site(Plain), Nothing)),
        unpinned(trial!("max-age-pinned", Site(MaxAge), Nothing)),
        unpinned(trial!("service-worker-pinned", Site(ServiceWorker), Nothing)),
        cleared(trial!("max-age-cleared", Site(MaxAge), Clear)),
        cleared(trial!("service-worker-cleared", Site(ServiceWorker), Clear)),
        Trial::new(script::drain).arm("draining").row("HB-07.sensitivity-old-connection", Fail, grade::connections),
    ];
    let rows = rows.map(|trial| Trial { browser: BrowserNeed::Yes, ..trial });
    let further = further.map(|trial| Trial { browser: BrowserNeed::WithFurther, ..trial });
    rows.into_iter().chain(further).collect()
}
