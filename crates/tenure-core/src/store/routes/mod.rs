//! The proxy's routes and request counts. They are files, so that killing the proxy loses nothing.

mod hosts;

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tenure_sys::files::FileExt;
use tenure_sys::log::LogFailure;

use super::{Store, age, log_unless_missing, names_in, open_or_create, read_json, replace};
use crate::model::route::Route;

/// A route to a service that is gone is kept this long, to say what replaced it.
const RETENTION: Duration = Duration::from_secs(7 * 86_400);

/// The number of requests that one route has passed on.
pub struct CountFile(File);

impl Store {
    fn route_folder(&self) -> PathBuf {
        self.home.join("routes")
    }

    fn count_path(&self, label: &str) -> PathBuf {
        self.route_folder().join(format!("{label}.count"))
    }

    pub fn publish_route(&self, route: &Route) -> io::Result<()> {
        let label = route.label();
        if self.route(&label).as_ref() == Some(route) {
            return Ok(());
        }
        replace(&self.route_folder().join(label), &serde_json::to_vec(route)?)
    }

    /// A damaged route counts as missing. It is written again the next time that its URL is asked for.
    pub fn route(&self, label: &str) -> Option<Route> {
        let route: Route = read_json(&self.route_folder().join(label))?;
        (route.label() == label).then_some(route)
    }

    pub fn request_count(&self, label: &str) -> u64 {
        fs::read_to_string(self.count_path(label)).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    }

    pub fn open_count(&self, label: &str) -> io::Result<CountFile> {
        open_or_create(&self.count_path(label)).map(CountFile)
    }

    /// Removes old routes to names that are not live, with their counts.
    pub fn prune_routes(&self) {
        let Some(entries) = self.entries().log_failure() else { return };
        let is_live = |route: Route| entries.iter().any(|entry| route.names(&entry.live.record));
        for name in names_in(&self.route_folder()).log_failure().unwrap_or_default() {
            let (path, label) = (self.route_folder().join(&name), name.split('.').next().unwrap_or_default());
            if age(&path).is_some_and(|age| age > RETENTION) && !self.route(label).is_some_and(is_live) {
                log_unless_missing(fs::remove_file(path));
            }
        }
    }
}

impl CountFile {
    /// The count is overwritten in place at a fixed width, so that it takes one write and no new disk space.
    pub fn write(&self, count: u64) -> io::Result<()> {
        self.0.write_all_at(format!("{count:020}\n").as_bytes(), 0)
    }
}
