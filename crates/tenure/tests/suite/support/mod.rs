//! The harness. A test is a function of a [`World`] that panics to fail:
//!
//! ```ignore
//! pub fn register(suite: &mut Suite) {
//!     suite.add(tests![a_daemon_is_ended].on_each_backend());
//! }
//!
//! fn a_daemon_is_ended(world: &World) {
//!     let mut run = world.command("tenure run -- fixture tree double_fork").start();
//!     run.ready();
//!     run.say("7");
//!     run.finish().exits(7);
//!     world.assert_nothing_left();
//!     assert_includes(&world.last_record(), json!({"outcome": "failed"}));
//! }
//! ```

mod backend;
mod cgroup;
mod check;
mod command;
pub mod http;
mod machine;
mod process;
mod served;
pub mod signal;
mod suite;
pub mod sys;
mod terminal;
pub mod tether;
mod time;
mod world;

pub use backend::Backend;
pub use check::{Finished, assert_includes, assert_printable, text};
pub use command::{Launch, Running};
pub use machine::{Need, User, checkout};
pub use process::{Process, kill_pair};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use served::{Served, ask, spare_port, stranger};
pub(crate) use suite::tests;
pub use suite::{Suite, Tests};
pub use terminal::Terminal;
pub use time::{eventually, forever, millis, seconds};
pub use world::{COMMIT, SIMULATE, World};
