//! The namespaces of a private network, and the one process that stays inside to make sockets there.
//!
//! An ordinary user needs a user namespace to own the network's, and has the same ids in it. Root needs none, and would
//! lose its rights in one.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

use super::{Channel, Descriptor, mounts, socket};
use crate::identity::{Identity, Pid};
use crate::log::LogFailure;
use crate::network_terms::{FileView, SocketKind};
use crate::{group_id, helper, process, procfs, user_id};

/// What the helper answers when it has done as it was asked. Any other answer says why it could not.
const DONE: &[u8] = b"done";

pub struct Namespaces {
    helper: Pid,
    channel: Mutex<Channel>,
    descriptors: Vec<Descriptor>,
    /// The view that the mount namespace is a copy of, if there is one.
    pub copied_view: Option<FileView>,
}

fn is_root() -> bool {
    user_id() == 0
}

/// The namespaces that everybody enters, in that order.
fn kinds() -> &'static [&'static str] {
    if is_root() { &["net"] } else { &["user", "net"] }
}

fn open(pid: Pid, kind: &str) -> io::Result<Descriptor> {
    Ok(Descriptor(File::open(format!("/proc/{pid}/ns/{kind}"))?.into()))
}

/// The inode of a process's network namespace.
pub fn namespace_of(pid: Pid) -> io::Result<u64> {
    Ok(fs::metadata(format!("/proc/{pid}/ns/net"))?.ino())
}

fn own_view() -> io::Result<FileView> {
    let root = fs::metadata("/")?;
    Ok(FileView { mount_namespace: fs::metadata("/proc/self/ns/mnt")?.ino(), root: (root.dev(), root.ino()) })
}

impl Namespaces {
    /// Makes new ones, or takes over those that `member` is in. This process stays outside, and must have one thread.
    /// For an ordinary user, `to_copy` are covered as [`mounts::cover_with_copies`] does.
    pub fn open(member: Option<Identity>, to_copy: &[PathBuf], scratch: &Path) -> io::Result<Self> {
        let mut existing = Vec::new();
        if let Some(member) = member {
            for kind in kinds() {
                existing.push(open(member.pid, kind)?);
            }
            if !procfs::exists(member) {
                return Err(io::ErrorKind::NotFound.into());
            }
        }
        let to_copy = if is_root() { &[] } else { to_copy };
        let (channel, its_end) = Channel::pair()?;
        let helper = helper::fork(c"tenure-inside", |forked| {
            let entered = if existing.is_empty() { create() } else { join(&existing) };
            if entered.is_ok() && !to_copy.is_empty() {
                unshare(UnshareFlags::NEWNS).and_then(|()| mounts::cover_with_copies(to_copy, scratch)).log_failure();
            }
            // pasta gives up most of its capabilities, and then can't look into a process that has more.
            let entered = entered.and_then(|()| drop_capabilities());
            forked.silence_all_but(&[its_end.as_fd()]);
            let mut result = entered.map(|()| Vec::new());
            // Without an answer the holder would wait for good, so the helper then ends.
            while answer(&its_end, result).log_failure().is_some()
                && let Ok((request, _)) = its_end.receive()
            {
                let kind = serde_json::from_slice(&request).map_err(io::Error::from);
                result = kind.and_then(Descriptor::new_socket).map(|socket| vec![socket]);
            }
        })?;
        drop(its_end);
        let mut namespaces = Self { helper, channel: Mutex::new(channel), descriptors: Vec::new(), copied_view: None };
        take_answer(namespaces.channel.get_mut().unwrap_or_else(PoisonError::into_inner))?;
        for kind in kinds() {
            namespaces.descriptors.push(open(helper, kind)?);
        }
        let view = own_view()?;
        if fs::metadata(format!("/proc/{helper}/ns/mnt"))?.ino() != view.mount_namespace {
            namespaces.descriptors.push(open(helper, "mnt")?);
            namespaces.copied_view = Some(view);
        }
        Ok(namespaces)
    }

    /// The process inside. Without it, no socket can be made.
    pub fn helper(&self) -> Pid {
        self.helper
    }

    /// What [`enter`] takes.
    pub fn descriptors(&self) -> &[Descriptor] {
        &self.descriptors
    }

    pub fn socket(&self, kind: SocketKind) -> io::Result<Descriptor> {
        let channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&serde_json::to_vec(&kind)?, &[])?;
        take_answer(&channel)?.pop().ok_or_else(|| io::Error::other("no socket came"))
    }

    /// Tells `pasta` which network to connect, and has it killed when the thread that spawns it ends.
    pub fn aim_pasta(&self, pasta: &mut Command) {
        if is_root() {
            // It would otherwise become `nobody`, who can't enter root's namespace.
            pasta.args(["--runas", "0", "--no-netns-quit", "--netns"]).arg(format!("/proc/{}/ns/net", self.helper));
        } else {
            pasta.arg(self.helper.to_string());
        }
        let parent = process::own_pid();
        let die_with_parent = move || if process::die_with(parent) { Ok(()) } else { Err(io::ErrorKind::Other.into()) };
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe { pasta.pre_exec(die_with_parent) };
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        process::end_child(self.helper);
    }
}

fn answer(channel: &Channel, result: io::Result<Vec<Descriptor>>) -> io::Result<()> {
    match result {
        Ok(descriptors) => channel.send(DONE, &descriptors),
        Err(error) => channel.send(error.to_string().as_bytes(), &[]),
    }
}

fn take_answer(channel: &Channel) -> io::Result<Vec<Descriptor>> {
    let (text, descriptors) = channel.receive()?;
    if text == DONE { Ok(descriptors) } else { Err(io::Error::other(String::from_utf8_lossy(&text))) }
}

fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: only `FILES` could take descriptors away from under their owners, and no caller passes it.
    Ok(unsafe { thread::unshare_unsafe(flags) }?)
}

fn create() -> io::Result<()> {
    let (user, group) = (user_id(), group_id());
    if is_root() {
        unshare(UnshareFlags::NEWNET)?;
    } else {
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNET)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    socket::raise_loopback()
}

fn join(namespaces: &[Descriptor]) -> io::Result<()> {
    for namespace in namespaces {
        thread::move_into_link_name_space(namespace.0.as_fd(), None)?;
    }
    Ok(())
}

/// Moves this process into a network for good. It must have one thread.
///
/// The mount namespace is entered only from the view that it was copied from, or a caller could leave its sandbox.
pub fn enter(descriptors: &[Descriptor], copied_view: Option<FileView>) -> io::Result<()> {
    process::check_single_threaded()?;
    let (common, mounts) = descriptors.split_at_checked(kinds().len()).ok_or(io::ErrorKind::InvalidData)?;
    let mut folder = None;
    if copied_view.is_some() && copied_view == own_view().ok() {
        folder = std::env::current_dir().ok();
    }
    join(common)?;
    procfs::note_new_network();
    if let Some(folder) = folder {
        // Entering a mount namespace moves a process to its root.
        join(mounts)?;
        std::env::set_current_dir(folder)?;
    }
    if !is_root() {
        // Entering a user namespace gives every capability in it.
        drop_capabilities()?;
    }
    Ok(())
}

fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}
