//! Comparing running services with the disk, and restarting those that are stale.
//!
//! The decisions are in `model::fresh`, and `docs/reference/fresh.md` has them in words.

mod addresses;
mod assess;
mod refresh;
mod rule;
mod step_inputs;
mod steps;
mod tested;
mod under_policy;
mod worktree;

use std::time::Duration;

pub(super) use assess::{Assessment, Assessor, folder_of};
pub(super) use refresh::{Refresh, Refreshed, check_restart};
pub(super) use rule::{needs_restart, would_restart};
pub(super) use step_inputs::{Inputs, LastSuccess};
pub(super) use tested::{Comparer, Tested};

use crate::model::spec::ServiceSpec;
use crate::store::live::Live;

/// How long a caller waits for the service to become ready. The first release did not record that, so its services get
/// the default.
pub(super) fn ready_timeout(service: &Live) -> Duration {
    let timeout = service.origin.as_ref().map_or(ServiceSpec::default().ready_timeout, |origin| origin.ready_timeout);
    timeout.unwrap_or(Duration::MAX)
}
