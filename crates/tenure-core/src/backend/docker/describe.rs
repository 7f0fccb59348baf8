//! A container as the engine is asked for it, and what the engine says it made. No I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};

use crate::backend::enforcement;
use crate::model::caps::Limits;
use crate::model::container::{Image, Mount, Network, OWN_FOLDER};
use crate::model::time::MAX_DURATION;
use crate::store::live::Published;

const NOBODY: &str = "65534:65534";
const TMP_OPTIONS: &str = "rw,noexec,nosuid,nodev,size=64m,mode=1777";
/// The CPU cap is given as a quota, because the engine refuses a number of CPUs above the machine's.
const CPU_PERIOD: f64 = 100_000.0;

/// What Tenure adds to any container, so that its own program is the first process there.
pub(crate) struct Additions {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub entrypoint: Vec<String>,
    pub variable: (&'static str, String),
    pub mounts: Vec<Mount>,
    /// Init is copied to a volume, and talks to the relay through the container's input and output.
    pub is_remote: bool,
    /// The port of a service's lease.
    pub offered: Option<u16>,
    /// The engine is to pick every port on its host, because the relay listens on those that were asked for.
    pub engine_picks_ports: bool,
}

/// The container runs as the caller, so that files in a mount are the caller's. It never runs as the machine's root.
/// A rootless engine maps its user to 0, and every other number to a user who owns nothing.
pub(crate) fn default_user(user: u32, group: u32, is_rootless: bool) -> String {
    match user {
        _ if is_rootless => "0:0".into(),
        0 => NOBODY.into(),
        _ => format!("{user}:{group}"),
    }
}

pub(crate) fn container(image: &Image, additions: &Additions, network: &str, user: &str, limits: Limits) -> Value {
    let mounts = image.mounts.iter().chain(&additions.mounts).map(|mount| {
        json!({ "Type": "bind", "Source": mount.source.to_string_lossy(), "Target": mount.target, "ReadOnly": !mount.writable })
    });
    let volume = additions.is_remote.then(|| json!({ "Type": "volume", "Target": OWN_FOLDER }));
    let mut bindings = BTreeMap::<String, Vec<Value>>::new();
    // The relay itself carries the ports of a container on another machine.
    let ports = if additions.is_remote { &[] } else { &image.ports[..] };
    for port in ports {
        let [host, inside] = [port.host, port.inside].map(|port| port.or(additions.offered).unwrap_or(0));
        let binding = if additions.engine_picks_ports {
            json!({ "HostIp": "127.0.0.1", "HostPort": "" })
        } else {
            json!({ "HostIp": port.address, "HostPort": host.to_string() })
        };
        bindings.entry(format!("{inside}/tcp")).or_default().push(binding);
    }
    let mounts_tmp = image.mounts.iter().any(|mount| mount.target.trim_end_matches('/') == "/tmp");
    // Docker does this by itself. Under Podman a server without capabilities could not listen on port 80.
    let sysctls = match image.network() {
        Network::None | Network::Named(_) => json!({ "net.ipv4.ip_unprivileged_port_start": "0" }),
        Network::Host | Network::Container(_) | Network::Service(_) => json!({}),
    };
    let host = json!({
        "AutoRemove": true,
        "ReadonlyRootfs": true,
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "Init": false,
        "Tmpfs": if mounts_tmp { json!({}) } else { json!({ "/tmp": TMP_OPTIONS }) },
        "Mounts": mounts.chain(volume).collect::<Vec<_>>(),
        "NetworkMode": network,
        "Sysctls": sysctls,
        "PortBindings": bindings,
        "LogConfig": { "Type": "none" },
        "Memory": limits.memory_bytes,
        "MemorySwap": limits.memory_bytes,
        "PidsLimit": limits.pids,
        "CpuPeriod": limits.cpus.map(|_| CPU_PERIOD as u64),
        "CpuQuota": limits.cpus.map(|cpus| (cpus * CPU_PERIOD).round() as u64),
    });
    json!({
        "Image": image.reference,
        "Entrypoint": additions.entrypoint,
        "Env": [format!("{}={}", additions.variable.0, additions.variable.1)],
        "User": user,
        "WorkingDir": image.workdir,
        "Labels": additions.labels,
        "ExposedPorts": bindings.keys().map(|port| (port, json!({}))).collect::<BTreeMap<_, _>>(),
        "Healthcheck": { "Test": ["NONE"] },
        "AttachStdin": true,
        "OpenStdin": true,
        "StdinOnce": true,
        "HostConfig": host,
    })
}

/// A container that is never started. The engine reads files only from a container, and not from an image.
pub(crate) fn for_reading(reference: &str, additions: &Additions) -> Value {
    json!({
        "Image": reference,
        "Entrypoint": additions.entrypoint,
        "Labels": additions.labels,
        "HostConfig": { "NetworkMode": "none" },
    })
}

/// The caps that the engine kept. It drops one that the kernel lacks, with no more than a warning.
/// Where there is swap, a cap on memory alone does not count.
pub(crate) fn limits(inspected: &Value, has_swap: bool) -> Limits {
    let number = |name: &str| inspected["HostConfig"][name].as_u64().filter(|number| *number > 0);
    let by_quota =
        number("CpuQuota").map(|quota| quota as f64 / number("CpuPeriod").map_or(CPU_PERIOD, |it| it as f64));
    Limits {
        memory_bytes: number(if has_swap { "MemorySwap" } else { "Memory" }),
        pids: number("PidsLimit"),
        cpus: by_quota.or(number("NanoCpus").map(|billionths| billionths as f64 / 1e9)),
    }
}

/// The names of the caps that were asked for and are not in force.
pub(crate) fn dropped(asked: Limits, kept: Limits) -> Vec<String> {
    enforcement::names(asked.only(|cap| !kept.has(cap)))
}

pub(crate) fn published(inspected: &Value) -> Vec<Published> {
    let Some(ports) = inspected["NetworkSettings"]["Ports"].as_object() else { return Vec::new() };
    let read = |port: &str, binding: &Value| {
        // Podman writes "every address" as an empty one.
        let address = binding["HostIp"].as_str().filter(|address| !address.is_empty()).unwrap_or("0.0.0.0");
        let host = SocketAddr::new(address.parse().ok()?, binding["HostPort"].as_str()?.parse().ok()?);
        Some(Published { host, inside: port.strip_suffix("/tcp")?.parse().ok()? })
    };
    let mut published = Vec::new();
    for (port, bindings) in ports {
        if let Some(bindings) = bindings.as_array() {
            published.extend(bindings.iter().filter_map(|binding| read(port, binding)));
        }
    }
    published
}

/// The lowest TCP port that the container or its image declares.
pub(crate) fn first_exposed(inspected: &Value) -> Option<u16> {
    let ports = inspected["Config"]["ExposedPorts"].as_object()?;
    ports.keys().filter_map(|port| port.strip_suffix("/tcp")?.parse().ok()).min()
}

pub(crate) fn shares_network(inspected: &Value) -> bool {
    inspected["HostConfig"]["NetworkMode"].as_str().is_some_and(|mode| mode == "host" || mode.starts_with("container:"))
}

pub(crate) fn stop_signal(inspected: &Value) -> Option<&str> {
    inspected["Config"]["StopSignal"].as_str().filter(|name| !name.is_empty())
}

pub(crate) fn stop_timeout(inspected: &Value) -> Option<Duration> {
    Some(Duration::from_secs(inspected["Config"]["StopTimeout"].as_u64()?).min(MAX_DURATION))
}

/// A Compose service's `entrypoint` and `command`, where it has them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Overrides {
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
}

pub(super) fn words(list: &Value) -> Option<Vec<String>> {
    list.as_array()?.iter().map(|word| word.as_str().map(String::from)).collect()
}

/// What the engine would run: a new entry point also discards the image's command.
pub(crate) fn own_command(image: &Value, overrides: Overrides) -> Vec<String> {
    let of_image = |name: &str| words(&image["Config"][name]);
    let command = match overrides.command {
        None if overrides.entrypoint.is_none() => of_image("Cmd"),
        command => command,
    };
    let entrypoint = overrides.entrypoint.or_else(|| of_image("Entrypoint")).filter(|words| words != &[""]);
    [entrypoint.unwrap_or_default(), command.unwrap_or_default()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::container::DEFAULT_LIMITS;

    #[test]
    fn the_command_is_the_one_that_the_engine_would_run() {
        let image = json!({ "Config": { "Entrypoint": ["enter"], "Cmd": ["serve"] } });
        let word = |word: &str| Some(vec![word.to_owned()]);
        let with = |entrypoint, command| own_command(&image, Overrides { entrypoint, command }).join(" ");
        assert_eq!(with(None, None), "enter serve");
        assert_eq!(with(None, word("other")), "enter other");
        assert_eq!(with(word("sh"), None), "sh");
        assert_eq!(with(word(""), word("other")), "other");
    }

    #[test]
    fn a_cap_that_the_engine_dropped_is_not_claimed() {
        let kept = limits(&json!({ "HostConfig": { "Memory": 0, "PidsLimit": null, "CpuQuota": 50_000 } }), false);
        assert_eq!(kept.cpus, Some(0.5));
        assert_eq!(dropped(DEFAULT_LIMITS, kept), ["memory", "pids"]);
        let without_swap = json!({ "HostConfig": { "Memory": 9, "MemorySwap": -1 } });
        assert_eq!([false, true].map(|has_swap| limits(&without_swap, has_swap).memory_bytes), [Some(9), None]);
    }
}
