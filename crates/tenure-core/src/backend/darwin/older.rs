//! The processes that are older than the keeper. None is a member, and they are most of the machine's, so a census
//! reads as little of them as it can.

use std::collections::{HashMap, HashSet};

use tenure_sys::lineage::{self, Listed};

use crate::model::process::Pid;

#[derive(Default)]
pub(super) struct Older(HashMap<Pid, Known>);

struct Known {
    stamp: Option<u64>,
    /// Its OS session when that was last read, which may have failed.
    session: Option<Option<Pid>>,
}

impl Older {
    pub fn add(&mut self, process: Listed) {
        self.0.insert(process.pid, Known { stamp: process.stamp, session: None });
    }

    /// Forgets each process that a new list does not prove to be the same one. Its PID may now be a descendant's.
    pub fn confirm(&mut self, list: &[Listed]) {
        let stamps: HashMap<Pid, u64> = list.iter().filter_map(|it| Some((it.pid, it.stamp?))).collect();
        self.0.retain(|pid, known| known.stamp.is_some() && known.stamp == stamps.get(pid).copied());
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.0.contains_key(&pid)
    }

    /// Those of the `wanted` OS sessions that an older process is in now.
    pub fn sessions_among(&mut self, mut wanted: HashSet<Pid>) -> HashSet<Pid> {
        wanted.retain(|session| self.has_one_in(*session));
        wanted
    }

    /// A process can't join an OS session, but only make one that has its own PID. So one that was read in another
    /// need not be read again, unless it is the leader.
    fn has_one_in(&mut self, session: Pid) -> bool {
        if self.contains(session) && lineage::session_of(session) == Some(session) {
            return true;
        }
        for (pid, known) in &mut self.0 {
            if known.session.is_none_or(|earlier| earlier == Some(session)) {
                known.session = Some(lineage::session_of(*pid));
                if known.session == Some(Some(session)) {
                    return true;
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_that_may_have_changed_hands_is_forgotten() {
        let listed = |pid, stamp| Listed { pid, stamp };
        let mut older = Older::default();
        for pid in 1..=4 {
            older.add(listed(pid, Some(7)));
        }
        older.add(listed(5, None));
        older.confirm(&[listed(1, Some(7)), listed(2, Some(8)), listed(3, None), listed(5, None)]);
        assert_eq!(Vec::from_iter((1..=5).filter(|pid| older.contains(*pid))), [1]);
    }
}
