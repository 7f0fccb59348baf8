//! What becomes of each key that the Compose specification allows in a service. No I/O.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::error::{Error, Result};
use crate::model::names::Name;

/// The keys that Compose applies while it reads the file or makes the container, and that Tenure leaves to it.
const LEFT_TO_COMPOSE: &str = "annotations blkio_config build cap_add cap_drop cgroup cgroup_parent cpu_count cpu_percent \
    cpu_period cpu_quota cpu_rt_period cpu_rt_runtime cpu_shares cpus cpuset credential_spec device_cgroup_rules devices \
    dns dns_opt dns_search domainname env_file environment expose extends external_links extra_hosts gpus group_add \
    healthcheck hostname image isolation label_file labels logging mac_address mem_limit mem_reservation mem_swappiness \
    memswap_limit models networks oom_kill_disable oom_score_adj pids_limit platform privileged pull_policy \
    pull_refresh_after read_only runtime security_opt shm_size storage_opt sysctls tmpfs ulimits user userns_mode uts \
    use_api_socket volumes working_dir";
/// The keys that Tenure carries out or replaces itself. `docs/reference/docker.md` says how.
const TAKEN_OVER: &str = "attach command container_name depends_on deploy develop entrypoint init ipc links network_mode \
    ports post_start pre_stop profiles restart scale stdin_open stop_grace_period stop_signal tty volumes_from";
/// The keys that Compose applies only if it is the one that starts the container.
const APPLIED_AT_START: &str = "configs secrets";
/// The keys that can't be honoured, each with the reason and the fix.
const REFUSED: [(&str, &str); 3] = [
    ("pid", "Tenure ends a container through a PID namespace of the container's own: remove the key"),
    ("pre_start", "it runs containers that no workload owns: make each a `oneshot` step, and name that in `needs`"),
    ("provider", "such a service has no container: give it a `command` in tenure.toml"),
];

/// The full ID of each container that the project has, by the name of its service.
pub(crate) type Neighbours = BTreeMap<String, String>;

fn is_among(keys: &str, key: &str) -> bool {
    keys.split_whitespace().any(|listed| listed == key)
}

/// Whether the key asks for anything. An override file can leave one empty.
fn is_set(value: &Value) -> bool {
    !(value.is_null() || value == false || value == "" || value.as_array().is_some_and(Vec::is_empty))
}

fn keys_of(service: &Value) -> impl Iterator<Item = &str> {
    let entries = service.as_object().into_iter().flatten();
    entries.filter(|(key, value)| is_set(value) && !key.starts_with("x-")).map(|(key, _)| key.as_str())
}

/// Whether a Compose that is newer than these lists has added the key.
fn is_unknown(key: &str) -> bool {
    let is_listed = [LEFT_TO_COMPOSE, TAKEN_OVER, APPLIED_AT_START].iter().any(|keys| is_among(keys, key));
    !is_listed && REFUSED.iter().all(|(refused, _)| *refused != key)
}

fn refusal(name: &str, key: &str, why: &str) -> Error {
    Error::usage(format!("the Compose service {name} has `{key}`, which Tenure can't honour: {why}"))
}

pub(super) fn check(name: &str, service: &Value) -> Result<()> {
    for (key, why) in REFUSED {
        if is_set(&service[key]) {
            return Err(refusal(name, key, why));
        }
    }
    let mut contexts = service["build"]["additional_contexts"].as_object().into_iter().flatten();
    if contexts.any(|(_, context)| context.as_str().is_some_and(|context| context.starts_with("service:"))) {
        let why = "each service is built alone: build the other first, and name it as docker-image://IMAGE";
        return Err(refusal(name, "build.additional_contexts", why));
    }
    Ok(())
}

/// An unknown key may be one that Compose applies at the start.
pub(super) fn needs_compose_to_start(service: &Value) -> bool {
    keys_of(service).any(|key| is_among(APPLIED_AT_START, key) || is_unknown(key))
}

/// One line for each key that is ignored, where the service would behave otherwise under Compose.
/// `needs` has the names that its entry in `tenure.toml` waits for.
pub(super) fn warnings(service: &Value, neighbours: &Neighbours, needs: &[Name], is_restarted: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (other, terms) in service["depends_on"].as_object().into_iter().flatten() {
        if terms["required"] == false {
            continue;
        }
        if terms["condition"] == "service_completed_successfully" {
            // A step that has completed leaves no container to find.
            if needs.iter().all(|need| need.as_str() != other) {
                lines.push(format!("`depends_on` is ignored, so {other} may not have run: name it in `needs`"));
            }
        } else if !neighbours.contains_key(other) {
            lines.push(format!("`depends_on` is ignored, and {other} has no container: name it in `needs`"));
        } else if terms["condition"] == "service_healthy" {
            lines.push(format!("`service_healthy` is ignored: {other} is waited for by its `ready` in tenure.toml"));
        }
    }
    for link in service["links"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if let Some((other, alias)) = link.split_once(':')
            && other != alias
        {
            lines.push(format!("`links` is ignored: to reach {other} as {alias}, add that to its network's `aliases`"));
        }
    }
    for (key, count) in [("scale", &service["scale"]), ("deploy.replicas", &service["deploy"]["replicas"])] {
        if !count.is_null() && count != 1 {
            lines.push(format!("`{key}` is ignored: there is one container"));
        }
    }
    let policy = &service["deploy"]["restart_policy"];
    let policies = [
        ("restart", is_set(&service["restart"]) && service["restart"] != "no"),
        ("deploy.restart_policy", policy.is_object() && policy["condition"] != "none"),
    ];
    for (key, asks_for_restarts) in policies {
        if asks_for_restarts && !is_restarted {
            lines.push(format!("`{key}` is ignored: set `restart` in tenure.toml"));
        }
    }
    for key in keys_of(service) {
        if key == "tty" || key == "stdin_open" {
            lines.push(format!("`{key}` is ignored: the container has no terminal and no input"));
        } else if key == "use_api_socket" {
            lines.push(format!("`{key}` gives the socket, but no credentials: mount those under `volumes`"));
        } else if is_unknown(key) {
            lines.push(format!("`{key}` is new to Tenure: Compose applies it at the start, but not at the stop"));
        }
    }
    lines
}

/// Puts the ID of its container wherever the service names another to share something with. Compose is shown only
/// one service, so it could not look the other up.
pub(super) fn resolve_neighbours(name: &str, service: &mut Value, neighbours: &Neighbours) -> Result<()> {
    let container_of = |key: &str, other: &str| match neighbours.get(other) {
        Some(id) => Ok(format!("container:{id}")),
        None => Err(Error::usage(format!(
            "`{key}` of the Compose service {name} names {other}, which has no container in this session: \
             make it a `compose` service in tenure.toml, and name it in `needs`"
        ))),
    };
    for key in ["network_mode", "ipc"] {
        if let Some(other) = service[key].as_str().and_then(|mode| mode.strip_prefix("service:")) {
            service[key] = container_of(key, other)?.into();
        }
    }
    for source in service.get_mut("volumes_from").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(text) = source.as_str().filter(|text| !text.starts_with("container:")) {
            let (other, access) = text.split_at(text.find(':').unwrap_or(text.len()));
            *source = (container_of("volumes_from", other)? + access).into();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn neighbours() -> Neighbours {
        [("db".into(), "1d".into())].into()
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (key, service) in [
            ("`pid`", json!({ "pid": "host" })),
            ("`pre_start`", json!({ "pre_start": [{ "command": ["true"] }] })),
            ("`provider`", json!({ "provider": { "type": "cloud" } })),
            ("additional_contexts", json!({ "build": { "additional_contexts": { "base": "service:base" } } })),
        ] {
            assert!(check("web", &service).unwrap_err().to_string().contains(key), "{key}");
        }
        check("web", &json!({ "pid": "", "pre_start": [], "use_api_socket": true })).unwrap();
    }

    #[test]
    fn an_ignored_key_is_named_only_where_it_matters() {
        let named = |service: Value, is_restarted| -> Vec<String> {
            let lines = warnings(&service, &neighbours(), &["migrate".parse().unwrap()], is_restarted);
            lines.iter().map(|line| line.split('`').nth(1).unwrap().to_owned()).collect()
        };
        let done = json!({ "condition": "service_completed_successfully" });
        let harmless = json!({
            "depends_on": { "db": {}, "migrate": done, "optional": { "required": false } }, "links": ["db"], "scale": 1,
            "restart": "always", "init": true, "tty": false, "command": null, "image": "box", "x-own": 1,
        });
        assert_eq!(named(harmless, true), [""; 0]);
        let lost = json!({
            "depends_on": { "cache": {} }, "links": ["db:store"], "deploy": { "replicas": 2 }, "restart": "always",
            "novel": 1, "tty": true,
        });
        assert_eq!(named(lost, false), ["depends_on", "links", "deploy.replicas", "restart", "novel", "tty"]);
        let conditions = json!({ "depends_on": { "db": { "condition": "service_healthy" }, "seed": done } });
        assert_eq!(named(conditions, true), ["service_healthy", "depends_on"]);
    }

    #[test]
    fn compose_starts_what_it_may_have_to_fill() {
        let services = [json!({ "secrets": [{}] }), json!({ "novel": 1 }), json!({ "image": "box", "configs": [] })];
        assert_eq!(services.each_ref().map(needs_compose_to_start), [true, true, false]);
    }

    #[test]
    fn a_neighbour_is_named_by_its_container() {
        let mut service =
            json!({ "network_mode": "service:db", "ipc": "host", "volumes_from": ["db:ro", "container:x"] });
        resolve_neighbours("web", &mut service, &neighbours()).unwrap();
        let volumes_from = ["container:1d:ro", "container:x"];
        assert_eq!(service, json!({ "network_mode": "container:1d", "ipc": "host", "volumes_from": volumes_from }));
        let missing = resolve_neighbours("web", &mut json!({ "ipc": "service:cache" }), &neighbours());
        assert!(missing.unwrap_err().to_string().contains("`ipc` of the Compose service web names cache"));
    }
}
