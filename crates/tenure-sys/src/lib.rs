//! Tenure's safe wrappers over the operating system, and the only place for `unsafe`.
//!
//! Each system has a folder that offers the same modules, and is chosen here. The files beside the folders hold the
//! values that those modules take and return.
//!
//! This crate is internal to the crate `tenure`, and its interface may change in any release.
#![allow(unsafe_code)]

pub mod confinement;
#[cfg(feature = "tls")]
pub mod crypto;
pub mod environment;
pub mod error;
pub mod exit;
pub mod hash;
pub mod identity;
pub mod log;
#[cfg_attr(target_os = "linux", path = "linux/network/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "no_network.rs")]
pub mod network;
pub mod network_terms;
#[cfg(not(target_os = "linux"))]
mod no_procfs;
pub mod process_terms;
pub mod signal;
#[cfg(not(target_os = "macos"))]
mod simulated;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod uptime;

#[cfg(target_os = "macos")]
mod darwin;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(fuzzing)]
pub use linux::fuzz;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// Whether this program is linked with musl, as the executable of the packages for Linux is.
pub const IS_MUSL: bool = cfg!(target_env = "musl");
/// Whether there are PID namespaces, subreapers and abstract sockets.
pub const IS_LINUX: bool = cfg!(target_os = "linux");
/// Whether a listener should set `SO_REUSEADDR`. On Windows that would share the port with a live listener, and is not
/// needed after a dead one.
pub const LISTENERS_REUSE_ADDRESSES: bool = cfg!(unix);

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("Tenure runs on Linux, macOS and Windows only");
