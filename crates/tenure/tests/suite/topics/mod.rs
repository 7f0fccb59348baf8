//! The tests, one module for each topic.

mod bad_input;
mod defaults;
mod inheritance;
mod library;
mod matrix;
mod nested;
mod pid1;
mod records;
mod retries;
mod sandbox;
mod signals;
mod state;
mod teardown;
mod terminal;
mod up_down;
mod verbs;

use crate::support::Suite;

pub fn all() -> Suite {
    let mut suite = Suite::default();
    bad_input::register(&mut suite);
    defaults::register(&mut suite);
    inheritance::register(&mut suite);
    library::register(&mut suite);
    matrix::register(&mut suite);
    nested::register(&mut suite);
    pid1::register(&mut suite);
    records::register(&mut suite);
    retries::register(&mut suite);
    sandbox::register(&mut suite);
    signals::register(&mut suite);
    state::register(&mut suite);
    teardown::register(&mut suite);
    terminal::register(&mut suite);
    up_down::register(&mut suite);
    verbs::register(&mut suite);
    suite
}
