//! Signal names, as records and fixtures spell them.

use super::Signal;

const NAMES: &[(&str, Signal)] = &[
    ("HUP", Signal::HUP),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("KILL", Signal::KILL),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
    ("PIPE", Signal::PIPE),
    ("ALRM", Signal::ALARM),
    ("TERM", Signal::TERM),
    ("CHLD", Signal::CHILD),
    ("TSTP", Signal::TSTP),
    ("TTOU", Signal::TTOU),
    ("WINCH", Signal::WINCH),
];

pub fn name(signal: Signal) -> &'static str {
    let entry = NAMES.iter().find(|entry| entry.1 == signal);
    entry.unwrap_or_else(|| panic!("{signal:?} is not in the list of names")).0
}

pub fn named(name: &str) -> Signal {
    let entry = NAMES.iter().find(|entry| entry.0 == name);
    entry.unwrap_or_else(|| panic!("{name} is not in the list of signals")).1
}
