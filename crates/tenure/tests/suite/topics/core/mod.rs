//! Hard cases for the guards: odd commands, odd callers, and trouble for the guards themselves.

mod debug_log;
mod depth;
mod hosts;
mod pipes;
mod probes;
mod reading;
mod shell_lines;
mod starts;
mod stop_on;
mod stopped_keeper;

use crate::support::Suite;

pub fn register(suite: &mut Suite) {
    debug_log::register(suite);
    depth::register(suite);
    hosts::register(suite);
    pipes::register(suite);
    probes::register(suite);
    reading::register(suite);
    shell_lines::register(suite);
    starts::register(suite);
    stop_on::register(suite);
    stopped_keeper::register(suite);
}
