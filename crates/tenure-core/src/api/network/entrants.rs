//! The processes that have entered a network. Until it has published its workload, nothing else leads a holder's next
//! generation to such a process, and to its namespaces.

use std::path::Path;
use std::{fs, io};

use tenure_sys::log::LogFailure;
use tenure_sys::{process, procfs};

use crate::model::process::Identity;
use crate::store::{log_unless_missing, names_in, open_or_create};

/// It has an empty file for each, named after its PID and its start.
const FOLDER: &str = "entrants";

/// This process must be inside already.
pub(super) fn add_self(network_folder: &Path) -> io::Result<()> {
    let own = procfs::identity(process::own_pid()).ok_or(io::ErrorKind::NotFound)?;
    open_or_create(&network_folder.join(FOLDER).join(format!("{}-{}", own.pid, own.start))).map(drop)
}

/// Those that are still running. The files of the others are removed.
pub(super) fn prune(network_folder: &Path) -> Vec<Identity> {
    let (folder, mut running) = (network_folder.join(FOLDER), Vec::new());
    for name in names_in(&folder).log_failure().unwrap_or_default() {
        match parse(&name) {
            Some(entrant) if procfs::is_running(entrant) => running.push(entrant),
            _ => log_unless_missing(fs::remove_file(folder.join(name))),
        }
    }
    running
}

fn parse(name: &str) -> Option<Identity> {
    let (pid, start) = name.split_once('-')?;
    Some(Identity { pid: pid.parse().ok()?, start: start.parse().ok()? })
}
