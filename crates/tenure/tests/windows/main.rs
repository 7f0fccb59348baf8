//! The black-box suite for Windows: it runs `tenure.exe`, and judges it through handles to the
//! processes that were opened while they ran.
//!
//! The programs that the tests run are this same executable, with `fixture` as its first argument.
//! `scripts/check-platforms` runs the suite under Wine.

use std::process::ExitCode;

#[cfg(windows)]
mod suite;

#[cfg(windows)]
fn main() -> ExitCode {
    suite::main()
}

#[cfg(not(windows))]
fn main() -> ExitCode {
    use libtest_mimic::{Arguments, Trial};
    let suite = Trial::test("suite_needs_windows", || Err("this is not Windows".into()));
    libtest_mimic::run(&Arguments::from_args(), vec![suite.with_ignored_flag(true)]).exit_code()
}
