//! The user's own files: which place a folder is in, and whether the code there has changed.

mod batch;
pub(crate) mod branch;
mod content;
pub(crate) mod folders;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod git;
pub(crate) mod marker;
pub(crate) mod place;
mod shared_status;
pub(crate) mod sources;
mod walk;
pub(crate) mod worktree;
