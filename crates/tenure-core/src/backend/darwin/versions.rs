//! Finding who forked an orphan that has since called exec. There is no I/O here.
//!
//! That exec makes macOS forget the forker's id, as in `sh -c 'sleep 600 &'`. It still has the forker's version, which
//! is a number that a process gets at its birth and anew at each exec.

use std::collections::{HashMap, HashSet};

use super::claims::{Parentage, Seen};
use crate::model::process::Identity;
use crate::store::live::Tracked;

/// The process that each version belongs to, as far as a census has seen it.
#[derive(Default)]
pub(super) struct Versions(HashMap<i32, Identity>);

impl Versions {
    /// Notes the versions in a census, and then fills in the forkers that its orphans have lost.
    pub fn restore_forkers(&mut self, census: &mut [Seen]) {
        self.0.extend(census.iter().filter_map(|seen| Some((seen.birth.version?, seen.identity))));
        for seen in census {
            if seen.parent == Parentage::Orphan && seen.birth.forker.is_none() {
                let forker = seen.birth.forker_version.and_then(|version| self.0.get(&version));
                seen.birth.forker = forker.map(|forker| forker.start);
            }
        }
    }

    pub fn keep_only(&mut self, members: &[Tracked]) {
        let members: HashSet<Identity> = members.iter().map(|member| member.process).collect();
        self.0.retain(|_, process| members.contains(process));
    }
}
