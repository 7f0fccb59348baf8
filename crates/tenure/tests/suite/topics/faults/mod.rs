//! Tenure under faults: `docs/internals/faults.md` says what is injected and what is judged.
//!
//! A test in [`campaign`] starts one [`stage`] for each [`case`], as PID 1 of a new namespace. The
//! stage plays one of the [`scenarios`], or of those in [`network`], [`projects`] and [`guest`], under the
//! [`injector`], and prints what the [`judge`] found.

mod calls;
mod campaign;
mod case;
mod corners;
mod dice;
mod guest;
mod host;
mod injector;
mod judge;
mod network;
mod ownership;
mod projects;
mod scenarios;
mod stage;
mod sys;
mod table;
mod verdicts;
mod work;

use std::ffi::OsString;

use crate::support::Suite;

/// How many seeds each model plays on each back end.
const GAMES_VARIABLE: &str = "TENURE_TEST_GAMES";

pub fn register(suite: &mut Suite) {
    campaign::register(suite);
    corners::register(suite);
    ownership::register(suite);
    verdicts::register(suite);
}

/// `fixture faults …`
pub fn fixture(words: &[&str], command: &[OsString]) -> ! {
    match words {
        ["stage", scenario] => stage::main(scenario, None),
        ["stage", scenario, case] => stage::main(scenario, Some(serde_json::from_str(case).expect("a case"))),
        ["work", tag, habits @ ..] => work::main(tag, habits, command),
        ["zombies"] => corners::zombies(),
        ["bystander"] => sys::stand_by(),
        _ => panic!("no such fixture: faults {words:?}"),
    }
}
