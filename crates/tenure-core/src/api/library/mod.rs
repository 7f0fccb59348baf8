//! What the Rust library needs beyond the rest of the API.
//!
//! Its host has threads and signal handlers of its own, and must get no child that it does not know of. So whatever
//! forks, catches a signal, enters a network or starts a service is done by a *worker*: the host's executable, run again
//! and taken over before `main`. This file is the host's side.

mod worker;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::environment::Environment;
use tenure_sys::log::LogFailure;
use tenure_sys::{process, shell, startup};

use super::caller::Caller;
use super::find::{self, Target};
use super::lease::{self, UrlKind};
use super::with::Wanted;
use super::{network, run};
use crate::guard::launch::{Launched, own_command};
use crate::guard::worker::start_before_main;
use crate::host;
use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::network::PrivatePorts;
use crate::model::place::Purpose;
use crate::model::record::Record;
use crate::model::spec::Spec;
use crate::role::{self, Role};
use crate::wire::Version;

/// A command with all of its options applied.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub spec: Spec,
    pub environment: Environment,
    /// Where it starts, if not in the host's folder.
    pub folder: Option<OsString>,
}

/// The host's first message. The worker can be of a later release, if the host has the crate in a shared library.
#[derive(Serialize, Deserialize)]
struct Request {
    version: Version,
    home: Result<OsString>,
    session: Option<SessionName>,
    work: Work,
}

#[derive(Serialize, Deserialize)]
enum Work {
    /// The worker becomes the task's front.
    Task(Box<Launch>, Wanted),
    Serve(Box<Launch>),
    Restart(Id),
    Url(Id),
    ReleasePort(u16),
}

/// Identifies a caller for which nothing is printed. `folder` is the state folder to use, if not the default one.
pub fn identify(folder: Option<&Path>, named: Option<SessionName>) -> Result<Caller> {
    host::mark_as_library();
    let mut caller = Caller::with_state_folder(folder, named)?;
    caller.is_silent = true;
    Ok(caller)
}

/// Starts a task, bound to the services that are wanted. `front` comes from [`own_command`], and has the task's streams.
pub fn start_task(caller: &Caller, mut front: Command, launch: Launch, wanted: Wanted) -> Result<Launched> {
    wanted.check()?;
    if wanted.services.is_empty() && launch.spec.private_ports == PrivatePorts::No {
        if let Some(folder) = launch.folder {
            front.current_dir(folder);
        }
        return run::launch(caller, front, run::plan(caller, launch.spec)?.with_environment(launch.environment));
    }
    let mut worker = start_worker(caller, front, Work::Task(Box::new(launch), wanted))?;
    if let Err(error) = worker.next_message::<Result<()>>().and_then(|answer| answer) {
        worker.front.wait().log_failure();
        return Err(error);
    }
    worker.go_on();
    Ok(worker)
}

/// Returns the record of a service that is ready. A start that fails is an error, with the end of the log.
pub fn serve(caller: &Caller, launch: Launch) -> Result<Record> {
    ask(caller, Work::Serve(Box::new(launch)))
}

/// Like [`serve`], for the next generation.
pub fn restart(caller: &Caller, service: &Id) -> Result<Record> {
    ask(caller, Work::Restart(service.clone()))
}

/// The URL at which the host reaches the service.
pub fn url(caller: &Caller, service: &Id) -> Result<String> {
    let target = Target::Id(service.clone());
    let live = find::live_service(caller, &target, Purpose::Use)?.live;
    if network::can_reach(caller, &live) {
        return lease::url(caller, &target, UrlKind::Direct);
    }
    // The way into another network leads through the proxy, which may have to be started.
    ask(caller, Work::Url(service.clone()))
}

/// The port that the service is seen to listen on. A lease's own may be only the one that was offered.
pub fn port(caller: &Caller, service: &Id) -> Result<u16> {
    let live = find::live_service(caller, &Target::Id(service.clone()), Purpose::Use)?.live;
    Ok(lease::address(caller, &live)?.port())
}

/// A worker does this, because a release spares the processes above its caller. The host may hold the port itself.
pub fn release_port(caller: &Caller, port: u16) -> Result<()> {
    ask(caller, Work::ReleasePort(port))
}

/// Starts a new session, and the task that holds it open. That ends when its input is closed or this process dies.
pub fn hold_session(caller: &Caller, title: &str) -> Result<(SessionName, Launched)> {
    let (command, environment) = idle_command();
    let plan = run::plan_holder(caller, title, command)?.with_environment(environment);
    let mut front = own_command();
    front.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // The host may catch Ctrl-C and go on, so that must not reach the holder.
    shell::in_own_group(&mut front);
    Ok((plan.session.clone(), run::launch(caller, front, plan)?))
}

/// A command that needs no program but this one, and exits 0 when its input ends.
pub fn idle_command() -> (Vec<OsString>, Environment) {
    let mut environment = Environment::default();
    environment.set(role::VARIABLE, Role::Idle.prefix());
    // A report takes the same command for a repeat, whose pass would then make up for an earlier failure.
    let unique = format!("{:016x}", tenure_sys::random());
    (vec![startup::own_program().into(), "idle".into(), unique.into()], environment)
}

fn ask<T: DeserializeOwned>(caller: &Caller, work: Work) -> Result<T> {
    let mut command = own_command();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut worker = start_worker(caller, command, work)?;
    let answer = worker.next_message::<Result<T>>();
    // A host that ignores SIGCHLD has no child to wait for.
    worker.front.wait().log_failure();
    answer?
}

fn start_worker(caller: &Caller, command: Command, work: Work) -> Result<Launched> {
    let home = caller.store().map(|store| store.home().into());
    let request = Request { version: Version::CURRENT, home, session: caller.actor.named.clone(), work };
    start_before_main(command, &request)
}

/// Runs one of the roles that only the library launches. It returns only with an error, or if `role` is none of them.
pub(crate) fn run_role(role: Role, argument: &str) -> Result<()> {
    let code = match role {
        Role::LibraryWorker => {
            host::mark_as_library();
            worker::run(argument).map(|()| 0)?
        }
        Role::NetworkHolder => {
            host::mark_as_library();
            network::holder::run()?
        }
        Role::Idle => {
            role.assume(&["idle"]);
            let read = io::copy(&mut io::stdin(), &mut io::sink());
            read.map(|_| 0).map_err(|cause| Error::system(format!("cannot read the input: {cause}")))?
        }
        _ => return Ok(()),
    };
    process::exit_now(code)
}
