//! The command of every scenario: `fixture faults work TAG HABIT… [-- COMMAND…]`. It keeps a diary
//! of what it really did, and all of its processes have the tag in their command line.
//!
//! | Habit | Effect |
//! |---|---|
//! | `litter` | Leaves a child and a grandchild in an OS session of their own. They ignore TERM. |
//! | `keepable` | Takes that name, for a keep rule. |
//! | `listen` | Listens on `$PORT`. |
//! | `answer` | Listens, and tells each client what the file `code` held when it started. |
//! | `ask` | Notes whether that answer of the service `web` is what the file holds now. |
//! | `edit` | Changes that file. |
//! | `alone` | Notes it if another process with this tag and habit is alive. |
//! | `tell` | Notes its folder, `$PORT` and `$SETTING`. |
//! | `reach` | Notes whether the host's server answers through a shared port, and through pasta. |
//! | `call` | Runs the command to its end. |
//! | `start` | Starts the command, and waits until another `work` is up or the command has ended. |
//! | `fail-first` | Exits 3 in the first attempt. |
//! | `stay` | Waits for USR1. On TERM it notes that, and exits 0 without having finished. |

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, mem, thread};

use super::host;
use crate::support::{Signal, eventually, sys};

/// Where the diary is, for a command that does not run in the stage's folder.
pub const FOLDER_VARIABLE: &str = "STAGE_FOLDER";

/// What `ask` can find.
pub const CURRENT: &str = "current";
pub const STALE: &str = "stale";
pub const SILENT: &str = "silent";

fn stage_file(name: &str) -> PathBuf {
    PathBuf::from(env::var_os(FOLDER_VARIABLE).unwrap_or_default()).join(name)
}

/// The rest of each line of the diary that starts with these words.
pub fn noted(start: &str) -> Vec<String> {
    let diary = fs::read_to_string(stage_file("diary")).unwrap_or_default();
    diary.lines().filter_map(|line| Some(line.strip_prefix(start)?.strip_prefix(' ')?.to_owned())).collect()
}

fn note(line: String) {
    let mut diary = File::options().create(true).append(true).open(stage_file("diary")).unwrap();
    diary.write_all((line + "\n").as_bytes()).unwrap();
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

pub fn main(tag: &str, habits: &[&str], command: &[OsString]) -> ! {
    let (attempt, pid) = (variable("TENURE_ATTEMPT"), process::id());
    note(format!("ran {tag} {}/{attempt} {pid}", variable("TENURE_WORKLOAD")));
    note(format!("namespace {tag} {}", host::own_namespace()));
    let start = || Command::new(&command[0]).args(&command[1..]).spawn().expect("start the inner command");
    for habit in habits {
        match *habit {
            "litter" => litter(),
            "keepable" => rustix::thread::set_name(c"keepable").unwrap(),
            "listen" => mem::forget(listen(tag)),
            "answer" => answer(tag),
            "ask" => note(format!("asked {tag} {}", ask())),
            "edit" => fs::write("code", "e").unwrap(),
            "alone" => {
                let lock = File::create(stage_file(&format!("{tag}.lock"))).unwrap();
                if lock.try_lock().is_err() {
                    note(format!("twice {tag}"));
                }
                mem::forget(lock);
            }
            "tell" => {
                let folder = env::current_dir().unwrap();
                note(format!("surroundings {tag} {} {} {}", folder.display(), variable("PORT"), variable("SETTING")));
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
                    note(format!("stopped {tag} {pid}"));
                    process::exit(0)
                }
            }
            _ => panic!("no such habit: {habit}"),
        }
    }
    note(format!("finished {tag} {pid}"));
    process::exit(0)
}

fn listen(tag: &str) -> TcpListener {
    note(format!("generation {tag} {}", variable("TENURE_GENERATION")));
    // Another program on this machine may have taken the port meanwhile.
    let Ok(listener) = TcpListener::bind(format!("127.0.0.1:{}", variable("PORT"))) else { process::exit(1) };
    note(format!("port {tag} {}", variable("PORT")));
    listener
}

fn answer(tag: &str) {
    let code = fs::read("code").unwrap();
    let listener = listen(tag);
    // The thread inherits this, and so leaves the signals to `stay`.
    sys::block(&[Signal::TERM, Signal::USR1, Signal::PIPE]);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.write_all(&code);
        }
    });
}

fn ask() -> &'static str {
    let mut loaded = Vec::new();
    if let Ok(mut server) = TcpStream::connect(format!("127.0.0.1:{}", variable("TENURE_PORT_WEB"))) {
        let _ = server.read_to_end(&mut loaded);
    }
    if loaded.is_empty() {
        SILENT
    } else if loaded == fs::read("code").unwrap() {
        CURRENT
    } else {
        STALE
    }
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
