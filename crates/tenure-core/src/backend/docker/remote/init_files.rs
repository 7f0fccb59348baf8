//! Init as a tar archive, which is how an engine takes files.

use std::fs::File;
use std::io;

use tenure_sys::signals::{Inheritance, Signals};
use tenure_sys::startup;

use crate::backend::container::own_program::{self, IN_INIT_IMAGE, OwnProgram};
use crate::backend::docker::engine::Version;
use crate::backend::docker::relay::Relay;
use crate::backend::docker::{additions, describe};
use crate::model::container::{ContainerSpec, OWN_FOLDER};
use crate::model::error::{Cannot, Result};

pub(super) struct InitFiles {
    /// It is to be unpacked in [`OWN_FOLDER`].
    pub archive: Vec<u8>,
    pub command: Vec<String>,
}

pub(super) fn gather(relay: &mut Relay<'_>, version: &Version) -> Result<InitFiles> {
    if let Some(reference) = own_program::init_image(&relay.config.spec)? {
        return from_image(relay, &reference);
    }
    if version.architecture != own_program::architecture() {
        return Err(own_program::needs_init_image(&version.architecture));
    }
    pack(OwnProgram::at(startup::own_program())).cannot("read Tenure's own program")
}

fn pack(program: OwnProgram) -> io::Result<InitFiles> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, target) in &program.files {
        let file = File::open(path)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(file.metadata()?.len());
        header.set_mode(0o555);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, target.rsplit('/').next().unwrap_or(target), file)?;
    }
    Ok(InitFiles { archive: archive.into_inner()?, command: program.command })
}

/// The container that it is read from is noted and removed as an earlier attempt's would be.
fn from_image(relay: &mut Relay<'_>, reference: &str) -> Result<InitFiles> {
    // Compose pulls without being asked.
    let may_pull = !matches!(&relay.config.spec.container, Some(ContainerSpec::Image(image)) if !image.pull);
    relay.find_image(reference, may_pull)?;
    let mut additions = additions::for_remote(relay.config, relay.status.latest.number, vec![IN_INIT_IMAGE.into()]);
    additions.name += "-init";
    let signals = Inheritance::take_over();
    let id = relay.create(&additions, &describe::for_reading(reference, &additions))?;
    let archive =
        relay.engine.download(&id, IN_INIT_IMAGE).cannot(format_args!("read {IN_INIT_IMAGE} in {reference}"))?;
    relay.remove_earlier()?;
    // A pull may come next, which a signal must be able to end.
    relay.give_up_if_signalled(&Signals::open().cannot("receive signals")?);
    signals.restore();
    Ok(InitFiles { archive, command: vec![format!("{OWN_FOLDER}{IN_INIT_IMAGE}")] })
}
