mod arguments;
mod endings;
mod fixture;
mod jobs;
mod library;
mod ports;
mod programs;
mod services;
mod sys;
mod world;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use self::world::World;

type Tests = &'static [(&'static str, fn(&World))];

/// Declares a module's tests.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub(super) const TESTS: super::Tests = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}
use tests;

pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|word| word == "fixture") {
        fixture::main(&words[2..])
    }
    // A runner may have it ignored, and every child would inherit that.
    sys::ignore_ctrl_c(false);
    let portable =
        [arguments::TESTS, endings::TESTS, jobs::TESTS, library::TESTS, ports::TESTS, programs::TESTS, services::TESTS];
    let tests = portable.concat().into_iter().map(|test| (test, false));
    let trials =
        tests.chain(jobs::KERNEL_CAPS.iter().map(|test| (*test, sys::is_wine()))).map(|((name, test), ignored)| {
            let run = move || {
                test(&World::new());
                Ok(())
            };
            Trial::test(name.trim_start_matches("windows::suite::"), run).with_ignored_flag(ignored)
        });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
