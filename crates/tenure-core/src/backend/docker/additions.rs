//! What Tenure adds to a container, so that its own program is the first process there and the image needs nothing.

use std::io;
use std::path::{Path, PathBuf};

use super::channel;
use super::describe::Additions;
use super::init::ATTACHED;
use super::relay::RelayConfig;
use crate::backend::container::WORKLOAD_LABEL;
use crate::backend::container::own_program::OwnProgram;
use crate::model::container::Mount;
use crate::role::{self, Role};

/// An engine on this kernel mounts this program and the relay's socket.
pub(super) fn for_local(config: &RelayConfig, attempt: u32) -> io::Result<Additions> {
    let program = OwnProgram::at(own_file()?);
    let mut mounts = vec![Mount { source: config.notes.socket(), target: channel::SOCKET.into(), writable: false }];
    for (path, target) in program.files {
        mounts.push(Mount { source: path.canonicalize()?, target, writable: false });
    }
    Ok(Additions { mounts, engine_picks_ports: config.host.is_some(), ..for_any(config, attempt, program.command, "") })
}

/// Any other engine makes an empty volume, which init is copied to before the start.
pub(super) fn for_remote(config: &RelayConfig, attempt: u32, entrypoint: Vec<String>) -> Additions {
    Additions { is_remote: true, engine_picks_ports: true, ..for_any(config, attempt, entrypoint, ATTACHED) }
}

fn for_any(config: &RelayConfig, attempt: u32, entrypoint: Vec<String>, role_argument: &str) -> Additions {
    let workload = &config.notes.workload;
    let own = [(WORKLOAD_LABEL, workload.as_str()), ("tenure.session", config.session.as_str())];
    let given = config.spec.labels.iter().map(|(key, value)| (format!("tenure.label.{key}"), value.clone()));
    Additions {
        name: format!("tenure-{workload}-{attempt}"),
        labels: given.chain(own.map(|(key, value)| (key.into(), value.into()))).collect(),
        entrypoint,
        variable: (role::VARIABLE, Role::ContainerInit.prefix() + role_argument),
        mounts: Vec::new(),
        is_remote: false,
        offered: config.offered_port(),
        engine_picks_ports: false,
    }
}

/// The engine needs a path to mount. After an upgrade, that path leads to the newer program.
fn own_file() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    let replaced = own.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(Path::new);
    replaced.unwrap_or(&own).canonicalize()
}
