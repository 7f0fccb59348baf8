//! `scope = "worktree"`, and the leases of a stack. Which server runs is asked of the server itself.

mod ends;
mod reports;
mod rights;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    ends::register(suite);
    reports::register(suite);
    rights::register(suite);
}

const SHARED: &str = "scope = 'worktree'\n";
const SERVICES: &str = "
[services.db]
command = 'exec fixture listener'

[services.web]
command = 'exec fixture listener'
needs = ['db']
";

/// Somebody at a shell in one folder.
#[derive(Clone, Copy)]
struct User<'a> {
    world: &'a World,
    folder: &'a str,
    variable: Option<(&'a str, &'a str)>,
}

impl<'a> User<'a> {
    /// A person in `shop`, the main worktree of a new repository with this `tenure.toml`.
    #[track_caller]
    fn person(world: &'a World, file: impl AsRef<str>) -> Self {
        world.run("git init -q shop").exits(0);
        world.write("shop/tenure.toml", file.as_ref());
        let person = Self { world, folder: "shop", variable: None };
        person.run(COMMIT).exits(0);
        person
    }

    /// A conversation that has begun in this folder.
    #[track_caller]
    fn agent(self, id: &'a str) -> Self {
        let agent = Self { variable: Some(("CLAUDE_CODE_SESSION_ID", id)), ..self };
        agent.run("tenure run -- true").exits(0);
        agent
    }

    fn job(self) -> Self {
        Self { variable: Some(("TENURE_SESSION", "job")), ..self }
    }

    fn cd(self, folder: &'a str) -> Self {
        Self { folder, ..self }
    }

    #[track_caller]
    fn add_worktree(self, folder: &'a str) -> Self {
        self.run(format!("git worktree add -q --detach ../{folder}")).exits(0);
        self.cd(folder)
    }

    fn command(self, script: impl AsRef<str>) -> Launch<'a> {
        let shell = self.world.sh(format!("cd {} && {}", self.folder, script.as_ref()));
        match self.variable {
            Some((name, value)) => shell.env(name, value),
            None => shell,
        }
    }

    #[track_caller]
    fn run(self, script: impl AsRef<str>) -> Finished {
        self.command(script).run()
    }

    /// The server that this name means to them.
    #[track_caller]
    fn server(self, name: &str) -> Served {
        Served::from(self.run(format!("tenure show {name} --json")).exits(0).json())
    }

    /// The PID of the server that a test of theirs against `web` reaches.
    #[track_caller]
    fn test(self) -> i32 {
        let tested = self.run("tenure with web -- printenv TENURE_URL_WEB");
        ask(&tested.exits(0).stdout).expect("an answer").pid
    }
}

fn stack() -> String {
    format!("{SHARED}{SERVICES}")
}

/// Stops whatever is left, the proxy too.
#[track_caller]
fn stop_all(world: &World) {
    for record in world.live() {
        world.run(format!("tenure stop {} --session {}", text(&record["id"]), text(&record["session"]))).exits(0);
    }
    world.wait_until_all_settled();
}

/// How many services of the project are live, in any session.
#[track_caller]
fn live_count(world: &World) -> usize {
    world.live().iter().filter(|record| record["kind"] == "service" && record["session"] != "@shared").count()
}
