//! Tenure's core: the guards of a workload, its back ends, the state folder, and the operations on them.
//!
//! [`api`] is the only way in, and [`model`] has the values that it takes and returns. Each module imports only
//! from those that are listed before it.
//!
//! This crate is internal to the crate `tenure`, and its interface may change in any release.

pub mod model;

mod stderr;

mod wire;

mod role;

mod host;

mod policy;

mod sandbox;

mod store;

mod plan;

mod workspace;

mod backend;

mod net;

mod guard;

pub mod api;

#[cfg(test)]
mod schema_file;

#[cfg(fuzzing)]
pub mod fuzz;

tenure_sys::before_main!(enter_role_if_launched);

fn enter_role_if_launched(before_main: tenure_sys::startup::BeforeMain) {
    guard::entry::enter_role_if_launched(before_main, api::library::run_role);
}
