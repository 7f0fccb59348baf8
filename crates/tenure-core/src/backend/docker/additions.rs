//! Brings this very program into a container, so that the image needs to have nothing.

use std::io;
use std::path::{Path, PathBuf};

use tenure_sys::startup;

use super::channel::{self, RelayConfig};
use super::describe::Additions;
use super::removal::WORKLOAD_LABEL;
use crate::model::container::{Mount, OWN_FOLDER};
use crate::role::{self, Role};

pub(super) fn gather(config: &RelayConfig, attempt: u32) -> io::Result<Additions> {
    let mut mounts = Vec::new();
    let mut mount = |source: PathBuf, target: String| {
        mounts.push(Mount { source, target: target.clone(), writable: false });
        target
    };
    mount(config.notes.socket(), channel::SOCKET.into());
    // A program that is linked dynamically brings its loader and libraries: the image's may be others, or none.
    let (mut entrypoint, libraries) = (Vec::new(), format!("{OWN_FOLDER}/lib"));
    for (path, is_loader) in startup::shared_objects() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let target = mount(path.canonicalize()?, format!("{libraries}/{name}"));
        if is_loader {
            entrypoint = vec![target, "--library-path".into(), libraries.clone()];
        }
    }
    entrypoint.push(mount(own_file()?, format!("{OWN_FOLDER}/init")));

    let workload = &config.notes.workload;
    let own = [(WORKLOAD_LABEL, workload.as_str()), ("tenure.session", config.session.as_str())];
    let given = config.spec.labels.iter().map(|(key, value)| (format!("tenure.label.{key}"), value.clone()));
    Ok(Additions {
        name: format!("tenure-{workload}-{attempt}"),
        labels: given.chain(own.map(|(key, value)| (key.into(), value.into()))).collect(),
        entrypoint,
        variable: (role::VARIABLE, Role::ContainerInit.prefix()),
        mounts,
        offered: config.spec.service.as_ref().and_then(|service| service.port),
        has_private_ports: config.host.is_some(),
    })
}

/// The engine needs a path to mount. After an upgrade, that path leads to the newer program.
fn own_file() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    let replaced = own.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(Path::new);
    replaced.unwrap_or(&own).canonicalize()
}
