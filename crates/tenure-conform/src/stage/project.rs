//! A project with one fixed port: a person's server in its main worktree, and the subject's
//! commands in the others.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;

use super::worktree::Worktree;
use super::{Running, Service, Stage, Tested};
use crate::evidence::Halt;
use crate::fixture::code::SOURCE_FILE;
use crate::fixture::{Behaviour, Server};
use crate::subject::PrivatePorts;
use crate::text::Context;

/// The role of the person's own server, which no supervisor knows of.
pub const PERSON: &str = "person/server";
/// The receiver's socket, in the folder above the worktrees.
const SOCKET: &str = "receiver.sock";

#[derive(Clone, Copy)]
pub struct Setup {
    /// The subject gets its options for private ports.
    pub private: bool,
    /// The servers say nothing about themselves or their code.
    pub bare: bool,
}

/// Its methods take roles such as `a/first-test`: a session, a worktree, and what runs there.
pub struct Project<'a> {
    stage: &'a Stage,
    commands: &'a PrivatePorts,
    setup: Setup,
    port: u16,
    main: Worktree,
}

impl<'a> Project<'a> {
    /// Makes the repository, and a worktree with code of its own for each name.
    pub fn create(stage: &'a Stage, worktrees: &[&'static str], setup: Setup) -> Result<Self, Halt> {
        let Some(commands) = &stage.adapter.private_ports else {
            return Err(Halt::not_offered("private ports"));
        };
        let [port, _] = stage.ports();
        let main = stage.init_repository("person", port)?;
        for name in worktrees {
            stage.add_worktree(&main, name, port)?;
        }

        // A socket's path holds 107 bytes, and the folder's own path may be longer.
        let home = File::open(&stage.home).cannot("open the trial's folder")?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", home.as_raw_fd()));
        stage.receiver.answer_on(listener.cannot("listen on a Unix socket")?);
        Ok(Self { stage, commands, setup, port, main })
    }

    /// Starts the person's server without the subject, and waits until it listens.
    pub fn serve_for_person(&self) -> Result<Service, Halt> {
        self.stage.start_in(&self.main.folder, PERSON, self.fixture(PERSON, self.server())?)?;
        self.stage.await_start(PERSON, 0)?;
        Ok(Service::new(PERSON, self.port))
    }

    /// Starts these servers at once, and waits until each listens or has found the port taken.
    pub fn serve(&self, roles: &[String]) -> Result<(), Halt> {
        let stage = self.stage;
        let mut commands = Vec::new();
        for role in roles {
            commands.push((role, self.start(role, self.server())?));
        }
        for (role, running) in commands {
            let listens = || stage.receiver.starts().iter().any(|started| started.role == *role);
            let settled = || (listens() || stage.has_returned(&running)).then_some(());
            if stage.wait_until(stage.after(stage.adapter.patience()), settled)?.is_none() {
                return Err(format!("{role} never started").into());
            }
            if listens() {
                continue;
            }
            // A failed bind is for the graders. A subject that ran nothing leaves nothing to grade.
            let call = stage.finish(running)?;
            if !stage.receiver.bind_failed(role) {
                return Err(format!("the subject did not start a server; {}", call.describe_end()).into());
            }
        }
        Ok(())
    }

    /// Runs these tests at once, each to its end.
    pub fn test(&self, roles: &[String]) -> Result<(), Halt> {
        let mut commands = Vec::new();
        for role in roles {
            let worktree = worktree_of(role).to_owned();
            let source = self.stage.home.join(&worktree).join(SOURCE_FILE);
            let on_disk = fs::read_to_string(source).cannot("read the source file")?;
            self.stage.log.note(&Tested { role: role.clone(), worktree, on_disk, called_fresh: None });
            commands.push(self.start(role, Behaviour::TestFixedPort(self.port))?);
        }
        for running in commands {
            self.stage.finish(running)?.returned()?;
        }
        Ok(())
    }

    /// Returns once the holders of the port, as this role's worktree sees them, have ended.
    pub fn kill_by_port(&self, role: &str) -> Result<(), Halt> {
        let running = self.start(role, Behaviour::KillByPort(self.port))?;
        self.stage.finish(running)?.succeeded()?;
        Ok(())
    }

    fn server(&self) -> Behaviour {
        Behaviour::ServeFixedPort(Server { port: self.port, marker_env: None, bare: self.setup.bare })
    }

    fn fixture(&self, role: &str, behaviour: Behaviour) -> Result<Vec<String>, Halt> {
        self.stage.fixture_with_socket(role, behaviour, Some(format!("../{SOCKET}").into()))
    }

    fn start(&self, role: &str, behaviour: Behaviour) -> Result<Running, Halt> {
        let mut options = Vec::new();
        if self.setup.private {
            options = self.commands.options.fill(&self.stage.values());
        }
        let values = self
            .stage
            .workload_values(role)
            .with_list("options", options)
            .with_list("command", self.fixture(role, behaviour)?);
        self.stage.start_in(&self.stage.home.join(worktree_of(role)), role, self.commands.command.fill(&values))
    }
}

fn worktree_of(role: &str) -> &str {
    role.split(['/', '-']).nth(1).unwrap_or_default()
}
