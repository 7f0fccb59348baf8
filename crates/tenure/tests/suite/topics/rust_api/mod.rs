//! The library's sessions, services and output, in a threaded program with no `tenure` on its `PATH`.

mod services;
mod sessions;
mod tasks;

use crate::fixture::harness::STRAYS;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    services::register(suite);
    sessions::register(suite);
    tasks::register(suite);
}

/// A running `fixture harness`.
struct Harness<'a> {
    world: &'a World,
    running: Running,
    session: String,
}

impl<'a> Harness<'a> {
    fn start(world: &'a World) -> Self {
        let link = r#"mkdir -p bin && for name in fixture sh cat head yes; do ln -sf "$(command -v $name)" bin; done"#;
        world.sh(link).run().exits(0);
        Self::start_as(world, world.sh(r#"PATH=$PWD/bin exec fixture harness"#))
    }

    fn start_as(world: &'a World, launch: Launch<'a>) -> Self {
        world.write("strays", "");
        let mut running = launch.env(STRAYS, world.path("strays")).start();
        let session = running.expect("session");
        Self { world, running, session }
    }

    /// Gives an order without waiting for its answer. The words are split at spaces, and `script` is one more.
    fn send(&mut self, words: &str, script: Option<&str>) {
        self.running.say(&json!(words.split(' ').chain(script).collect::<Vec<_>>()).to_string());
    }

    #[track_caller]
    fn answer(&mut self) -> Value {
        serde_json::from_str(&self.running.expect("=")).unwrap()
    }

    #[track_caller]
    fn ask(&mut self, words: impl AsRef<str>) -> Value {
        self.send(words.as_ref(), None);
        self.answer()
    }

    /// An order whose command is a shell script.
    #[track_caller]
    fn sh(&mut self, words: &str, script: &str) -> Value {
        self.send(&format!("{words} -- sh -c"), Some(script));
        self.answer()
    }

    /// Starts `fixture listener` as the service `web`.
    #[track_caller]
    fn serve(&mut self) -> Served {
        Served::from(self.ask("serve web -- fixture listener"))
    }

    #[track_caller]
    fn refuses(&mut self, words: impl AsRef<str>, kind: &str, message: &str) {
        let answer = self.ask(words);
        assert!(answer["error"] == kind && text(&answer["message"]).contains(message), "{answer}");
    }

    /// Lets the program exit. The library must have printed nothing, and left nothing.
    #[track_caller]
    fn end(mut self) {
        self.send("exit", None);
        self.running.finish().exits(0).is_quiet();
        self.world.wait_until_all_settled();
        assert_eq!(self.world.read("strays"), "", "the library has run its host's `main` again");
    }
}
