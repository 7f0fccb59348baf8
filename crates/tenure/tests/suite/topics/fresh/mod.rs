//! A test reaches its own worktree's server, and the code that is on disk. Both are asked of the server itself.

mod bad_sources;
mod bound;
mod definitions;
mod foreign_git;
mod places;
mod sources;
mod steps;
mod together;

use std::fs;

use crate::support::{COMMIT, Finished, Launch, Running, Suite, Value, World, http, millis, seconds};

pub fn register(suite: &mut Suite) {
    bad_sources::register(suite);
    bound::register(suite);
    definitions::register(suite);
    foreign_git::register(suite);
    places::register(suite);
    sources::register(suite);
    steps::register(suite);
    together::register(suite);
}

/// A coding agent's shell in one folder. All of a test's shells are in one conversation.
#[derive(Clone, Copy)]
struct Shell<'a> {
    world: &'a World,
    folder: &'a str,
}

impl<'a> Shell<'a> {
    /// A new folder outside git, whose file `code` holds the folder's name.
    #[track_caller]
    fn in_folder(world: &'a World, folder: &'a str) -> Self {
        world.run(format!("mkdir -p {folder}")).exits(0);
        let shell = Self { world, folder };
        shell.write("code", folder);
        shell
    }

    /// The main worktree, `one`, of a new repository.
    #[track_caller]
    fn in_repository(world: &'a World) -> Self {
        let shell = Self::in_folder(world, "one");
        shell.run(format!("git init -q && {COMMIT}")).exits(0);
        shell
    }

    /// Another worktree of this repository. `folder` is relative to where the test's commands start.
    #[track_caller]
    fn add_worktree(self, folder: &'a str) -> Self {
        self.run(format!("git worktree add -q --detach ../{folder}")).exits(0);
        Self::in_folder(self.world, folder)
    }

    fn command(self, script: impl AsRef<str>) -> Launch<'a> {
        let script = format!("cd {} && {}", self.folder, script.as_ref());
        self.world.sh(script).env("CLAUDE_CODE_SESSION_ID", "conversation")
    }

    #[track_caller]
    fn run(self, script: impl AsRef<str>) -> Finished {
        self.command(script).run()
    }

    fn write(self, name: &str, content: impl AsRef<[u8]>) {
        self.world.write(&format!("{}/{name}", self.folder), content);
    }

    fn remove(self, name: &str) {
        fs::remove_file(self.world.path(self.folder).join(name)).unwrap();
    }

    /// Starts `fixture app` as `web`, and returns its URL.
    #[track_caller]
    fn serve(self, options: &str) -> String {
        self.run(format!("tenure serve web {options} -- fixture app")).exits(0).stdout.trim().into()
    }

    /// `tenure serve web` with these words and a ready timeout that a test can sit out. On a busy machine
    /// the start itself may take longer, and is then tried again with more.
    #[track_caller]
    fn serve_with_short_timeout(self, words: &str) -> String {
        for timeout in [500, 2_000, 8_000] {
            let served = self.run(format!("tenure serve web --ready-timeout {} {words}", seconds(millis(timeout))));
            if served.status.code() != Some(124) {
                return served.exits(0).stdout.trim().into();
            }
        }
        panic!("the service never became ready");
    }

    /// A test against `web`, which prints what that answered.
    #[track_caller]
    fn test(self, options: &str) -> Finished {
        self.run(format!("tenure with web {options} -- fixture fetch web"))
    }

    /// A `with` that lasts until [`end`].
    #[track_caller]
    fn begin(self, words: &str) -> Running {
        let mut run = self.command(format!("exec tenure with {words} -- fixture tree")).start();
        run.ready();
        run
    }

    #[track_caller]
    fn show(self, name: &str) -> Value {
        self.run(format!("tenure show {name} --json")).exits(0).json()
    }

    #[track_caller]
    fn generation(self, name: &str) -> Value {
        self.show(name)["lease"]["generation"].take()
    }

    /// What the service answers at the URL that Tenure gives out for it now.
    #[track_caller]
    fn ask(self, name: &str) -> String {
        answer(self.run(format!("tenure url {name}")).exits(0).stdout.trim())
    }

    /// Of the latest `with`.
    #[track_caller]
    fn attribution(self) -> Value {
        let mut history = self.world.history().into_iter();
        history.find(|record| record["attribution"].is_array()).expect("a with")["attribution"].take()
    }

    /// `attribution[0].fresh` of the latest `with`, which must be there.
    #[track_caller]
    fn fresh(self) -> Option<bool> {
        self.attribution()[0].get("fresh").expect("the field fresh").as_bool()
    }
}

#[track_caller]
fn answer(url: &str) -> String {
    http::get(url, "/").body
}

/// Lets the command of [`Shell::begin`] pass.
#[track_caller]
fn end(mut run: Running) -> Finished {
    run.say("0");
    run.finish()
}
