//! systemd as the supervisor of a trial, whatever the run's subject is.

use std::env;
use std::path::PathBuf;

use super::{Adapter, find_program};
use crate::evidence::Halt;

pub const ADAPTER: &str = include_str!("../../adapters/systemd-run.toml");

/// The shipped adapter, with this `KillMode=` for its tasks.
pub fn adapter(kill_mode: &str) -> Result<Adapter, String> {
    Adapter::parse(&ADAPTER.replace("KillMode=control-group", &format!("KillMode={kill_mode}")))
}

/// `systemctl` talks to the manager's own socket, and `systemd-run --wait` to the user's bus.
pub fn needs_user_manager() -> Result<(), Halt> {
    let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let running = runtime.is_some_and(|folder| folder.join("systemd/private").exists() && folder.join("bus").exists());
    if running && find_program("systemd-run").is_some() {
        Ok(())
    } else {
        Err(Halt::NotRun("there is no systemd user manager with a bus".into()))
    }
}
