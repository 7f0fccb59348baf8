//! Where a service belongs, and the one rule by which a name is resolved to a workload.
//!
//! One conversation may work in several worktrees, so a session and a name are not enough to tell
//! two services apart. `docs/reference/sessions.md` has the rule in words.

use serde::{Deserialize, Serialize};

use super::names::{SessionName, short_hash};

/// This label is on what `up` has started. It holds the path of the `tenure.toml`.
pub const CONFIG_LABEL: &str = "tenure.config";

/// A folder by its identity. Another folder that is later made at the same path is not the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Folder {
    pub path: String,
    /// It is text, because it may be larger than the numbers that JavaScript holds exactly.
    pub inode: String,
    /// `None` once the folder is only remembered. See [`Place::remembered`].
    pub device: Option<String>,
}

/// The worktree, or the folder of the `tenure.toml`, that a workload was started from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    #[serde(flatten)]
    pub folder: Folder,
    /// `None` outside git.
    pub git: Option<Checkout>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    /// The root of the worktree.
    pub worktree: Folder,
    /// The git folder that all worktrees of the repository share.
    pub repository: String,
}

impl Folder {
    /// A folder keeps its device and inode when it is moved, and its path and inode over a reboot.
    pub fn is_same(&self, other: &Self) -> bool {
        let on_same_device = self.device.is_some() && self.device == other.device;
        self.inode == other.inode && (on_same_device || self.path == other.path)
    }
}

impl Place {
    /// A place that is known only by its path, and is outside git.
    pub fn unseen(path: &str) -> Self {
        Self { folder: Folder { path: path.into(), inode: String::new(), device: None }, git: None }
    }

    pub fn path(&self) -> &str {
        &self.folder.path
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.folder.is_same(&other.folder)
    }

    /// A live service holds its place open, so the inode can't pass to a new folder. Afterwards it
    /// can, and the place is then the same only at the same path.
    pub fn remembered(mut self) -> Self {
        self.folder.device = None;
        self
    }

    /// Whether the two are in different worktrees of one repository.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        match (&self.git, &other.git) {
            (Some(one), Some(other)) => one.repository == other.repository && !one.worktree.is_same(&other.worktree),
            _ => false,
        }
    }

    /// A short name for it that is safe in a file name and a host name.
    pub fn key(&self) -> String {
        short_hash(format!("{}:{}", self.folder.inode, self.folder.path).as_bytes(), 12)
    }
}

/// What a name is wanted for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To send requests to the service, or to start it again.
    Use,
    /// To look at it or to end it.
    Manage,
}

/// Who looks for a name, and from where.
#[derive(Debug, Clone)]
pub(crate) struct Lookup {
    pub session: SessionName,
    /// The caller's worktree or its `tenure.toml`. A file in a subfolder that does not define the name gives it both.
    pub places: Vec<Place>,
    /// The name means the service of these places and no other, as when a `tenure.toml` defines it.
    pub is_exclusive: bool,
    /// The caller has named the session itself, so it knows whose service it asks for.
    pub named_the_session: bool,
    pub purpose: Purpose,
}

/// A workload that has the name, in the caller's session or one of its descendants.
#[derive(Debug, Clone)]
pub(crate) struct Candidate {
    pub session: SessionName,
    /// `None` for what belongs to no place, such as the proxy and kept programs.
    pub place: Option<Place>,
    /// An ordinary task, and not a service or a step of `tenure.toml`.
    pub is_task: bool,
    pub is_live: bool,
    /// Its place is no longer at its path.
    pub place_is_gone: bool,
}

/// Why a workload of another place is not taken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Barrier {
    /// The caller's `tenure.toml` defines the name.
    DefinedHere,
    OtherWorktree,
    PlaceIsGone,
}

/// The numbers are indexes of candidates.
#[derive(Debug, PartialEq)]
pub(crate) enum Resolution {
    /// In the caller's place. There are several only if tasks share the name.
    Here(Vec<usize>),
    /// In another place, which the caller should be told.
    Elsewhere(Vec<usize>),
    /// Two that it could mean.
    Ambiguous(usize, usize),
    /// None can be taken. It names a live one that is out of reach, if there is any.
    Missing(Option<(usize, Barrier)>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Here,
    Elsewhere,
    Barred(Barrier),
}

impl Lookup {
    pub fn reach(&self, candidate: &Candidate) -> Reach {
        let Some(place) = &candidate.place else { return Reach::Here };
        let is_sibling = self.places.iter().any(|own| own.is_sibling_of(place));
        let is_here = self.places.iter().any(|own| own.is_same(place));
        // A job's tasks may run in many folders, and only another worktree's are somebody else's work.
        if is_here || (candidate.is_task && !is_sibling) {
            Reach::Here
        } else if candidate.place_is_gone && self.purpose == Purpose::Use {
            Reach::Barred(Barrier::PlaceIsGone)
        } else if self.is_exclusive {
            Reach::Barred(Barrier::DefinedHere)
        } else if is_sibling && !self.named_the_session {
            Reach::Barred(Barrier::OtherWorktree)
        } else {
            Reach::Elsewhere
        }
    }
}

/// Which of `candidates` a name means. Those that have ended are listed newest first.
///
/// A service that has ended in the caller's place hides a live one elsewhere. Otherwise a second
/// `stop`, or a test after a crash, would reach another place's.
pub(crate) fn resolve(lookup: &Lookup, candidates: &[Candidate]) -> Resolution {
    for reach in [Reach::Here, Reach::Elsewhere] {
        let (mut live, mut ended) = (Vec::new(), Vec::new());
        for (index, candidate) in candidates.iter().enumerate() {
            if lookup.reach(candidate) == reach {
                if candidate.is_live { live.push(index) } else { ended.push(index) }
            }
        }
        // The caller's own session hides its descendants.
        let is_own = |index: &usize| candidates[*index].session == lookup.session;
        if live.iter().any(is_own) {
            live.retain(is_own);
        }
        if let Some((one, other)) = rivals(candidates, &live) {
            return Resolution::Ambiguous(one, other);
        }
        ended.truncate(1);
        let chosen = if live.is_empty() { ended } else { live };
        if !chosen.is_empty() {
            return if reach == Reach::Here { Resolution::Here(chosen) } else { Resolution::Elsewhere(chosen) };
        }
    }
    for (index, candidate) in candidates.iter().enumerate() {
        if let Reach::Barred(barrier) = lookup.reach(candidate)
            && candidate.is_live
        {
            return Resolution::Missing(Some((index, barrier)));
        }
    }
    Resolution::Missing(None)
}

/// Two of `chosen` that are in different sessions, or are services of different places.
fn rivals(candidates: &[Candidate], chosen: &[usize]) -> Option<(usize, usize)> {
    for (position, &one) in chosen.iter().enumerate() {
        for &other in &chosen[position + 1..] {
            let (first, second) = (&candidates[one], &candidates[other]);
            let differ_in_place = match (&first.place, &second.place) {
                (Some(one), Some(other)) => !first.is_task && !second.is_task && !one.is_same(other),
                _ => false,
            };
            if first.session != second.session || differ_in_place {
                return Some((one, other));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests;
