//! A real browser with one profile, for the length of a trial.
//!
//! Its processes descend from the trial and its files are in the trial's folder, so the trial's
//! cleanup removes them and proves it.

mod launch;
mod protocol;

use std::thread;
use std::time::Duration;

pub use launch::Engine;
use protocol::{CLOSE_TAB, CURRENT_TAB, Command, EXECUTE, Link, NAVIGATE, NEW_SESSION, NEW_TAB, QUIT, SWITCH_TAB};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Stage;
use crate::evidence::{Halt, observations};
use crate::text::Context;

#[derive(Serialize, Deserialize)]
struct Launched {
    engine: Engine,
    version: Option<String>,
}
observations!(Launched = "browser");

pub struct Browser<'a> {
    stage: &'a Stage,
    link: Link,
    /// Stays blank and open: WebDriver opens a tab only from another.
    first_tab: Tab,
}

#[derive(Clone)]
pub struct Tab(Value);

impl Stage {
    pub fn browser(&self) -> Result<Browser<'_>, Halt> {
        let engine = self.config.browser.ok_or("no browser was named")?;
        let (mut link, wanted) = engine.launch(self)?;
        let session = link.send(self, NEW_SESSION, &wanted)?.cannot("start the browser")?;
        let version = session["capabilities"]["browserVersion"].as_str().map(str::to_owned);
        self.log.note(&Launched { engine, version });
        let first_tab = Tab(link.send(self, CURRENT_TAB, &json!({}))??);
        Ok(Browser { stage: self, link, first_tab })
    }
}

impl Browser<'_> {
    /// Loads `url` in a new tab, which becomes the current one.
    pub fn open(&mut self, url: &str) -> Result<Tab, Halt> {
        let tab = Tab(self.demand(NEW_TAB, json!({"type": "tab"}))?["handle"].take());
        self.switch_to(&tab)?;
        self.demand(NAVIGATE, json!({"url": url}))?;
        Ok(tab)
    }

    pub fn switch_to(&mut self, tab: &Tab) -> Result<(), Halt> {
        self.demand(SWITCH_TAB, json!({"handle": tab.0})).map(drop)
    }

    pub fn close_tab(&mut self) -> Result<(), Halt> {
        self.demand(CLOSE_TAB, json!({}))?;
        self.switch_to(&self.first_tab.clone())
    }

    /// The value of a function body in the current tab. None if it failed, as it does while the
    /// tab goes to another page.
    pub fn evaluate(&mut self, script: &str) -> Result<Option<Value>, Halt> {
        // Scripts are run in loops, which must leave the page some of the CPU.
        thread::sleep(Duration::from_millis(50));
        let arguments = json!({"script": script, "args": []});
        Ok(self.link.send(self.stage, EXECUTE, &arguments)?.ok())
    }

    fn demand(&mut self, command: Command, arguments: Value) -> Result<Value, Halt> {
        Ok(self.link.send(self.stage, command, &arguments)??)
    }
}

impl Drop for Browser<'_> {
    /// Lets it remove its shared memory. Whatever does not go is killed by the cleanup.
    fn drop(&mut self) {
        let _ = self.link.send(self.stage, QUIT, &json!({}));
    }
}
