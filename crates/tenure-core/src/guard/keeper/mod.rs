//! The keeper: the command's parent, which sees a workload through to its record.
//!
//! [`run`] is its life. [`event_loop`] turns what happens into events for the [`machine`], and carries out the effects
//! that the machine returns. The other files are the parts that the loop works with, and none of them knows the loop.

mod attempts;
mod event_loop;
mod event_sources;
mod front_link;
mod helper;
mod kept;
mod lease_request;
mod lease_timer;
mod leftovers;
mod limits;
mod machine;
mod notice;
mod port_watcher;
pub(super) mod record;
mod requests;
pub(super) mod run;
pub(super) mod service;
mod slot;
mod start;
pub(super) mod teardown;
pub(super) mod tree;
mod worktree_watch;
