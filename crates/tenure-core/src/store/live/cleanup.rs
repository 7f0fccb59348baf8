//! Removing the files that killed guards have left.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, fd, files, lock};

use super::file::{CLEANUP_BYTE, is_guarded};
use crate::store::mailbox::Address;
use crate::store::{Store, age, create_folder, log_unless_missing, names_in, unless_missing};

/// A file that was never published is debris after this long. Publishing takes microseconds.
const DEBRIS_AGE: Duration = Duration::from_secs(60);

/// The sole right to clean up after a workload whose guards have died, and to write its record.
pub(crate) struct Claim {
    _lock: File,
    files: [PathBuf; 2],
}

impl Claim {
    pub fn remove(self) {
        for path in &self.files {
            log_unless_missing(files::remove(path));
        }
    }
}

impl Store {
    /// Waits for any other holder of the claim, but not past `deadline`. Returns `None` if that one is still at work,
    /// or if the workload is guarded or has already been cleaned up.
    pub fn claim(&self, address: &Address, deadline: Option<Duration>) -> io::Result<Option<Claim>> {
        let path = self.live_path(&address.id);
        let Some(file) = unless_missing(File::options().write(true).open(&path))? else { return Ok(None) };
        match deadline {
            None => lock::take(&file, CLEANUP_BYTE)?,
            Some(deadline) => {
                while !lock::try_take(&file, CLEANUP_BYTE)? {
                    if clock::awake() >= deadline {
                        return Ok(None);
                    }
                    std::thread::sleep(Duration::from_millis(2));
                }
            }
        }
        let abandoned = !is_guarded(&file)? && !files::is_removed(&file, &file.metadata()?, &path);
        Ok(abandoned.then(|| Claim { _lock: file, files: [path, self.mailbox_path(address)] }))
    }

    /// Removes the drafts and FIFOs of processes that were killed before they could, and puts
    /// back a folder that was deleted.
    pub fn clear_debris(&self) {
        let folder = self.live_folder();
        create_folder(&folder).log_failure();
        let names = BTreeSet::from_iter(names_in(&folder).log_failure().unwrap_or_default());
        for name in &names {
            let Some((workload, _)) = name.split_once('.') else { continue };
            let path = folder.join(name);
            if names.contains(workload) || age(&path).is_none_or(|age| age < DEBRIS_AGE) {
                continue;
            }
            if name.ends_with(".draft") || name.ends_with(".panic") || matches!(fd::open_fifo(&path), Ok(None)) {
                log_unless_missing(fs::remove_file(path));
            }
        }
    }
}
