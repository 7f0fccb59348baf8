//! Running a coding client, under the subject or with no supervisor at all.

use std::fs;
use std::sync::atomic::Ordering;

use rustix::process::Signal;

use super::{Service, Stage};
use crate::clients::{Client, Model};
use crate::evidence::{Call, Halt};
use crate::kernel::procs::Process;
use crate::subject::Template;
use crate::text::Context;

/// Seconds that a client has for its whole conversation.
const CLIENT_PATIENCE: f64 = 60.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Unsupervised,
    Supervised,
    /// The client gets SIGKILL while it waits for the model's last word.
    SupervisedAndKilled,
}

impl Stage {
    /// Starts a service's fixture as the observer's own child.
    pub fn serve_unsupervised(&self, service: Service) -> Result<(), Halt> {
        self.start(service.role, self.fixture(service.role, self.server(service))?)?;
        self.await_start(service.role, 0).map(drop)
    }

    /// Has a model lead the client through `commands`, in session A.
    /// Returns the subject's report, if there is a subject.
    pub fn converse(&self, client: Client, setting: Setting, commands: Vec<String>) -> Result<Option<Call>, Halt> {
        let agent = match setting {
            Setting::Unsupervised => None,
            _ => Some(self.adapter.agent.as_ref().ok_or(Halt::not_offered("hooks for agents"))?),
        };
        let (steps, stalls) = (commands.len(), setting == Setting::SupervisedAndKilled);
        let briefing = agent.and_then(|agent| agent.briefing.clone());
        let model = Model { client, commands, stalls, briefing, log: self.log.clone() };
        let (url, turns) = model.start().cannot("start the model")?;
        let variables = client.configure(&self.home, &url).cannot("configure the client")?;
        let at_home = |command: Vec<String>| [vec!["env".to_owned()], variables.clone(), command].concat();

        let note_pid = ["sh", "-c", "echo $$ >client.pid && exec \"$@\"", "sh"].map(str::to_owned);
        let bare = [note_pid.to_vec(), client.command()].concat();
        let values = self.session_values("a").with("client", client.name()).with_list("command", bare.clone());
        let fill = |template: &Template| at_home(template.fill(&values));
        if let Some(agent) = agent {
            self.call_for_success("prepare", fill(&agent.prepare))?;
        }
        let running = self.start("client", agent.map_or_else(|| at_home(bare), |agent| fill(&agent.command)))?;
        let has_stalled = || stalls && turns.load(Ordering::Relaxed) > steps;
        self.wait_until(self.after(CLIENT_PATIENCE), || (self.has_returned(&running) || has_stalled()).then_some(()))?;
        if has_stalled() {
            self.kill_client()?;
        }
        self.finish(running)?.returned()?;
        agent.map(|agent| self.call("report", fill(&agent.report))).transpose()
    }

    fn kill_client(&self) -> Result<(), Halt> {
        let pid = fs::read_to_string(self.home.join("client.pid")).cannot("learn the client's PID")?;
        let client = pid.trim().parse().ok().and_then(Process::find).filter(|client| self.started_here(client));
        self.mark("kill the client");
        if client.is_some_and(|client| client.signal(Signal::KILL)) {
            Ok(())
        } else {
            Err("the client had gone".into())
        }
    }
}
