//! Who has which host name in the worktrees' stacks. `hosts/SITE` names a folder, and `hosts/SERVICE.SITE` holds a route.
//!
//! A name is claimed with a hard link, which fails if the name exists. So rivals need no lock.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::log::LogFailure;

use super::RETENTION;
use crate::model::place::Place;
use crate::model::route::Route;
use crate::model::route::stack::{service_labels, site_folder, site_labels};
use crate::store::{Store, age, log_unless_missing, names_in, publish, read_json, replace};

/// The time of a site's file is that of its last use, to within this.
const USE_PRECISION: Duration = Duration::from_secs(86_400);

/// A site belongs to a path, so a worktree that is made again there has the same name.
#[derive(PartialEq, Serialize, Deserialize)]
struct Site {
    folder: String,
}

impl Store {
    fn host_folder(&self) -> PathBuf {
        self.home.join("hosts")
    }

    /// Returns `SERVICE.SITE` for a stable route, and claims each of the two labels if it has none yet.
    pub fn claim_host(&self, route: &Route, place: &Place) -> io::Result<String> {
        let own = Site { folder: site_folder(place).into() };
        let site = match self.held_site(place) {
            Some(site) => site,
            None => {
                // A site could set cookies for a route whose single label it shares.
                let mut labels = site_labels(place);
                labels.retain(|label| self.route(label).is_none());
                self.claim_first_free(labels, &own, |holder| *holder == own)?
            }
        };
        self.note_use(&site);
        let host = match self.held_service(route, place, &site) {
            Some(host) => host,
            None => self.claim_first_free(hosts_in(&site, route, place), route, |it| is_same_service(it, route))?,
        };
        // The folder at that path may be a new one.
        if self.host_route(&host).as_ref() != Some(route) {
            replace(&self.host_folder().join(&host), &serde_json::to_vec(route)?)?;
        }
        Ok(host)
    }

    /// What [`Self::claim_host`] has returned for this route before.
    pub fn held_host(&self, route: &Route) -> Option<String> {
        let place = route.place.as_ref()?;
        self.held_service(route, place, &self.held_site(place)?)
    }

    pub fn host_route(&self, host: &str) -> Option<Route> {
        self.holder(host)
    }

    pub fn is_site(&self, label: &str) -> bool {
        self.holder::<Site>(label).is_some()
    }

    /// Every label is looked at, so that a site keeps its digest when the plain label becomes free.
    fn held_site(&self, place: &Place) -> Option<String> {
        let is_own = |label: &String| self.holder::<Site>(label).is_some_and(|site| site.folder == site_folder(place));
        site_labels(place).into_iter().find(is_own)
    }

    fn held_service(&self, route: &Route, place: &Place, site: &str) -> Option<String> {
        let is_own = |host: &String| self.host_route(host).is_some_and(|holder| is_same_service(&holder, route));
        hosts_in(site, route, place).into_iter().find(is_own)
    }

    /// `None` if the name is free, or its file is damaged.
    fn holder<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        read_json(&self.host_folder().join(name))
    }

    /// A name whose file is damaged counts as taken, since a bookmark of its holder must not lead to anybody else.
    fn claim_first_free<T: Serialize + DeserializeOwned>(
        &self,
        names: Vec<String>,
        claim: &T,
        is_own: impl Fn(&T) -> bool,
    ) -> io::Result<String> {
        let content = serde_json::to_vec(claim)?;
        for name in names {
            let path = self.host_folder().join(&name);
            // Without the sync, a power cut could leave the name with an empty file.
            let link = |draft: &Path| {
                File::options().write(true).open(draft)?.sync_data()?;
                fs::hard_link(draft, &path)
            };
            match publish(&path, &content, link) {
                Ok(()) => return Ok(name),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                // Another caller in the same worktree may have come first.
                Err(_) if self.holder(&name).is_some_and(|holder| is_own(&holder)) => return Ok(name),
                Err(_) => {}
            }
        }
        Err(io::Error::other(format!("every name that it could have is taken in {}", self.host_folder().display())))
    }

    fn note_use(&self, site: &str) {
        let path = self.host_folder().join(site);
        if age(&path).is_some_and(|age| age > USE_PRECISION) {
            File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now())).log_failure();
        }
    }

    /// Frees each site whose folder is gone. It must also have been out of use for a week, because a folder can be
    /// missing only for now, or only in this process's sandbox.
    pub fn prune_hosts(&self) {
        let folder = self.host_folder();
        let names = names_in(&folder).log_failure().unwrap_or_default();
        for site in names.iter().filter(|name| !name.contains('.')) {
            let is_gone = |holder: Site| Path::new(&holder.folder).try_exists().is_ok_and(|exists| !exists);
            if age(&folder.join(site)).is_some_and(|age| age > RETENTION) && self.holder(site).is_none_or(is_gone) {
                // The services go first, so that the site's next holder finds none of them.
                let suffix = format!(".{site}");
                for name in names.iter().filter(|name| name.ends_with(&suffix)).chain([site]) {
                    log_unless_missing(fs::remove_file(folder.join(name)));
                }
            }
        }
    }
}

fn hosts_in(site: &str, route: &Route, place: &Place) -> Vec<String> {
    service_labels(&route.name, place).iter().map(|service| format!("{service}.{site}")).collect()
}

fn is_same_service(one: &Route, other: &Route) -> bool {
    one.session == other.session
        && one.name == other.name
        && one.place.as_ref().map(Place::path) == other.place.as_ref().map(Place::path)
}
