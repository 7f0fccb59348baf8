//! The public face of the crate. Everything here is promised for good.

mod handle;
mod session;
mod workload;

use std::path::Path;

pub use handle::Handle;
pub use session::Session;
use tenure_core::api::caller::Caller;
use tenure_core::model::error::Result;
pub use workload::Workload;

fn identify(state_folder: Option<&Path>, session: Option<&str>) -> Result<Caller> {
    Caller::with_state_folder(state_folder, session.map(str::parse).transpose()?)
}
