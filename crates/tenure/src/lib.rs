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
//! A [`Service`] runs on under a lease, and a task can be bound to it. In an [`OwnedSession`], all of it ends with this
//! program. A [`Verdict`] says whether a record, or a whole session, has passed.
//!
//! ```no_run
//! let session = tenure::OwnedSession::start("checkout tests")?;
//! let web = session.workload("npx").args(["vite", "--port", "{port}"]).service("web").start()?;
//! let (record, output) = session.workload("npx").args(["playwright", "test"]).with(&web).output()?;
//! if !tenure::Verdict::of(&record).is_pass() {
//!     eprintln!("{}", output.text());
//! }
//! # Ok::<(), tenure::Error>(())
//! ```
//!
//! The library is safe in a threaded or async program. It installs no signal handler and adopts
//! no process there: each workload is watched by two small processes (on Windows, one), which are
//! the program's own executable run again and taken over before `main`. No `tenure` needs to be
//! installed, except for pinned URLs and whatever else goes through the proxy, and for `watch`.
#![warn(missing_docs)]

mod library;

// The executable has a folder for each feature.
#[cfg(feature = "cli")]
mod agents;
#[cfg(all(feature = "cli", unix))]
mod audit;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod export;
#[cfg(feature = "cli")]
mod proxy;
#[cfg(feature = "cli")]
mod stack;
#[cfg(feature = "cli")]
mod top;

#[cfg(fuzzing)]
pub mod fuzz;

#[cfg(all(feature = "cli", not(fuzzing)))]
#[doc(hidden)]
pub use cli::main as __main;
pub use library::{
    Binding, Handle, Listener, Output, OwnedSession, Owner, Report, Service, ServiceBuilder, Session, Stopper, Verdict,
    Workload,
};
pub use tenure_core::model::attribution::{Acceptance, Attribution, Build, Evidence};
pub use tenure_core::model::caps::Limits;
pub use tenure_core::model::error::{Error, ErrorKind};
pub use tenure_core::model::names::{Id, Name, SessionName};
pub use tenure_core::model::record::{
    Attempt, Backend, Cleanup, CleanupState, ContainerInfo, Containment, Exit, Health, Kind, Lease, Outcome, Process,
    Record, Retained, Usage,
};
pub use tenure_core::model::signal::Signal;
pub use tenure_core::model::slot::Slot;
pub use tenure_core::model::spec::OnExit;
pub use tenure_core::model::time::Timestamp;
pub use tenure_core::model::trace::Trace;
