//! The tests, one module for each topic.

mod matrix;

use crate::support::Suite;

pub fn all() -> Suite {
    let mut suite = Suite::default();
    for register in [matrix::register] {
        register(&mut suite);
    }
    suite
}
