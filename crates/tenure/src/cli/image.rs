//! The options that put a workload in a container.

use clap::Args;
use tenure_core::model::container::{self, ContainerSpec, Image, Mount, Network, Publish};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::spec::Spec;

#[derive(Args, Default)]
#[command(next_help_heading = "In a container")]
pub(super) struct ImageOptions {
    /// Run in a locked-down Docker container of this image; without a command, run the image's own
    #[arg(long, value_name = "REF", value_parser = container::parse_reference)]
    image: Option<String>,
    /// Fetch the image if it is not on this machine
    #[arg(long, requires = "image")]
    pull: bool,
    /// Show it a file or folder, read-only unless :rw is added
    #[arg(long, value_name = "PATH:INSIDE[:rw]", requires = "image")]
    mount: Vec<Mount>,
    /// Set a variable in it, or pass on your own
    #[arg(long, value_name = "NAME[=VALUE]", requires = "image", value_parser = container::parse_variable)]
    env: Vec<(String, Option<String>)>,
    /// Forward a TCP port from loopback; without HOST, from the service's own port
    #[arg(long, value_name = "[[ADDRESS:]HOST:]INSIDE", requires = "image")]
    publish: Vec<Publish>,
    /// none, host, a network's name, or the namespace of container:ID or service:NAME [default: none]
    #[arg(long, value_name = "WHICH", requires = "image")]
    network: Option<Network>,
    /// Run as this user [default: you; for root, 65534]
    #[arg(long, value_name = "USER[:GROUP]", requires = "image", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// Start in this folder [default: the image's]
    #[arg(long, value_name = "FOLDER", requires = "image", value_parser = container::parse_folder)]
    workdir: Option<String>,
}

impl ImageOptions {
    pub fn apply(self, mut spec: Spec) -> Result<Spec> {
        let Self { image, pull, mount, env: variables, publish: ports, network, user, workdir } = self;
        let Some(reference) = image else { return Ok(spec) };
        let mounts = mount.into_iter().map(locate).collect::<Result<_>>()?;
        let image = Image { reference, pull, mounts, variables, ports, network, user, workdir };
        if let Some(service) = &mut spec.service
            && service.port.is_none()
            && let Some(port) = image.fixed_port()
        {
            (service.port, service.strict_port) = (Some(port), true);
        }
        Ok(Spec { container: Some(ContainerSpec::Image(image)), ..spec })
    }
}

fn locate(mount: Mount) -> Result<Mount> {
    let missing = |cause| Error::usage(format!("--mount: cannot find {}: {cause}", mount.source.display()));
    Ok(Mount { source: mount.source.canonicalize().map_err(missing)?, ..mount })
}
