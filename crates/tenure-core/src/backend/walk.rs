//! Finding descendants, without ever taking an unrelated process for one.

use std::io;

use tenure_sys::{process, procfs};

use crate::model::process::{Identity, Pid};
use crate::model::signal::Signal;

/// Picks out processes that are not the workload's to end. Their descendants are left out too.
pub(crate) type Skip<'a> = &'a mut dyn FnMut(Pid) -> bool;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Member {
    /// A child of this process. Its number is safe to use until this process reaps it.
    Child(Pid),
    /// Another process may reap it at any time.
    Deeper(Identity),
}

impl Member {
    pub fn pid(self) -> Pid {
        match self {
            Self::Child(pid) | Self::Deeper(Identity { pid, .. }) => pid,
        }
    }

    /// `None` for a child, because its PID is enough to identify it.
    pub fn identity(self) -> Option<Identity> {
        if let Self::Deeper(identity) = self { Some(identity) } else { None }
    }

    pub fn signal(self, signals: &[Signal]) -> io::Result<()> {
        match self {
            Self::Child(pid) => {
                for signal in signals {
                    process::signal_child(pid, *signal)?;
                }
                Ok(())
            }
            Self::Deeper(identity) => process::signal(identity, signals),
        }
    }
}

/// `root` and its descendants. Empty if `root` is gone.
pub(crate) fn from_root(root: Identity, skip: Skip<'_>) -> Vec<Member> {
    #[cfg(windows)]
    if let Some(members) = super::job::under(root, skip) {
        return std::iter::once(Member::Deeper(root)).chain(members).collect();
    }
    if procfs::exists(root) { descend(vec![Member::Deeper(root)], skip) } else { Vec::new() }
}

/// Adds the descendants of `members` after them.
pub(crate) fn descend(mut members: Vec<Member>, skip: Skip<'_>) -> Vec<Member> {
    let mut next = 0;
    while let Some(&parent) = members.get(next) {
        next += 1;
        let listed = procfs::children(parent.pid()).unwrap_or_default().into_iter().filter(|child| !skip(*child));
        // A listed PID may have been reused already, so each process must itself name this parent.
        let children: Vec<_> = listed.filter_map(procfs::stat).filter(|child| child.parent == parent.pid()).collect();
        // The parent's PID may also have been reused during those reads.
        if !children.is_empty() && parent.identity().is_none_or(procfs::exists) {
            members.extend(children.iter().map(|child| Member::Deeper(child.identity)));
        }
    }
    members
}
