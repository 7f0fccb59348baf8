//! The tests, one module for each topic.

mod attribution;
mod audit;
mod authority;
mod bad_input;
mod best_effort;
mod caps;
mod compatibility;
mod containers;
mod defaults;
mod docs;
#[cfg(target_os = "linux")]
pub mod faults;
mod fence;
mod hooks;
mod inheritance;
mod init;
mod keep;
mod leases;
mod library;
mod logs;
mod manuals;
mod matrix;
mod mcp;
mod nested;
mod pid1;
mod ports;
mod readiness;
mod records;
mod report;
mod retries;
mod sandbox;
mod services;
mod sessions;
mod shims;
mod signals;
mod slots;
mod snapshots;
mod state;
mod teardown;
mod terminal;
mod top;
mod traces;
mod up_down;
mod verbs;

use crate::support::Suite;

pub fn all() -> Suite {
    let mut suite = Suite::default();
    attribution::register(&mut suite);
    authority::register(&mut suite);
    audit::register(&mut suite);
    bad_input::register(&mut suite);
    best_effort::register(&mut suite);
    caps::register(&mut suite);
    compatibility::register(&mut suite);
    containers::register(&mut suite);
    defaults::register(&mut suite);
    docs::register(&mut suite);
    #[cfg(target_os = "linux")]
    faults::register(&mut suite);
    fence::register(&mut suite);
    hooks::register(&mut suite);
    inheritance::register(&mut suite);
    init::register(&mut suite);
    library::register(&mut suite);
    keep::register(&mut suite);
    leases::register(&mut suite);
    logs::register(&mut suite);
    manuals::register(&mut suite);
    matrix::register(&mut suite);
    mcp::register(&mut suite);
    nested::register(&mut suite);
    pid1::register(&mut suite);
    ports::register(&mut suite);
    readiness::register(&mut suite);
    records::register(&mut suite);
    report::register(&mut suite);
    retries::register(&mut suite);
    sandbox::register(&mut suite);
    services::register(&mut suite);
    sessions::register(&mut suite);
    shims::register(&mut suite);
    signals::register(&mut suite);
    slots::register(&mut suite);
    snapshots::register(&mut suite);
    state::register(&mut suite);
    teardown::register(&mut suite);
    terminal::register(&mut suite);
    top::register(&mut suite);
    traces::register(&mut suite);
    up_down::register(&mut suite);
    verbs::register(&mut suite);
    suite
}
