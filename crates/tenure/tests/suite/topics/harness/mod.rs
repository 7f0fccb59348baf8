//! What a program that drives Tenure stands on.

mod background;
mod events;
mod flags;
mod held;
mod shells;

use crate::support::Suite;

pub fn register(suite: &mut Suite) {
    background::register(suite);
    events::register(suite);
    flags::register(suite);
    held::register(suite);
    shells::register(suite);
}
