//! The black-box suite: it runs the `tenure` executable and judges it from outside.
//!
//! - `topics/` holds the tests, one module for each topic.
//! - `support/` is the harness. Start at [`support::World`].
//! - `fixture/` holds the programs that tests run: this same executable under the name `fixture`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TENURE_TEST_BINARY` | The executable to test, instead of the one that Cargo built. |
//! | `TENURE_TEST_RELEASED` | The released executable, for the topic `upgrade`. `scripts/check-upgrade` sets it. |
//! | `TENURE_TEST_SYSTEMD` | Also run the tests that make scopes in this user's `agent.slice`. |
//! | `TENURE_TEST_UPDATE` | Write the snapshots instead of comparing with them. |
//! | `TENURE_TEST_PATIENCE` | A number that multiplies every deadline, for slow machines. |
//!
//! Don't run the suite under Tenure: every run in it would join the enclosing workload's session.

use std::process::ExitCode;

#[cfg(unix)]
mod fixture;
#[cfg(unix)]
mod support;
#[cfg(unix)]
mod topics;

#[cfg(unix)]
fn main() -> ExitCode {
    fixture::odd_host::refuse_a_second_start();
    fixture::harness::refuse_a_stray_start();
    if fixture::was_called() {
        fixture::main()
    }
    topics::all().run()
}

#[cfg(not(unix))]
fn main() -> ExitCode {
    use libtest_mimic::{Arguments, Trial};
    let suite = Trial::test("suite_needs_unix", || Err("this is not Linux or macOS".into()));
    libtest_mimic::run(&Arguments::from_args(), vec![suite.with_ignored_flag(true)]).exit_code()
}
