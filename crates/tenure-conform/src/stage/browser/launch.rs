//! Starting each browser: off the network, and with all of its files in the trial's folder.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::protocol::{Link, PATIENCE};
use crate::evidence::Halt;
use crate::kernel::{procs, sockets};
use crate::stage::{Running, Stage};
use crate::subject::find_program;
use crate::text::Context;
use crate::wire;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    Chromium,
    Firefox,
    Webkit,
}

const CHROMIUM_FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost",
    // A process for each tab is most of a trial's cost, and changes nothing that a profile keeps.
    "--renderer-process-limit=1",
    "--disable-site-isolation-trials",
    "--disable-features=SpareRendererForSitePerProcess,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI",
    "--disable-software-rasterizer",
    "--window-size=500,300",
];

/// Marionette itself turns off updates and telemetry. Loopback names need no DNS.
const FIREFOX_PREFERENCES: &[(&str, &str)] = &[
    ("network.dns.disabled", "true"),
    ("network.proxy.type", "0"),
    ("network.captive-portal-service.enabled", "false"),
    ("network.connectivity-service.enabled", "false"),
    ("dom.push.connection.enabled", "false"),
    ("browser.newtabpage.enabled", "false"),
    ("browser.startup.page", "0"),
    // One process for all tabs, as in Chromium.
    ("fission.autostart", "false"),
    ("dom.ipc.processCount", "1"),
    ("dom.ipc.processPrelaunch.enabled", "false"),
];

impl Engine {
    /// A link to the browser or its driver, and the arguments that start a session there.
    pub(super) fn launch(self, stage: &Stage) -> Result<(Link, Value), Halt> {
        let folder = stage.home.join("browser");
        let profile = folder.join("profile");
        fs::create_dir_all(&profile).cannot("create the browser's profile")?;
        let listener = TcpListener::bind(wire::loopback(0)).cannot("find a free port")?;
        let port = listener.local_addr().cannot("find a free port")?.port();
        drop(listener);
        let start = |words: &[&str]| await_listener(stage, start(stage, &folder, words)?, port);
        let port_flag = format!("--port={port}");
        let webdriver = |wanted| (Link::http(port), json!({"capabilities": {"alwaysMatch": wanted}}));
        match self {
            Self::Chromium => {
                let binary = installed(&["chromium", "chromium-browser", "google-chrome"])?;
                let mut flags = Vec::from_iter(CHROMIUM_FLAGS.iter().map(|&flag| flag.to_owned()));
                flags.push(format!("--user-data-dir={}", profile.display()));
                if rustix::process::geteuid().is_root() {
                    flags.push("--no-sandbox".to_owned());
                }
                start(&[installed(&["chromedriver"])?.1, &port_flag])?;
                Ok(webdriver(json!({"goog:chromeOptions": {"binary": binary.0.to_string_lossy(), "args": flags}})))
            }
            Self::Firefox => {
                let port_text = port.to_string();
                let preferences = FIREFOX_PREFERENCES.iter().copied().chain([("marionette.port", &*port_text)]);
                let lines = preferences.map(|(name, value)| format!("user_pref(\"{name}\", {value});\n"));
                fs::write(profile.join("user.js"), String::from_iter(lines)).cannot("write Firefox's preferences")?;
                let (_, firefox) = installed(&["firefox-esr", "firefox"])?;
                let profile = profile.to_string_lossy();
                start(&[
                    "MOZ_HEADLESS_WIDTH=500",
                    "MOZ_HEADLESS_HEIGHT=300",
                    firefox,
                    "--headless",
                    "--marionette",
                    "--no-remote",
                    "--profile",
                    &profile,
                ])?;
                Ok((Link::marionette(stage, port)?, json!({})))
            }
            Self::Webkit => {
                let (_, driver) = installed(&["WebKitWebDriver"])?;
                let display = format!("DISPLAY=:{}", start_display(stage, &folder)?);
                let no_gpu = "WEBKIT_DISABLE_COMPOSITING_MODE=1";
                start(&[&display, no_gpu, "NO_AT_BRIDGE=1", driver, "--host=127.0.0.1", &port_flag])?;
                Ok(webdriver(json!({})))
            }
        }
    }
}

/// The first of these that is on `PATH`.
fn installed(names: &[&'static str]) -> Result<(PathBuf, &'static str), Halt> {
    let found = names.iter().find_map(|&name| Some((find_program(name)?, name)));
    found.ok_or_else(|| Halt::NotRun(format!("{} is not on PATH", names.join(" or "))))
}

/// `words` are as `env` takes them: variables, then a command.
fn start(stage: &Stage, folder: &Path, words: &[&str]) -> Result<Running, Halt> {
    let homes = ["HOME", "TMPDIR", "XDG_RUNTIME_DIR"].map(|name| format!("{name}={}", folder.display()));
    let mut command = vec!["env".to_owned(), "DBUS_SESSION_BUS_ADDRESS=disabled:".to_owned()];
    command.extend(homes.into_iter().chain(words.iter().map(|&word| word.to_owned())));
    stage.start("browser", command)
}

/// WebKitGTK has no headless mode. With only an abstract socket, Xvfb leaves no file in `/tmp`.
fn start_display(stage: &Stage, folder: &Path) -> Result<u32, Halt> {
    let (_, xvfb) = installed(&["Xvfb"])?;
    let words = [xvfb, "-displayfd", "1", "-nolisten", "tcp", "-nolisten", "unix"];
    let running = start(stage, folder, &words)?;
    let number = || running.printed().strip_suffix('\n')?.parse().ok();
    Ok(stage.wait_until(stage.after(PATIENCE), number)?.ok_or("Xvfb did not start")?)
}

/// The port was free a moment ago. Commands go to it only once a process of this trial holds it.
fn await_listener(stage: &Stage, running: Running, port: u16) -> Result<(), Halt> {
    let listens = stage.wait_until(stage.after(PATIENCE), || {
        if stage.has_returned(&running) {
            return Some(false);
        }
        // Reading every descriptor of a browser on each tick would slow its start.
        thread::sleep(Duration::from_millis(100));
        let holders = sockets::holders(port, procs::own_descendants().ok()?).ok()?;
        if holders.is_empty() { None } else { Some(true) }
    })?;
    match listens {
        Some(true) => Ok(()),
        Some(false) => Err(stage.finish(running)?.describe_end().into()),
        None => Err("the browser did not start".into()),
    }
}
