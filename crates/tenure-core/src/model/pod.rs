//! What a caller asks of a pod, beyond what it asks of any container.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::container::{Image, Network};
use super::error::{Error, Result};
use super::spec::Spec;
use super::text::printable;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PodOptions {
    /// The image is to run in a pod. As part of a service's identity, this tells it from the same image on this machine.
    pub is_chosen: bool,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub template: Option<PathBuf>,
    /// Zero is never.
    pub start_timeout: Option<Duration>,
    /// An image that has Tenure's executable at `/tenure`. A Docker engine on another machine uses it too.
    pub init_image: Option<String>,
}

impl PodOptions {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A namespace becomes part of a URL's path, so it is checked wherever it comes from.
pub fn parse_namespace(text: &str) -> Result<String> {
    let is_allowed = |each: char| each.is_ascii_lowercase() || each.is_ascii_digit() || each == '-';
    if (1..=63).contains(&text.len()) && text.chars().all(is_allowed) {
        return Ok(text.to_owned());
    }
    Err(Error::usage(format!("'{}' is not a namespace: use up to 63 of a-z, 0-9 and -", printable(text))))
}

/// The numbers of a user and of a group. A pod's spec has no place for their names.
pub(crate) fn parse_user(text: &str) -> Result<(u32, Option<u32>)> {
    let not_numbers =
        |_| Error::usage(format!("--user '{}': a pod takes numbers only, as in 1000:1000", printable(text)));
    match text.split_once(':') {
        Some((user, group)) => Ok((user.parse().map_err(not_numbers)?, Some(group.parse().map_err(not_numbers)?))),
        None => Ok((text.parse().map_err(not_numbers)?, None)),
    }
}

/// Refuses what a pod can't do. It makes no call to a cluster.
pub(super) fn check(spec: &Spec, image: &Image) -> Result<()> {
    let refuse = |why: &str| Err(Error::usage(why));
    if !image.pod.is_chosen {
        if (PodOptions { init_image: None, ..*image.pod.clone() }).is_empty() {
            return Ok(());
        }
        return refuse(
            "--context, --namespace, --pod-template and --start-timeout are for a pod: add --backend kubernetes",
        );
    }
    if spec.command.is_empty() {
        return refuse("a pod needs a command, since a cluster does not tell an image's own: give one after --");
    }
    if !image.mounts.is_empty() {
        return refuse("a pod can't --mount this machine's files: add a volume with --pod-template, or use stdin");
    }
    match &image.network {
        None => {}
        Some(Network::None) if spec.best_effort => {}
        Some(_) => return refuse("a pod has the cluster's network: leave out --network, and use a NetworkPolicy"),
    }
    if spec.limits.pids.is_some() && !spec.best_effort {
        return refuse("a pod can't enforce --pids: pass --pids none, or --best-effort to go without");
    }
    if let Some(user) = &image.user {
        parse_user(user)?;
    }
    Ok(())
}
