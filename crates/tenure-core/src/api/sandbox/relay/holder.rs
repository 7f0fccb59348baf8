//! The side of `serve --foreground`: it runs the service as its child, and the later calls beside it.

use std::io::{self, BufReader};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread::{self, Scope};

use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::interrupts::Interrupts;
use tenure_sys::log::LogFailure;
use tenure_sys::{process, procfs, shell};

use super::{Reply, Request, STOP_SIGNAL, forward};
use crate::api::caller::Caller;
use crate::guard::launch::own_command;
use crate::guard::stop;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Identity;
use crate::model::record::{Exit, Kind};
use crate::model::signal::Signal;
use crate::store::held_sandbox::{CallPipes, HeldSandbox};
use crate::wire::{self, Inbox};

const MAX_CALLS: usize = 64;

/// The commands of the calls that are under way. `None` once the holder is ending, and starts no more.
type Calls = Mutex<Option<Vec<Identity>>>;

/// Runs this process's command line as a child, and takes calls until that ends. If another call holds a sandbox, the line
/// runs there. `None` if this sandbox is not to be held, or is held already, as it is for that child.
pub fn hold(caller: &Caller) -> Result<Option<Exit>> {
    let Some(sandbox) = super::sandbox_of(caller) else { return Ok(None) };
    let Some(hold) = sandbox.hold().cannot("hold this sandbox open")? else {
        return forward(caller, true);
    };
    let interrupts = Interrupts::catch().cannot("catch signals")?;
    let service = start(own_command().args(std::env::args_os().skip(1))).cannot("start the service")?;
    let (has_ended, end_notice) = fd::pipe().cannot("make a pipe")?;
    let mut inbox = Inbox::<u64>::new(hold.inbox.try_clone().cannot("read the inbox")?);
    let calls = Mutex::new(Some(Vec::new()));
    let exit = thread::scope(|scope| {
        let waiter = scope.spawn(move || {
            let _end_notice = end_notice;
            process::reap(service.pid)
        });
        let sources =
            |inbox: &Inbox<u64>| fd::wait([has_ended.as_fd(), inbox.as_fd(), interrupts.as_fd()].map(Some), None);
        while let Some([false, ..]) = sources(&inbox).log_failure() {
            while let Some(signal) = interrupts.take() {
                process::signal(service, &[signal]).log_failure();
            }
            for id in inbox.receive().unwrap_or_default() {
                accept(scope, &sandbox, id, &calls);
            }
        }
        drop((inbox, hold));
        for command in calls.lock().ok().and_then(|mut calls| calls.take()).unwrap_or_default() {
            process::signal(command, &[STOP_SIGNAL]).log_failure();
        }
        waiter.join().ok().flatten()
    });
    stop_services_here(caller)?;
    exit.map(Some).ok_or_else(|| Error::unknown("the service's exit status was lost"))
}

/// The caller reaps the child by its number.
fn start(command: &mut Command) -> io::Result<Identity> {
    let child = command.spawn()?;
    procfs::identity(child.id().cast_signed()).ok_or_else(|| io::Error::other("its process can't be seen"))
}

fn accept<'scope>(scope: &'scope Scope<'scope, '_>, sandbox: &HeldSandbox, id: u64, calls: &'scope Calls) {
    if let Some(pipes) = sandbox.accept(id).log_failure() {
        thread::Builder::new().spawn_scoped(scope, move || answer(pipes, calls).log_failure()).log_failure();
    }
}

fn answer(CallPipes { requests, replies, stdin, stdout, stderr }: CallPipes, calls: &Calls) -> io::Result<()> {
    wire::write(&replies, &Reply::Accepted)?;
    let mut requests = BufReader::new(requests);
    let command = command_of(wire::read(&mut requests)?, stdin, stdout, stderr)?;
    let command = match start_call(command, calls) {
        Ok(command) => command,
        Err(why) => return wire::write(&replies, &Reply::Refused(why.to_string())),
    };
    let pass_on_signals = move || {
        while let Ok(signal) = wire::read::<Signal>(&mut requests) {
            process::signal(command, &[signal]).log_failure();
        }
        // The caller has been killed, or the command has ended already.
        process::signal(command, &[STOP_SIGNAL]).log_failure();
    };
    if thread::Builder::new().spawn(pass_on_signals).log_failure().is_none() {
        process::signal(command, &[STOP_SIGNAL]).log_failure();
    }
    let exit = process::reap(command.pid);
    if let Ok(mut calls) = calls.lock()
        && let Some(calls) = calls.as_mut()
    {
        calls.retain(|other| *other != command);
    }
    wire::write(&replies, &Reply::Ended(exit.ok_or(io::ErrorKind::NotFound)?))
}

fn command_of(request: Request, stdin: Pipe, stdout: Pipe, stderr: Pipe) -> io::Result<Command> {
    let mut command = own_command();
    command.args(request.arguments).env_clear().envs(request.variables).current_dir(request.folder);
    command.stdin(if request.has_input { stdin.into() } else { Stdio::null() });
    command.stderr(if request.has_one_output { stdout.try_clone()? } else { stderr }).stdout(stdout);
    // A script's `kill 0` must not reach the server.
    shell::in_own_group(&mut command);
    Ok(command)
}

fn start_call(mut command: Command, calls: &Calls) -> Result<Identity> {
    const ACTION: &str = "run this in the sandbox of this session's server";
    let mut calls = calls.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    match calls.as_mut() {
        None => Err(Error::system(format!("cannot {ACTION}: that server has just ended"))),
        Some(calls) if calls.len() >= MAX_CALLS => {
            Err(Error::system(format!("cannot {ACTION}: {MAX_CALLS} commands run there already; wait for one")))
        }
        Some(calls) => {
            let started = start(&mut command).cannot(ACTION)?;
            calls.push(started);
            Ok(started)
        }
    }
}

/// They would be killed with the sandbox in a moment, with no grace period and no record.
fn stop_services_here(caller: &Caller) -> Result<()> {
    let store = caller.store()?;
    let mut services = Vec::new();
    for entry in store.entries()? {
        let record = &entry.live.record;
        let is_own = caller.has_authority_over(&record.session) && !caller.runs_in(record);
        if entry.guarded && is_own && record.kind == Kind::Service && entry.live.realm.same_pids(procfs::realm()) {
            caller.warn(format!("stopping {}, which ends with this sandbox", record.title()));
            services.push(entry.live);
        }
    }
    stop::stop_all(store, &services, None).map(drop)
}
