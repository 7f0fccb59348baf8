//! Finding and reading the files of a process in `/proc`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::OnceLock;

use crate::identity::Pid;
use crate::{files, process};

const SHORT: usize = 4096;

/// One read, for a file that the kernel hands over whole. `fs::read` would take five calls.
pub fn read_short(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut buffer = [0; SHORT];
    let length = File::open(path)?.read(&mut buffer)?;
    Ok(buffer[..length].to_vec())
}

/// Whether `/proc` belongs to an outer PID namespace, as after `unshare --pid` with no new mount.
/// Its numbers are then not the ones that `kill` takes, and are translated both ways.
fn is_foreign() -> bool {
    static FOREIGN: OnceLock<bool> = OnceLock::new();
    *FOREIGN.get_or_init(|| {
        fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() != process::own_pid().to_string().as_str())
    })
}

/// What follows `key` on the first line of the file that starts with it.
pub(super) fn line_of(path: &str, key: &str) -> Option<String> {
    // A user in hundreds of groups has a longer status file.
    let text = read_short(path).ok().filter(|text| text.len() < SHORT).or_else(|| fs::read(path).ok())?;
    String::from_utf8_lossy(&text).lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
}

/// The process's folder in `/proc`.
pub(super) fn folder(pid: Pid) -> Option<String> {
    if !is_foreign() {
        return Some(format!("/proc/{pid}"));
    }
    let handle = process::open_handle(pid).ok()?;
    Some(format!("/proc/{}", line_of(&format!("/proc/self/fdinfo/{}", handle.as_raw_fd()), "Pid:")?))
}

/// The number here of a process that `/proc` shows as `shown`. Holds only for a process that is
/// in this namespace or under it, such as a descendant.
pub(crate) fn local_pid(shown: Pid) -> Option<Pid> {
    if !is_foreign() {
        return Some(shown);
    }
    let depth = line_of("/proc/self/status", "NSpid:")?.split_whitespace().count();
    line_of(&format!("/proc/{shown}/status"), "NSpid:")?.split_whitespace().nth(depth.checked_sub(1)?)?.parse().ok()
}

pub(super) fn numbered_entries(folder: &str) -> io::Result<impl Iterator<Item = i32> + use<>> {
    Ok(files::list(Path::new(folder))?.into_iter().filter_map(|name| name.parse().ok()))
}
