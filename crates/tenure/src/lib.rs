//! Tenure owns what a command starts.
//!
//! When a [`Workload`] ends, however it ends, every process that it started has ended too, and
//! its [`Record`] says what was observed.
//!
//! ```
//! use std::time::Duration;
//! use tenure::{Outcome, Workload};
//!
//! # #[cfg(unix)] {
//! # let state = tempfile::tempdir()?;
//! let record = Workload::new("sh")
//!     .args(["-c", "sleep 60 & exit 0"])
//!     .timeout(Duration::from_secs(600))
//! #   .state_folder(state.path())
//!     .run()?;
//!
//! assert_eq!(record.outcome, Outcome::Succeeded);
//! assert_eq!(record.cleanup.unwrap().ended_count, 1);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The library is safe in a threaded or async program. It installs no signal handler and adopts
//! no process there: each workload is watched by two small processes (on Windows, one), which are
//! the program's own executable run again and taken over before `main`. No `tenure` needs to be
//! installed.
#![warn(missing_docs)]
// What only Unix uses of the shared modules is checked there.
#![cfg_attr(windows, allow(dead_code, unused_imports))]

// Each layer imports only from those above it.
mod model;

mod sys;

mod store;

mod workspace;

mod contain;

mod net;

mod keeper;

mod ops;

mod agent;

mod library;

mod cli;

#[cfg(fuzzing)]
pub mod fuzz;

#[cfg(not(fuzzing))]
#[doc(hidden)]
pub use cli::main as __main;
pub use library::{Handle, Session, Workload};
pub use model::attribution::{Acceptance, Attribution, Build, Evidence};
pub use model::caps::Limits;
pub use model::error::{Error, ErrorKind};
pub use model::names::{Id, Name, SessionName};
pub use model::record::{
    Attempt, Backend, Cleanup, CleanupState, ContainerInfo, Containment, Exit, Health, Kind, Lease, Outcome, Process,
    Record, Retained, Usage,
};
pub use model::signal::Signal;
pub use model::slot::Slot;
pub use model::spec::OnExit;
pub use model::time::Timestamp;
pub use model::trace::Trace;

sys::startup::before_main!(keeper::launch::take_over_if_launched);
#[cfg(all(windows, not(fuzzing)))]
sys::startup::before_main!(agent::watcher::take_over_if_launched);
