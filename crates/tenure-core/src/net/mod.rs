//! Ports: who listens, which are free, and when a server is ready.

pub(crate) mod address;
pub(crate) mod allocate;
pub(crate) mod binding;
mod container;
pub(crate) mod health;
pub(crate) mod http;
mod http_probe;
pub(crate) mod marker;
pub(crate) mod owner;
pub(crate) mod presence;
pub(crate) mod private;
pub(crate) mod protocol;
pub(crate) mod ready;
pub(crate) mod sighting;
#[cfg(feature = "tls")]
pub(crate) mod tls;
pub(crate) mod url;
mod view;
