//! The relay of a pod: it has the pod made, and keeps a connection to its init.

mod connect;
mod lease;
mod running;
mod start;
mod upload;

use std::ffi::OsString;

use tenure_sys::clock;

use self::running::RunningPod;
use super::kubectl::{self, Cluster};
use super::notes::ClusterStatus;
use super::proxy::Proxy;
use super::{removal, rights, template};
use crate::backend::container::protocol::{InitConfig, port_inside};
use crate::backend::container::remote::exchange;
use crate::backend::container::{own_program, relay};
use crate::model::container::{ContainerSpec, Image};
use crate::model::error::{Error, Result};
use crate::model::record::ContainerInfo;
use crate::model::text::with_port;

type RelayConfig = relay::RelayConfig<ClusterStatus>;

struct Relay<'a> {
    config: &'a RelayConfig,
    image: &'a Image,
    status: &'a mut ClusterStatus,
}

pub(in crate::backend) fn run(encoded: &str) -> ! {
    relay::run(encoded, |config: &RelayConfig, status, command| match &config.spec.container {
        Some(ContainerSpec::Image(image)) => {
            let mut image = image.clone();
            image.pod.init_image = own_program::init_image(&config.spec)?;
            Relay { config, image: &image, status }.run_pod(command)
        }
        _ => Err(Error::usage("the kubernetes back end needs --image")),
    })
}

impl Relay<'_> {
    fn save(&self) -> Result<()> {
        self.config.save(self.status)
    }

    /// The first attempt finds the cluster and reads the template.
    fn prepare(&mut self) -> Result<Cluster> {
        if let Some(cluster) = &self.status.cluster {
            return Ok(cluster.clone());
        }
        if let Some(path) = &self.image.pod.template {
            self.status.template = kubectl::read_manifest(path)?;
            template::check(&self.status.template)
                .map_err(|why| Error::usage(format!("--pod-template {}: {why}", path.display())))?;
        }
        Ok(Cluster { shared_proxy: self.config.shared_helper.clone(), ..Cluster::locate(&self.image.pod)? })
    }

    fn run_pod(mut self, command: Vec<OsString>) -> Result<()> {
        let cluster = self.prepare()?;
        let proxy = Proxy::start(&cluster, &self.config.notes.folder)?;
        let api = &proxy.api;
        removal::remove_all(api, &self.config.notes.workload, self.status);
        let deadline = clock::awake() + self.start_timeout();
        if self.status.cluster.is_none() {
            rights::check(&proxy, &cluster, deadline)?;
            self.status.cluster = Some(cluster);
        }
        let started = self.start_pod(api, deadline)?;
        let spec = &self.config.spec;
        let start = exchange::Start {
            config: InitConfig::new(spec, with_port(&command, port_inside(spec)), spec.grace),
            folder: None,
            container: ContainerInfo { id: started.container_id, image: self.image.reference.clone() },
            limits: started.limits,
            published: relay::tunnelled_ports(self.image, self.config.offered_port()),
        };
        let mut pod = RunningPod { config: self.config, status: self.status, proxy, target: started.target };
        exchange::run(self.config, &mut pod, (started.connection, started.received), start)
    }
}
