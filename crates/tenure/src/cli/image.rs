//! The options that put a workload in a container.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tenure_core::model::container::{self, ContainerSpec, Image, Mount, Network, Publish};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::pod::{PodOptions, parse_namespace};
use tenure_core::model::spec::Spec;
use tenure_core::model::time::parse_duration;

#[derive(Args, Debug, Default, PartialEq)]
#[command(next_help_heading = "In a container")]
pub(super) struct ImageOptions {
    /// Run in a locked-down container of this image; without a command, run the image's own
    #[arg(long, value_name = "REF", value_parser = container::parse_reference)]
    image: Option<String>,
    /// Fetch the image if it is not on this machine
    #[arg(long, requires = "image")]
    pull: bool,
    /// Show it a file or folder, read-only unless :rw is added
    #[arg(long, value_name = "PATH:INSIDE[:rw]", requires = "image")]
    mount: Vec<Mount>,
    /// Set a variable in it, or pass on your own
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = container::parse_variable)]
    pub env: Vec<(String, Option<String>)>,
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
    /// For a pod: this context of the kubeconfig [default: the current one]
    #[arg(long, value_name = "NAME", requires = "image", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// For a pod: this namespace [default: the context's]
    #[arg(long, value_name = "NAME", requires = "image", value_parser = parse_namespace)]
    namespace: Option<String>,
    /// For a pod: a Pod manifest that adds volumes, node selectors and the like
    #[arg(long, value_name = "FILE", requires = "image")]
    pod_template: Option<PathBuf>,
    /// For a pod: give up if the command has not started after this long; 0 is never [default: 10m]
    #[arg(long, value_name = "DURATION", requires = "image", value_parser = parse_duration, allow_hyphen_values = true)]
    start_timeout: Option<Duration>,
    /// For a pod, or an engine in a VM: take Tenure's init from this image, instead of sending this program
    #[arg(long, value_name = "REF", requires = "image", value_parser = container::parse_reference)]
    init_image: Option<String>,
}

impl ImageOptions {
    pub fn apply(self, mut spec: Spec) -> Result<Spec> {
        let Self { image, pull, mount, env: variables, publish: ports, network, user, workdir, .. } = self;
        let Self { context, namespace, pod_template: template, start_timeout, init_image, .. } = self;
        let pod = Box::new(PodOptions { is_chosen: false, context, namespace, template, start_timeout, init_image });
        if image.is_none() && !variables.is_empty() {
            return Err(Error::usage(
                "--env needs --image; for a command on this machine, write `-- env NAME=VALUE …`",
            ));
        }
        let Some(reference) = image else { return Ok(spec) };
        let mounts = mount.into_iter().map(locate).collect::<Result<_>>()?;
        let image = Image { reference, pull, mounts, variables, ports, network, user, workdir, pod };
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
