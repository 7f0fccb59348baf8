//! Signals by name and number.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

/// A signal. It is written as its name without `SIG`, or as its number if it has no name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct Signal(i32);

macro_rules! signals {
    ($($name:ident = $number:ident $on_linux:literal),*) => {
        #[doc(hidden)]
        impl Signal {
            $(
                #[cfg(unix)]
                pub const $name: Self = Self(libc::$number);
                // Windows has none, and borrows the numbers that a status such as 143 is known by.
                #[cfg(windows)]
                pub const $name: Self = Self($on_linux);
            )*
        }
        const NAMES: &[(&str, Signal)] = &[$((stringify!($name), Signal::$name)),*];
    };
}

signals! {
    HUP = SIGHUP 1, INT = SIGINT 2, QUIT = SIGQUIT 3, ILL = SIGILL 4, TRAP = SIGTRAP 5,
    ABRT = SIGABRT 6, BUS = SIGBUS 7, FPE = SIGFPE 8, KILL = SIGKILL 9, USR1 = SIGUSR1 10,
    SEGV = SIGSEGV 11, USR2 = SIGUSR2 12, PIPE = SIGPIPE 13, ALRM = SIGALRM 14, TERM = SIGTERM 15,
    CHLD = SIGCHLD 17, CONT = SIGCONT 18, STOP = SIGSTOP 19, TSTP = SIGTSTP 20, TTIN = SIGTTIN 21,
    TTOU = SIGTTOU 22, URG = SIGURG 23, XCPU = SIGXCPU 24, XFSZ = SIGXFSZ 25, VTALRM = SIGVTALRM 26,
    PROF = SIGPROF 27, WINCH = SIGWINCH 28, IO = SIGIO 29, SYS = SIGSYS 31
}

impl Signal {
    /// The signal's number on this system.
    pub fn number(self) -> i32 {
        self.0
    }

    #[doc(hidden)]
    pub fn from_number(number: i32) -> Self {
        Self(number)
    }
}

impl FromStr for Signal {
    type Err = Error;

    /// Reads `TERM`, `SIGTERM`, `term` or `15`.
    fn from_str(text: &str) -> Result<Self> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let named = NAMES.iter().find(|(known, _)| *known == name).map(|(_, signal)| *signal);
        named.or_else(|| text.parse().ok().filter(|number| (1..=64).contains(number)).map(Self)).ok_or_else(|| {
            Error::usage(format!(
                "'{}' is not a signal: use a name such as TERM or INT, or a number from 1 to 64",
                text.escape_debug()
            ))
        })
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|(_, signal)| signal == self) {
            Some((name, _)) => out.write_str(name),
            None => write!(out, "{}", self.0),
        }
    }
}

impl TryFrom<String> for Signal {
    type Error = Error;
    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Signal> for String {
    fn from(signal: Signal) -> Self {
        signal.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signal_reads_back_from_its_own_text() {
        for signal in (1..=64).map(Signal) {
            assert_eq!(signal.to_string().parse::<Signal>().unwrap(), signal);
        }
        assert_eq!("sigterm".parse::<Signal>().unwrap(), Signal::TERM);
        for bad in ["0", "65", "-9", "TERMINATE", "SIG", ""] {
            assert!(bad.parse::<Signal>().is_err(), "{bad}");
        }
    }
}
