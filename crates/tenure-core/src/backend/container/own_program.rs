//! Where a container's init comes from: this very program, or an image that has it.

use std::path::PathBuf;

use tenure_sys::startup;

use crate::model::container::{ContainerSpec, OWN_FOLDER, parse_reference};
use crate::model::error::{Error, Result};
use crate::model::spec::Spec;

/// Where a container has this program.
pub(crate) const INIT: &str = "/.tenure/init";
/// Where an init image has it.
pub(crate) const IN_INIT_IMAGE: &str = "/tenure";
const IMAGE_VARIABLE: &str = "TENURE_INIT_IMAGE";

/// A program that is linked dynamically brings its loader and libraries: the image's may be others, or none.
pub(crate) struct OwnProgram {
    /// Each file's path here, and in the container.
    pub files: Vec<(PathBuf, String)>,
    /// What runs it there.
    pub command: Vec<String>,
}

impl OwnProgram {
    pub fn at(executable: PathBuf) -> Self {
        let (mut files, mut command) = (vec![(executable, INIT.to_owned())], Vec::new());
        for (path, is_loader) in startup::shared_objects() {
            let target = format!("{OWN_FOLDER}/{}", path.file_name().unwrap_or_default().to_string_lossy());
            if is_loader {
                command = vec![target.clone(), "--library-path".into(), OWN_FOLDER.into()];
            }
            files.push((path, target));
        }
        command.push(INIT.into());
        Self { files, command }
    }
}

/// The image to take init from, for a container on another machine. `None` if this program is to be sent there.
pub(crate) fn init_image(spec: &Spec) -> Result<Option<String>> {
    if let Some(ContainerSpec::Image(image)) = &spec.container
        && image.pod.init_image.is_some()
    {
        return Ok(image.pod.init_image.clone());
    }
    match std::env::var_os(IMAGE_VARIABLE).filter(|text| !text.is_empty()) {
        Some(text) => parse_reference(&text.to_string_lossy()).map(Some).map_err(|why| why.prefixed(IMAGE_VARIABLE)),
        None if cfg!(target_os = "linux") => Ok(None),
        None => Err(needs_init_image("Linux")),
    }
}

pub(crate) fn needs_init_image(system: &str) -> Error {
    Error::usage(format!(
        "this `tenure` can't be the init of a container on {system}: name an image that has a build for that as {IN_INIT_IMAGE}, \
         with --init-image or {IMAGE_VARIABLE}"
    ))
}

/// The name that Docker and Kubernetes have for this executable's processor.
pub(crate) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
