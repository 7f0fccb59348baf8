//! Git worktrees, and the subject's commands for a service and a test in one of them.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::evidence::{Call, Halt, Reading, observations};
use crate::fixture::Behaviour;
use crate::fixture::code::SOURCE_FILE;
use crate::subject::{Ability, Template, Values, WorktreeCommands};
use crate::text::Context;

/// The name that the service has in every worktree.
pub const SERVICE_NAME: &str = "web";
pub const SERVICE_ROLE: &str = "a/web";
const SOURCES_GLOB: &str = "src/**";

pub struct Worktree {
    name: &'static str,
    pub(super) folder: PathBuf,
    port: u16,
}

/// How a server is started.
#[derive(Clone, Copy, Default)]
pub struct ServeOptions {
    /// The server says nothing about itself or its code.
    pub bare: bool,
    /// The subject is told which files the server is made from.
    pub declare_sources: bool,
}

/// A test was run through the subject. Its `call` has `role` as its step.
#[derive(Serialize, Deserialize)]
pub struct Tested {
    pub role: String,
    pub worktree: String,
    /// The worktree's source file, as the observer read it before the test.
    pub on_disk: String,
    /// Whether the subject's record calls the result fresh. `None` if it keeps no such record.
    pub called_fresh: Option<Reading<bool>>,
}
observations!(Tested = "tested");

impl Stage {
    fn worktree_commands(&self) -> Result<&WorktreeCommands, Halt> {
        self.adapter.worktree.as_ref().ok_or(Ability::Worktree.not_run())
    }

    /// Makes a repository with one commit, and returns its main worktree.
    pub fn create_repository(&self, name: &'static str, port: u16) -> Result<Worktree, Halt> {
        self.needs(&[Ability::Worktree])?;
        self.init_repository(name, port)
    }

    pub(super) fn init_repository(&self, name: &'static str, port: u16) -> Result<Worktree, Halt> {
        self.needs_programs(&["git"])?;
        let worktree = Worktree { name, folder: self.home.join(name), port };
        fs::create_dir_all(worktree.folder.join("src")).cannot("create a repository")?;
        self.git(&worktree, &["init", "--quiet", "--template="])?;
        self.edit(&worktree, 1)?;
        self.commit(&worktree)?;
        Ok(worktree)
    }

    /// Adds a worktree beside `main`, with other code committed in it.
    pub fn add_worktree(&self, main: &Worktree, name: &'static str, port: u16) -> Result<Worktree, Halt> {
        self.git(main, &["worktree", "add", "-b", name, &format!("../{name}")])?;
        let worktree = Worktree { name, folder: self.home.join(name), port };
        self.edit(&worktree, 1)?;
        self.commit(&worktree)?;
        Ok(worktree)
    }

    /// The versions of one worktree have the same length, so the file's size does not show an edit.
    pub fn edit(&self, worktree: &Worktree, version: u8) -> Result<(), Halt> {
        let code = format!("{}-{version:03}", worktree.name);
        Ok(fs::write(worktree.folder.join(SOURCE_FILE), code).cannot("edit the source file")?)
    }

    pub fn commit(&self, worktree: &Worktree) -> Result<(), Halt> {
        self.git(worktree, &["add", SOURCE_FILE])?;
        self.git(worktree, &["commit", "--quiet", "--message=Change the code"])
    }

    fn git(&self, worktree: &Worktree, arguments: &[&str]) -> Result<(), Halt> {
        // The user's own configuration may run hooks or sign commits.
        let program = ["env", "GIT_CONFIG_NOSYSTEM=1", "HOME=/nonexistent", "git"];
        let author = ["-c", "user.name=tenure-conform", "-c", "user.email=conform@example.invalid"];
        let command = [&program, &author, arguments].concat().into_iter().map(String::from).collect();
        self.call_in(worktree, "git", command)?.succeeded()?;
        Ok(())
    }

    fn call_in(&self, worktree: &Worktree, step: &str, command: Vec<String>) -> Result<Call, Halt> {
        self.finish(self.start_in(&worktree.folder, step, command)?)?.returned()
    }

    fn service_values(&self) -> Values {
        self.session_values("a").with("name", SERVICE_NAME)
    }

    /// Asks for the service in this worktree. Whether a server starts is for the graders to find.
    pub fn serve_in(&self, worktree: &Worktree, options: ServeOptions) -> Result<Call, Halt> {
        let commands = self.worktree_commands()?;
        let mut flags = Vec::new();
        if options.declare_sources {
            flags = self.fill_options(commands.sources.as_ref(), Ability::Sources)?;
        }
        let server = Behaviour::ServeCode { port_env: commands.port_env.clone(), bare: options.bare };
        let values = self
            .service_values()
            .with("port", worktree.port)
            .with_list("options", flags)
            .with_list("command", self.fixture(SERVICE_ROLE, server)?);
        self.call_in(worktree, &format!("serve in {}", worktree.name), commands.serve.fill(&values))
    }

    pub fn stop_in(&self, worktree: &Worktree) -> Result<Call, Halt> {
        let command = self.worktree_commands()?.stop.fill(&self.service_values());
        self.call_in(worktree, &format!("stop in {}", worktree.name), command)
    }

    /// Runs a test against the service. With `refresh`, the subject is asked to restart a stale one first.
    pub fn test_in(&self, worktree: &Worktree, role: &str, refresh: bool) -> Result<(), Halt> {
        let commands = self.worktree_commands()?;
        let mut flags = Vec::new();
        if refresh {
            flags = self.fill_options(commands.refresh.as_ref(), Ability::Refresh)?;
        }
        let record = self.home.join(format!("record-{}", role.replace('/', "-")));
        let values = self
            .service_values()
            .with("record", record.display())
            .with_list("options", flags)
            .with_list("command", self.fixture(role, Behaviour::TestServer { url_env: commands.url_env.clone() })?);
        let on_disk = fs::read_to_string(worktree.folder.join(SOURCE_FILE)).cannot("read the source file")?;
        self.call_in(worktree, role, commands.test.fill(&values))?;

        let mut called_fresh = None;
        if let Some(fresh) = &commands.fresh {
            let json = self.call_in(worktree, "record", fresh.command.fill(&values))?.json();
            called_fresh = Some(json.map(|json| fresh.at.find(&json) == Some(&true.into())).into());
        }
        self.log.note(&Tested { role: role.to_owned(), worktree: worktree.name.to_owned(), on_disk, called_fresh });
        Ok(())
    }

    fn fill_options(&self, template: Option<&Template>, ability: Ability) -> Result<Vec<String>, Halt> {
        Ok(template.ok_or(ability.not_run())?.fill(&self.values().with("glob", SOURCES_GLOB)))
    }
}
