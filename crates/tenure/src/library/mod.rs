//! The public face of the crate. Everything here is promised for good.

mod handle;
mod session;
mod workload;

pub use handle::Handle;
pub use session::Session;
pub use workload::Workload;

use std::path::Path;

use crate::model::error::Result;
use crate::ops::caller::Caller;
use crate::store::Store;

fn identify(state_folder: Option<&Path>, session: Option<&str>) -> Result<Caller> {
    Caller::in_store(state_folder.map_or_else(Store::open, Store::open_at), session.map(str::parse).transpose()?)
}
