//! The public face of the crate. Everything here is promised for good.

mod handle;
mod output;
mod owned_session;
mod port;
mod service;
mod service_builder;
mod session;
mod verdict;
mod workload;

pub use handle::{Handle, Stopper};
pub use output::Output;
pub use owned_session::OwnedSession;
pub use port::{Listener, Owner};
pub use service::{Binding, Service};
pub use service_builder::ServiceBuilder;
pub use session::Session;
use tenure_core::model::error::{Error, Result};
pub use verdict::{Report, Verdict};
pub use workload::Workload;

fn check_port(port: u16) -> Result<u16> {
    if port == 0 { Err(Error::usage("0 is no port: use a number from 1 to 65535")) } else { Ok(port) }
}
