//! Rewrites a service of Compose's model, so that its container is a workload's. No I/O.

use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};

use crate::backend::docker::describe::{Additions, Overrides, words};
use crate::model::caps::Limits;
use crate::model::container::OWN_FOLDER;
use crate::store::live::Published;

/// These keys are dropped, because Tenure carries them out, or because they would start other containers without the
/// keeper knowing.
const DROPPED: [&str; 8] = ["depends_on", "links", "profiles", "scale", "command", "develop", "post_start", "pre_stop"];

/// Compose writes a dollar doubled, and reads it so.
fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

fn unescape(text: &str) -> String {
    text.replace("$$", "$")
}

fn unescaped(list: &Value) -> Option<Vec<String>> {
    Some(words(list)?.iter().map(|word| unescape(word)).collect())
}

/// The commands of `post_start` or `pre_stop`, as the engine is asked for them.
pub(super) fn hooks(list: &Value) -> Vec<Value> {
    let mut commands = Vec::new();
    for hook in list.as_array().into_iter().flatten() {
        let mut variables = Vec::new();
        for (name, value) in hook["environment"].as_object().into_iter().flatten() {
            if let Some(value) = value.as_str() {
                variables.push(unescape(&format!("{name}={value}")));
            }
        }
        commands.push(json!({
            "Cmd": unescaped(&hook["command"]),
            "User": hook["user"].as_str().map(unescape),
            "Privileged": hook["privileged"] == true,
            "WorkingDir": hook["working_dir"].as_str().map(unescape),
            "Env": variables,
            "AttachStdout": true,
            "AttachStderr": true,
        }));
    }
    commands
}

/// Cuts `model` down to one service, and gives that Tenure's additions. Returns what the service was to run.
pub(super) fn fit(model: &mut Value, name: &str, additions: &Additions) -> Overrides {
    let mut service = model["services"][name].take();
    let overrides =
        Overrides { entrypoint: unescaped(&service["entrypoint"]), command: unescaped(&service["command"]) };

    keep_name_as_alias(&mut service, model);
    let mut volumes = service["volumes"].as_array().cloned().unwrap_or_default();
    volumes.extend(additions.mounts.iter().map(|mount| {
        json!({ "type": "bind", "source": escape(&mount.source.to_string_lossy()), "target": mount.target, "read_only": true })
    }));
    if additions.is_remote {
        volumes.push(json!({ "type": "volume", "target": OWN_FOLDER }));
        // The container's output is the connection to the relay, with every byte that passes through a port.
        service["logging"] = json!({ "driver": "none" });
    }
    let ports = ports(&service, if additions.engine_picks_ports { None } else { additions.offered });
    let settings = [
        ("container_name", json!(additions.name)),
        ("entrypoint", json!(additions.entrypoint)),
        ("volumes", json!(volumes)),
        ("ports", json!(ports)),
        ("restart", json!("no")),
        ("init", json!(false)),
        ("tty", json!(false)),
        ("stdin_open", json!(additions.is_remote)),
    ];
    if let Some(service) = service.as_object_mut() {
        service.retain(|key, _| !DROPPED.contains(&key.as_str()));
        service.extend(settings.map(|(key, value)| (key.to_owned(), value)));
        if let Some(deploy) = service.get_mut("deploy").and_then(Value::as_object_mut) {
            deploy.retain(|key, _| !["replicas", "restart_policy"].contains(&key.as_str()));
        }
    }
    let mut add = |map: &str, key: &str, value: &str| {
        let mut entries = service[map].as_object().cloned().unwrap_or_default();
        entries.insert(key.into(), escape(value).into());
        service[map] = entries.into();
    };
    add("environment", additions.variable.0, &additions.variable.1);
    for (key, value) in &additions.labels {
        add("labels", key, value);
    }
    model["services"] = json!({ name: service });
    overrides
}

/// The container gets another name, but the other services may know it by the one in the file. On a network that is not
/// this project's alone, that name may belong to somebody else's container.
fn keep_name_as_alias(service: &mut Value, model: &Value) {
    let Some(name) = service["container_name"].as_str().map(String::from) else { return };
    let Some(networks) = service.get_mut("networks").and_then(Value::as_object_mut) else { return };
    let project = model["name"].as_str().unwrap_or_default();
    for (key, network) in networks {
        let is_own = model["networks"][key]["name"] == format!("{project}_{key}");
        if !is_own || !(network.is_null() || network.is_object()) {
            continue;
        }
        let mut aliases = words(&network["aliases"]).unwrap_or_default();
        if !aliases.contains(&name) {
            aliases.push(name.clone());
        }
        network["aliases"] = aliases.into();
    }
}

/// Puts these caps in place of the file's, which it may have under either of two names.
pub(super) fn cap(service: &mut Value, limits: Limits) {
    let memory = limits.memory_bytes.map(|bytes| json!(bytes.to_string()));
    let caps = [
        ("mem_limit", "memory", memory.clone()),
        ("memswap_limit", "memory", memory),
        ("pids_limit", "pids", limits.pids.map(Value::from)),
        ("cpus", "cpus", limits.cpus.map(Value::from)),
    ];
    for (key, other_name, value) in caps {
        let Some(value) = value else { continue };
        service[key] = value;
        if let Some(others) = service.pointer_mut("/deploy/resources/limits").and_then(Value::as_object_mut) {
            others.remove(other_name);
        }
    }
}

/// The service's `ports`, or else the first of its `expose`.
fn listed_ports(service: &Value) -> Vec<Value> {
    let exposed = || {
        let first = service["expose"].get(0)?.as_str()?;
        Some(vec![json!({ "target": first.trim_end_matches("/tcp").parse::<u16>().ok()? })])
    };
    service["ports"].as_array().filter(|ports| !ports.is_empty()).cloned().or_else(exposed).unwrap_or_default()
}

/// In a private network the file's own numbers collide with nobody's, so they are kept beside the lease's.
pub(super) fn private_ports(service: &Value, offered: Option<u16>) -> Vec<Published> {
    let at = |number: u16, inside| Published { host: SocketAddr::from((Ipv4Addr::LOCALHOST, number)), inside };
    let (mut wanted, mut first) = (Vec::new(), None);
    for port in listed_ports(service).iter().filter(|port| port["protocol"].as_str().is_none_or(|it| it == "tcp")) {
        let Some(inside) = port["target"].as_u64().and_then(|number| u16::try_from(number).ok()) else { continue };
        first.get_or_insert(inside);
        if let Some(number @ 1..) = port["published"].as_str().and_then(|text| text.parse::<u16>().ok())
            && !wanted.contains(&at(number, inside))
        {
            wanted.push(at(number, inside));
        }
    }
    if let Some((number, inside)) = offered.zip(first)
        && wanted.iter().all(|port| port.host.port() != number)
    {
        wanted.insert(0, at(number, inside));
    }
    wanted
}

/// The file's host ports would collide between sessions. The first TCP port gets the lease's, and
/// the engine picks the rest, all on loopback.
fn ports(service: &Value, mut offered: Option<u16>) -> Vec<Value> {
    let mut published = Vec::new();
    for port in listed_ports(service) {
        let protocol = port["protocol"].as_str().unwrap_or("tcp");
        let mut host = String::new();
        if protocol == "tcp"
            && let Some(offered) = offered.take()
        {
            host = offered.to_string();
        }
        published
            .push(json!({ "target": port["target"], "protocol": protocol, "host_ip": "127.0.0.1", "published": host }));
    }
    published
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::container::Mount;

    #[test]
    fn a_service_is_cut_loose_from_fixed_names_ports_and_neighbours() {
        let ports =
            json!([{ "target": 53, "protocol": "udp" }, { "target": 5432, "published": "5432" }, { "target": 1 }]);
        let db = json!({
            "command": ["echo", "$$HOME"], "container_name": "fixed", "depends_on": {}, "ports": ports,
            "networks": { "default": null, "shared": null },
        });
        let networks = json!({ "default": { "name": "own_default" }, "shared": { "name": "shared" } });
        let mut model = json!({ "name": "own", "networks": networks, "services": { "db": db, "other": {} } });
        let additions = Additions {
            name: "ours".into(),
            labels: [("key".into(), "$value".into())].into(),
            entrypoint: vec!["/init".into()],
            variable: ("ROLE", "init".into()),
            mounts: vec![Mount { source: "/a$b".into(), target: "/init".into(), writable: false }],
            offered: Some(3000),
            is_remote: false,
            engine_picks_ports: false,
        };
        for (offered, expected) in [(3000, vec![(3000, 5432), (5432, 5432)]), (5432, vec![(5432, 5432)])] {
            let private = private_ports(&model["services"]["db"], Some(offered));
            assert_eq!(Vec::from_iter(private.iter().map(|port| (port.host.port(), port.inside))), expected);
        }
        assert_eq!(fit(&mut model, "db", &additions).command.unwrap(), ["echo", "$HOME"]);
        let db = &model["services"]["db"];
        assert!(model["services"]["other"].is_null() && db["depends_on"].is_null() && db["command"].is_null());
        assert_eq!(db["networks"], json!({ "default": { "aliases": ["fixed"] }, "shared": null }));
        assert_eq!([0, 1, 2].map(|index| &db["ports"][index]["published"]), ["", "3000", ""]);
        assert_eq!(
            [&db["container_name"], &db["labels"]["key"], &db["volumes"][0]["source"]],
            ["ours", "$$value", "/a$$b"]
        );
    }

    #[test]
    fn a_hook_gets_its_words_as_they_were_meant() {
        let hook = json!({ "command": ["echo", "$$A"], "user": "root", "environment": { "A": "$$1", "UNSET": null } });
        let [command] = &hooks(&json!([hook]))[..] else { panic!("not one command") };
        assert_eq!([&command["Cmd"], &command["Env"]], [&json!(["echo", "$A"]), &json!(["A=$1"])]);
        assert_eq!([&command["User"], &command["Privileged"]], [&json!("root"), &json!(false)]);
    }
}
