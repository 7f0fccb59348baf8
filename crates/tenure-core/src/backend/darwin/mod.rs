//! Containment by tracking, for a system where orphans go to init and nothing holds a tree together.
//!
//! Whenever a member forks or exits, all processes are read (a census) and compared with the known members.
//! Only members are signalled. An orphan whose membership is unknown is a
//! suspect: it is left alone, and the cleanup is then not called clean.
//!
//! Nothing here is macOS's own, so a debug build also runs it on Linux, with no subreaper.

mod census;
mod claims;
mod driver;
mod marker;
mod older;
mod options;
mod tracker;
mod versions;
mod workload;

pub(super) use self::driver::{DarwinDriver, has_adopted, may_be_inside};
