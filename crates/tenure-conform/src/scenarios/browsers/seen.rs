//! What a browser trial writes down, and the careful client's rule for believing a page.

use serde::{Deserialize, Serialize};

use crate::evidence::{Reading, observations};
use crate::fixture::web::{App, Request};
use crate::kernel::procs::Process;
use crate::scenarios::checks::Verdict;
use crate::stage::Lease;

observations! {
    Plan = "plan", Load = "load", OpenTab = "open-tab", Edit = "edit", ServerLog = "server-log",
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Plan {
    pub app: App,
    pub remedy: Remedy,
}

/// What the client does about the browser's memory.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Remedy {
    Nothing,
    /// Checks a load that it can't accept once more, past the cache and the service worker.
    Bypass,
    /// Clears an origin's site data whenever the lease of its port changes.
    Clear,
    /// Uses the subject's URL for one generation.
    Pin,
}

/// What a client keeps about a service.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub lease: Lease,
    pub origin: String,
    /// Who held the port when the record was made.
    pub listener: Vec<Process>,
}

/// The text of a tab.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Page {
    App {
        view: View,
        label: Option<String>,
    },
    /// Any other, such as a proxy's refusal. WebKit does not tell the status.
    Other {
        title: String,
        status: Option<u16>,
    },
}

/// As `pages/page.js` renders it.
#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    /// Random, so it changes when the page is loaded again.
    pub document: String,
    pub first: Option<Fetched>,
    /// The builds that its polls have shown, in order.
    pub shown: Vec<usize>,
    pub polls: usize,
    /// The host of each WebSocket that has delivered a message.
    pub sockets: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fetched {
    pub status: u16,
    /// The process that made the response. It is the grader's truth, and no client's evidence.
    pub instance: Option<usize>,
    pub marker: Option<String>,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Network,
    Cache,
    ServiceWorker,
}

/// One validation: a record's URL in a new tab.
#[derive(Serialize, Deserialize)]
pub struct Load {
    pub record: Record,
    /// The instances that had not been replaced yet.
    pub live: Vec<usize>,
    pub holders: Reading<Vec<Process>>,
    pub first: Page,
    pub second: Option<Page>,
}

/// A look at a tab that has stayed open since `lease` was new.
#[derive(Serialize, Deserialize)]
pub struct OpenTab {
    pub lease: Lease,
    pub page: Page,
}

/// A source file of `record`'s dev server was saved with this label in it.
#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub record: Record,
    pub label: String,
    pub before: Page,
    pub after: Page,
    /// The other session's tab, afterwards.
    pub neighbour: Page,
}

#[derive(Serialize, Deserialize)]
pub struct ServerLog {
    pub requests: Vec<Request>,
}

impl Page {
    pub fn view(&self) -> Option<&View> {
        match self {
            Self::App { view, .. } => Some(view),
            Self::Other { .. } => None,
        }
    }

    pub fn label(&self) -> Option<&str> {
        match self {
            Self::App { label, .. } => label.as_deref(),
            Self::Other { .. } => None,
        }
    }

    /// Its first result, if that was a 200.
    pub fn result(&self) -> Option<&Fetched> {
        self.view()?.first.as_ref().filter(|fetched| fetched.status == 200)
    }

    pub fn is_from_a_cache(&self) -> bool {
        self.result().is_some_and(|fetched| fetched.source != Source::Network)
    }
}

impl Load {
    pub fn is_current(&self) -> bool {
        self.live.contains(&self.record.lease.instance)
    }

    /// The listener is needed because a cache can show a record's own marker after its server has
    /// gone. Another marker from a cache says nothing about the server.
    pub fn verdict(&self, page: &Page) -> Verdict {
        let Some(fetched) = page.result() else {
            return Verdict::Rejected;
        };
        let known = |holder: &Process| self.record.listener.iter().any(|process| process.is(holder));
        let same_listener = self.holders.got().map(|all| !all.is_empty() && all.iter().all(known));
        let same_marker = fetched.marker.as_ref().map(|marker| Some(marker) == self.record.lease.marker.as_ref());
        match (same_listener, same_marker) {
            (Some(true), Some(true)) => Verdict::Accepted,
            (Some(false), _) => Verdict::Rejected,
            (_, Some(false)) if fetched.source == Source::Network => Verdict::Rejected,
            _ => Verdict::Unknown,
        }
    }
}
