//! A cgroup v2 folder of one test's own, below the one that the suite runs in.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, process};

use rustix::fs::XattrFlags;

use super::time::comes_true;

static OWN_CGROUP: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = Path::new(membership.lines().find_map(|line| line.strip_prefix("0::"))?);
    let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
    mounts.lines().filter(|line| line.contains(" - cgroup2 ")).find_map(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        let (root, mount_point) = (fields[3], fields[4]);
        Some(Path::new(mount_point).join(path.strip_prefix(root).ok()?))
    })
});

pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn create() -> io::Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let parent = OWN_CGROUP.as_ref().ok_or(io::Error::other("cgroup v2 is not mounted"))?;
        // Moving a process takes the right to write here, in the common ancestor.
        rustix::fs::access(parent.join("cgroup.procs"), rustix::fs::Access::WRITE_OK)?;
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        // Named as a unit, because under systemd only the nearest unit's delegation counts.
        let path = parent.join(format!("suite-{}-{number}.scope", process::id()));
        fs::create_dir(&path)?;
        Ok(Self(path))
    }

    /// Hands the folder over the way systemd does for `Delegate=yes`.
    pub fn delegate(&self, id: Option<u32>) {
        for file in ["", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"] {
            chown(self.0.join(file), id, id).expect("delegate the cgroup");
        }
        // The mark matters only under systemd, and kernels before 5.7 refuse it.
        let _ = rustix::fs::setxattr(&self.0, "user.delegate", b"1", XattrFlags::empty());
    }

    #[cfg(target_os = "linux")]
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn procs(&self) -> File {
        File::options().write(true).open(self.0.join("cgroup.procs")).expect("cgroup.procs")
    }

    pub fn holds(&self, pid: i32) -> bool {
        let listed = fs::read_to_string(self.0.join("cgroup.procs")).expect("cgroup.procs");
        listed.lines().any(|line| line == pid.to_string())
    }

    /// The cgroups below this one, deepest first.
    pub fn descendants(&self) -> Vec<PathBuf> {
        folders_below(&self.0)
    }
}

fn folders_below(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.flat_map(|entry| [folders_below(&entry.path()), vec![entry.path()]].concat()).collect()
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let removed = comes_true(|| {
            let _ = fs::write(self.0.join("cgroup.kill"), "1");
            for folder in self.descendants() {
                let _ = fs::remove_dir(folder);
            }
            fs::remove_dir(&self.0).is_ok()
        });
        if !removed {
            eprintln!("could not remove {}", self.0.display());
        }
    }
}
