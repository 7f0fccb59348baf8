//! What a process has open, and what it does with its standard input.

use std::fs;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::paths::{folder, numbered_entries, read_short};
use crate::identity::Pid;
use crate::process_terms::InputPipe;

/// The inodes of the sockets that `pid` has open. An error means that they are hidden.
pub fn socket_inodes(pid: Pid) -> io::Result<Vec<u64>> {
    open_inodes(pid, "socket:[")
}

/// The inodes of the pipes that `pid` has open, as far as they can be seen.
pub fn pipe_inodes(pid: Pid) -> Vec<u64> {
    open_inodes(pid, "pipe:[").unwrap_or_default()
}

/// The files that `pid` has open for writing, as far as they can be seen.
pub fn files_open_for_writing(pid: Pid) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let Some(folder) = folder(pid) else { return files };
    for descriptor in numbered_entries(&format!("{folder}/fd")).into_iter().flatten() {
        let link = format!("{folder}/fd/{descriptor}");
        // The mode of the link itself shows how the file was opened.
        if fs::symlink_metadata(&link).is_ok_and(|found| found.mode() & libc::S_IWUSR != 0) {
            files.extend(fs::read_link(&link));
        }
    }
    files
}

/// The link of a descriptor that has no path reads `KIND:[INODE]`. `prefix` is all that comes before the inode.
fn inode_in(link: &Path, prefix: &str) -> Option<u64> {
    link.to_str()?.strip_prefix(prefix)?.strip_suffix(']')?.parse().ok()
}

fn open_inodes(pid: Pid, prefix: &str) -> io::Result<Vec<u64>> {
    let mut inodes = Vec::new();
    let Some(folder) = folder(pid) else { return Ok(inodes) };
    let vanished = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let descriptors = match numbered_entries(&format!("{folder}/fd")) {
        Err(error) if vanished(&error) => return Ok(inodes),
        descriptors => descriptors?,
    };
    for descriptor in descriptors {
        match fs::read_link(format!("{folder}/fd/{descriptor}")) {
            Ok(link) => inodes.extend(inode_in(&link, prefix)),
            Err(error) if vanished(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(inodes)
}

pub(crate) fn own_descriptors() -> Vec<RawFd> {
    numbered_entries("/proc/self/fd").map(Iterator::collect).unwrap_or_default()
}

/// `None` if the process's standard input is no pipe, or can't be seen.
pub fn input_pipe(pid: Pid) -> Option<InputPipe> {
    let folder = folder(pid)?;
    let path = format!("{folder}/fd/0");
    let inode = inode_in(&fs::read_link(&path).ok()?, "pipe:[")?;
    // Opening the link gives another read end of the same pipe. Nothing is read from it.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOCTTY;
    let unread = rustix::fs::open(&path, flags, Mode::empty()).and_then(rustix::io::ioctl_fionread).unwrap_or(0);
    let is_writing = read_short(format!("{folder}/wchan")).is_ok_and(|function| function.ends_with(b"pipe_write"));
    Some(InputPipe { inode, has_work: unread > 0 || is_writing })
}

/// Whether the process's standard input is a terminal.
pub fn reads_terminal(pid: Pid) -> bool {
    let input = folder(pid).and_then(|folder| fs::read_link(format!("{folder}/fd/0")).ok());
    input.is_some_and(|path| ["/dev/pts/", "/dev/tty"].iter().any(|start| path.to_string_lossy().starts_with(start)))
}

/// Whether the process is blocked in a system call that waits for something to read. `None` if the kernel does not
/// say: that takes the right to trace the process.
pub fn waits_for_input(pid: Pid) -> Option<bool> {
    const READING: &[libc::c_long] = &[
        libc::SYS_read,
        libc::SYS_pselect6,
        libc::SYS_ppoll,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll,
    ];
    let line = fs::read_to_string(format!("{}/syscall", folder(pid)?)).ok()?;
    let call = line.split(' ').next()?.parse();
    Some(call.is_ok_and(|call| READING.contains(&call)))
}

/// Whether the process is seen to have no standard input at all.
pub fn has_closed_input(pid: Pid) -> bool {
    let Some(folder) = folder(pid) else { return false };
    fs::read_link(format!("{folder}/fd/0")).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}
