//! What a caller can ask for. The command line and the library share these operations.

pub(crate) mod activity;
#[cfg(unix)]
pub(crate) mod audit;
pub(crate) mod caller;
pub(crate) mod config;
pub(crate) mod defaults;
pub(crate) mod doctor;
pub(crate) mod export;
mod family;
pub(crate) mod find;
mod fresh;
pub(crate) mod lease;
pub(crate) mod list;
mod listening;
pub(crate) mod logs;
mod placement;
mod places;
pub(crate) mod port;
pub(crate) mod probe;
pub(crate) mod proxy;
pub(crate) mod report;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod session;
#[cfg(unix)]
pub(crate) mod shim;
#[cfg(unix)]
pub(crate) mod slices;
pub(crate) mod stop;
pub(crate) mod sweep;
pub(crate) mod up;
mod weakening;
pub(crate) mod with;
