//! The command of every scenario: `fixture faults work TAG HABIT… [-- COMMAND…]`. It keeps a diary
//! of what it really did, and all of its processes have the tag in their command line.
//!
//! | Habit | Effect |
//! |---|---|
//! | `litter` | Leaves a child and a grandchild in an OS session of their own. They ignore TERM. |
//! | `keepable` | Takes that name, for a keep rule. |
//! | `listen` | Listens on `$PORT`. |
//! | `reach` | Notes whether the host's server answers through a shared port, and through pasta. |
//! | `call` | Runs the command to its end. |
//! | `start` | Starts the command, and waits until another `work` is up or the command has ended. |
//! | `fail-first` | Exits 3 in the first attempt. |
//! | `stay` | Waits for USR1. On TERM it exits 0 without having finished. |

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::{self, Command};
use std::{env, mem, thread};

use super::host;
use crate::support::{Signal, eventually, sys};

const DIARY: &str = "diary";

/// The rest of each line of the diary that starts with these words.
pub fn noted(start: &str) -> Vec<String> {
    let diary = fs::read_to_string(DIARY).unwrap_or_default();
    diary.lines().filter_map(|line| Some(line.strip_prefix(start)?.strip_prefix(' ')?.to_owned())).collect()
}

fn note(line: String) {
    File::options().create(true).append(true).open(DIARY).unwrap().write_all((line + "\n").as_bytes()).unwrap();
}

pub fn main(tag: &str, habits: &[&str], command: &[OsString]) -> ! {
    let variable = |name| env::var(name).unwrap_or_default();
    let (attempt, pid) = (variable("TENURE_ATTEMPT"), process::id());
    note(format!("ran {tag} {}/{attempt} {pid}", variable("TENURE_WORKLOAD")));
    note(format!("namespace {tag} {}", host::own_namespace()));
    let start = || Command::new(&command[0]).args(&command[1..]).spawn().expect("start the inner command");
    for habit in habits {
        match *habit {
            "litter" => litter(),
            "keepable" => rustix::thread::set_name(c"keepable").unwrap(),
            "listen" => {
                note(format!("generation {tag} {}", variable("TENURE_GENERATION")));
                // Another program on this machine may have taken the port meanwhile.
                let Ok(listener) = TcpListener::bind(format!("127.0.0.1:{}", variable("PORT"))) else {
                    process::exit(1)
                };
                mem::forget(listener);
                note(format!("port {tag} {}", variable("PORT")));
            }
            "reach" => {
                for (way, address) in [("shared", host::SHARED), ("outside", host::OUTSIDE)] {
                    if host::answers_at(address) {
                        note(format!("{way} {tag} {pid}"));
                    }
                }
            }
            "call" => note(format!("called {tag} {}", start().wait().unwrap().code().unwrap_or(-1))),
            "start" => {
                let mut inner = start();
                eventually("the inner command is up", || {
                    !noted("up").is_empty() || inner.try_wait().unwrap().is_some()
                });
            }
            "fail-first" if attempt == "1" => process::exit(3),
            "fail-first" => {}
            "stay" => {
                sys::block(&[Signal::TERM, Signal::USR1]);
                note(format!("up {tag} {pid}"));
                if sys::next_signal(&[Signal::TERM, Signal::USR1]) == Signal::TERM {
                    process::exit(0)
                }
            }
            _ => panic!("no such habit: {habit}"),
        }
    }
    note(format!("finished {tag} {pid}"));
    process::exit(0)
}

/// They need no deadline: they end with the stage's namespace.
fn litter() {
    let (mut complete, growing) = io::pipe().unwrap();
    if sys::fork().is_none() {
        rustix::process::setsid().unwrap();
        // So that its child's PID is free as soon as that has died.
        sys::ignore(Signal::CHILD);
        sys::ignore(Signal::TERM);
        sys::fork();
        drop(growing);
        loop {
            thread::park();
        }
    }
    drop(growing);
    complete.read_to_end(&mut Vec::new()).unwrap();
}
