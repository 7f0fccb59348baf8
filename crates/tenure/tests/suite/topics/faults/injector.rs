//! Holds every system call of the commands that it starts, and strikes at one of them.
//!
//! It uses seccomp's user notification, which unlike `ptrace` changes nothing about signals and waiting.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, WaitOptions, getpgid, waitpid};

use super::case::{Case, Fault, Part, Point};
use super::sys::{self, Held, Listener};
use super::{calls, judge, table};
use crate::support::{eventually, millis};

/// Start times count in these, so no tool could tell a process from one of its own PID and tick.
const CLOCK_TICK: Duration = Duration::from_millis(11);

/// A holder tries again for as long as a shortage lasts. So there it ends when one call has failed this often.
const HOLDER_TRIES: usize = 4;

pub struct Injector {
    /// Each comes with a way back for its PID.
    commands: Sender<(Command, Sender<i32>)>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub case: Option<Case>,
    /// Only calls in this time are points.
    pub armed: bool,
    /// For a control: this call always fails in this way. With 0 it seems to succeed, and does nothing.
    pub sabotage: Option<(&'static str, i32)>,
    /// No fault is aimed at these processes.
    pub spared: Vec<i32>,
    pub census: Vec<Case>,
    /// The process that made the call.
    pub struck: Option<i32>,
    /// The guards that were killed are those of a task.
    pub hit_a_task: bool,
    /// The fault hit a network's holder, its helper or pasta.
    pub hit_a_part: bool,
    /// Some workload has lost its last guard.
    pub abandoned: bool,
    pub strangers: Vec<i32>,
    pub complaints: Vec<String>,
    /// The processes of each name, in the order of their first call.
    actors: HashMap<String, Vec<i32>>,
    names: HashMap<i32, String>,
    processes: HashMap<i32, i32>,
    /// A container's relay has heard from its init.
    has_init: bool,
    /// The call that was just struck is to wait until another holder listens.
    must_wait: bool,
    awaits_holder: Option<Sender<()>>,
    refusals: HashMap<(String, String), usize>,
    repeats: HashMap<Point, usize>,
    first_seen: HashMap<i32, Instant>,
}

impl Injector {
    pub fn start(case: Option<Case>) -> Self {
        let state = Arc::new(Mutex::new(State { case, ..State::default() }));
        let (commands, to_start) = mpsc::channel::<(Command, Sender<i32>)>();
        let (hand_over, listener) = mpsc::channel();
        // The filter is this thread's alone, so the stage's own calls are not held.
        thread::spawn(move || {
            hand_over.send(Listener::install(calls::EXEMPT)).unwrap();
            for (mut command, started) in to_start {
                #[expect(clippy::zombie_processes, reason = "the stage reaps all, as PID 1")]
                let child = command.spawn().expect("start a command");
                started.send(child.id() as i32).unwrap();
            }
        });
        let (listener, shared) = (Arc::new(listener.recv().expect("a seccomp listener")), state.clone());
        thread::spawn(move || {
            listener.prefer_direct_switches();
            loop {
                let Some(call) = listener.next() else { continue };
                let mut state = shared.lock().unwrap();
                let errno = state.decide(&call);
                if std::mem::take(&mut state.must_wait) {
                    let (listener, (listens, event)) = (listener.clone(), mpsc::channel());
                    state.awaits_holder = Some(listens);
                    thread::spawn(move || {
                        // No holder comes if it needs this caller, or a lock that this caller has.
                        let _ = event.recv_timeout(millis(1_000));
                        listener.answer(&call, errno);
                    });
                } else {
                    drop(state);
                    listener.answer(&call, errno);
                }
            }
        });
        Self { commands, state }
    }

    pub fn spawn(&self, command: Command) -> i32 {
        let (started, pid) = mpsc::channel();
        self.commands.send((command, started)).unwrap();
        pid.recv().unwrap()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    /// The fault, once it has struck.
    pub fn fault(&self) -> Option<Fault> {
        self.struck.and(self.case.as_ref()).map(|case| case.fault)
    }

    /// The error that the call is to fail with.
    fn decide(&mut self, call: &Held) -> Option<i32> {
        self.first_seen.entry(call.pid).or_insert_with(Instant::now);
        let actor = self.actor(call)?;
        let name = call.name();
        if name == "write" && call.object().ends_with("/journal/current.jsonl") {
            // A claim is judged at the moment that it is made.
            let record = serde_json::from_slice(&call.memory(1, call.arguments[2] as usize));
            self.complaints.extend(record.iter().flat_map(judge::false_claims));
        }
        if name == "accept" && actor.starts_with("network.") {
            self.awaits_holder = None;
        }
        self.has_init |= name == "accept" && actor.starts_with("relay.");
        if !self.armed || self.spared.contains(&call.pid) {
            return None;
        }
        if let Some((_, errno)) = self.sabotage.filter(|(sabotaged, _)| *sabotaged == name) {
            return Some(errno);
        }
        let Some(Case { point, fault }) = self.case.clone() else {
            self.count(actor, call);
            return None;
        };
        let process = self.process_of(call);
        match (self.struck, fault) {
            (None, _) if point.actor == actor && point.call == name && self.point(actor, call) == point => {
                self.strike(fault, process)
            }
            (Some(pid), Fault::KeepFailing(errno)) if pid == process => {
                let object = call.object();
                let is_over = self.hit_a_part && self.refusals.values().any(|count| *count >= HOLDER_TRIES);
                if is_over || !call.errors(&object).contains(&errno) {
                    return None;
                }
                *self.refusals.entry((name, object)).or_default() += 1;
                Some(errno)
            }
            (Some(_), Fault::Reuse) => {
                self.give_away_free_pids();
                None
            }
            _ => None,
        }
    }

    /// The threads of a process count as one actor.
    fn process_of(&mut self, call: &Held) -> i32 {
        *self.processes.entry(call.pid).or_insert_with(|| table::process_of(call.pid).unwrap_or(call.pid))
    }

    /// `None` for a process that is not Tenure's.
    fn actor(&mut self, call: &Held) -> Option<String> {
        let read_name = || table::read(call.pid, "comm").unwrap_or_default().trim_end().to_owned();
        let name = self.names.entry(call.pid).or_insert_with(read_name).clone();
        let is_naming = (call.number, call.arguments[0] as i32) == (libc::SYS_prctl, libc::PR_SET_NAME);
        if is_naming || call.number == libc::SYS_execve {
            self.names.remove(&call.pid);
        }
        let name = match (call.number, call.arguments[0] as i32, &*name) {
            // A new process has its parent's name for its first calls.
            _ if is_naming || !table::is_tenure(&name) => return None,
            (libc::SYS_prctl, libc::PR_SET_PDEATHSIG, _) => "helper",
            (.., "exe") => "tenure",
            (.., name) => name.trim_start_matches("tenure-"),
        };
        let process = self.process_of(call);
        let namesakes = self.actors.entry(name.into()).or_default();
        if !namesakes.contains(&process) {
            namesakes.push(process);
        }
        Some(format!("{name}.{}", namesakes.iter().position(|pid| *pid == process)?))
    }

    fn point(&mut self, actor: String, call: &Held) -> Point {
        let first = Point { actor, call: call.name(), object: generalise(&call.object()), repeat: 0 };
        let count = self.repeats.entry(first.clone()).or_default();
        *count += 1;
        Point { repeat: *count - 1, ..first }
    }

    fn count(&mut self, actor: String, call: &Held) {
        let point = self.point(actor, call);
        let (object, mut faults) = (call.object(), Vec::new());
        // The loader's calls come before any of Tenure.
        if ["/etc/ld.so", "/lib", "/usr/lib"].iter().any(|start| object.starts_with(start)) {
            return;
        }
        if !call.only_looks(&object) {
            faults.push(Fault::Kill);
            let process = self.process_of(call);
            faults.extend(self.parts_beside(process).into_iter().map(Fault::KillPart));
            if table::row(process).as_ref().and_then(table::partner).is_some() {
                faults.extend([Fault::KillPartner, Fault::KillBoth]);
            }
        }
        faults.extend(call.uses_a_pid(&object).then_some(Fault::Reuse));
        for errno in call.errors(&object) {
            faults.push(Fault::Fail(errno));
            let can_last = [libc::EMFILE, libc::ENOSPC].contains(&errno) && point.repeat == 0;
            faults.extend(can_last.then_some(Fault::KeepFailing(errno)));
        }
        self.census.extend(faults.into_iter().map(|fault| Case { point: point.clone(), fault }));
    }

    /// The parts of a network or a container that have started by now, other than this process.
    fn parts_beside(&self, process: i32) -> BTreeSet<Part> {
        let mut parts: BTreeSet<Part> = self.names.values().filter_map(|name| table::part_named(name)).collect();
        if parts.contains(&Part::Holder) {
            parts.extend([Part::Keeper, Part::Guards]);
        }
        if self.has_init {
            parts.insert(Part::Init);
        }
        if let Some(own) = self.names.get(&process).and_then(|name| table::part_named(name)) {
            parts.remove(&own);
        }
        parts
    }

    fn strike(&mut self, fault: Fault, pid: i32) -> Option<i32> {
        let caller = table::row(pid)?;
        let partner = table::partner(&caller);
        // The keeper of a kept program stays on alone.
        let is_alone = caller.name == "tenure-keeper" && partner.is_none();
        let is_task = [Some(&caller), partner.as_ref()]
            .into_iter()
            .flatten()
            .any(|it| it.arguments.get(1).is_some_and(|verb| verb == "run" || verb == "exec"));
        let is_part = table::part_named(&caller.name).is_some();
        let killed = match fault {
            Fault::Kill => vec![caller],
            Fault::KillPartner => vec![partner?],
            Fault::KillBoth => vec![caller, partner?],
            Fault::KillPart(Part::Guards) => {
                let keeper = table::part(Part::Keeper)?;
                vec![table::partner(&keeper)?, keeper]
            }
            Fault::KillPart(part) => vec![table::part(part).filter(|victim| victim.pid != pid)?],
            Fault::Fail(_) | Fault::KeepFailing(_) | Fault::Reuse => Vec::new(),
        };
        self.struck = Some(pid);
        self.hit_a_task = is_task && matches!(fault, Fault::Kill | Fault::KillPartner | Fault::KillBoth);
        self.hit_a_part = match fault {
            Fault::KillPart(part) => !matches!(part, Part::Keeper | Part::Guards),
            _ => is_part,
        };
        self.must_wait = !is_part && matches!(fault, Fault::KillPart(Part::Holder | Part::Helper));
        self.abandoned |=
            matches!(fault, Fault::KillBoth | Fault::KillPart(Part::Guards)) || (fault == Fault::Kill && is_alone);
        // Neither can act on the other's death: its next call would wait for this thread.
        killed.iter().for_each(|victim| table::kill(victim.pid));
        match fault {
            Fault::Fail(errno) | Fault::KeepFailing(errno) => return Some(errno),
            Fault::KillPartner | Fault::KillPart(_) => await_death(killed[0].pid),
            Fault::Reuse => {
                // Children first, so that their parents are still there to let them go.
                for member in table::tagged("").into_iter().rev().filter(|row| !self.spared.contains(&row.pid)) {
                    self.first_seen.entry(member.pid).or_insert_with(Instant::now);
                    table::kill(member.pid);
                    await_death(member.pid);
                    // An orphan is the stage's to reap, and the stage may be waiting for this thread.
                    let _ = waitpid(Pid::from_raw(member.pid), WaitOptions::NOHANG);
                }
                self.give_away_free_pids();
            }
            Fault::Kill | Fault::KillBoth => {}
        }
        None
    }

    fn give_away_free_pids(&mut self) {
        let is_free = |pid: i32| getpgid(Pid::from_raw(pid)).is_err();
        self.first_seen.retain(|&pid, seen| {
            if !is_free(pid) {
                return true;
            }
            thread::sleep(CLOCK_TICK.saturating_sub(seen.elapsed()));
            // The number is still taken while a group or an OS session has it.
            sys::start_bystander(Some(pid)).map(|stranger| self.strangers.push(stranger)).is_none()
        });
    }
}

fn await_death(pid: i32) {
    eventually("a killed process is dead", || table::row(pid).is_none_or(|row| row.state == 'Z'));
}

/// Takes out of a path all that differs between two runs.
fn generalise(path: &str) -> String {
    let here = env::current_dir().unwrap();
    let path = path.strip_prefix(here.to_str().unwrap()).unwrap_or(path);
    let path = path.find("/tenure-").filter(|_| path.starts_with("/sys")).map_or(path, |start| &path[start..]);
    let is_random = |word: &str| {
        word.len() == 12
            || word.contains(char::is_numeric)
            || (word.len() >= 8 && u64::from_str_radix(word, 16).is_ok())
    };
    let pieces = path.split_inclusive(|letter: char| !letter.is_alphanumeric()).map(|piece| {
        let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric());
        if is_random(word) { piece.replacen(word, "N", 1) } else { piece.into() }
    });
    pieces.collect()
}
