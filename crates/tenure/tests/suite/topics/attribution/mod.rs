//! A result names its server: `probe`, `with` and the proxy, judged by what the servers themselves saw.

mod names;
mod probe;
mod proxy;
mod traffic;
mod with;

use crate::support::{Process, Running, Suite, Value, World, forever, http, seconds, text};

pub fn register(suite: &mut Suite) {
    names::register(suite);
    probe::register(suite);
    proxy::register(suite);
    traffic::register(suite);
    with::register(suite);
}

/// Starts `fixture site` as the service `web`, and returns its direct URL.
#[track_caller]
fn serve(world: &World, session: &str, settings: &str) -> String {
    serve_with(world, &format!("--session {session}"), settings)
}

#[track_caller]
fn serve_with(world: &World, options: &str, settings: &str) -> String {
    world.run(format!("tenure serve web {options} -- fixture site {settings}")).exits(0).stdout.trim().into()
}

#[track_caller]
fn lease(world: &World, session: &str) -> Value {
    world.run(format!("tenure show web --session {session} --json")).exits(0).json()["lease"].take()
}

/// A server outside every workload, which sends the marker of session a's service as its own.
#[track_caller]
fn forger(world: &World, address: &str, marker: &Value) -> Running {
    let line = format!("fixture site marked name=forger at={}", address.trim_start_matches("http://"));
    let mut forger = world.command(line).env("TENURE_MARKER", text(marker)).start();
    forger.ready();
    forger
}

/// The connections and requests that reached a site.
#[track_caller]
fn log_of(world: &World, site: &str) -> String {
    world.read(&format!("site.{site}.log"))
}

/// The process that listens on a URL's port, which must be one of this test's.
#[track_caller]
fn listener_of(world: &World, url: &str) -> Process {
    let port = world.run(format!("tenure port {} --json", http::port_of(url))).exits(0).json();
    let process = Process::open(port["listeners"][0]["pid"].as_i64().expect("a listener") as i32);
    assert!(process.read("environ").contains(&*world.state().to_string_lossy()));
    process
}

/// Stops the proxy when the test ends, since it holds no tether.
pub(super) struct Proxy<'a>(pub &'a World);

impl Proxy<'_> {
    /// `kind` is `pinned` or `stable`.
    #[track_caller]
    fn url(&self, kind: &str, session: &str) -> String {
        let command = self.0.command(format!("tenure url web --{kind} --session {session}"));
        command.env("TENURE_PROXY_IDLE", seconds(forever())).run().exits(0).stdout.trim().into()
    }
}

impl Drop for Proxy<'_> {
    fn drop(&mut self) {
        let _ = self.0.run("tenure stop proxy --session @shared");
    }
}
