//! One service of a Compose file, in a project of the session's own.
//!
//! Compose reads the file and makes the container, with its networks and volumes. From there on
//! it is a container like any other.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, lock};

use super::describe::{Additions, Overrides, words};
use super::engine::Engine;
use super::notes::Notes;
use super::removal::REMOVAL_TIMEOUT;
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::{SessionName, stable_hash};
use crate::role;

const PROJECT_LABEL: &str = "com.docker.compose.project";
/// These keys are dropped, because they would start other containers, or this one again, without the keeper knowing.
const DROPPED: [&str; 6] = ["depends_on", "links", "profiles", "scale", "command", "develop"];

/// The hash keeps apart the same session name of two users, or in two folders.
pub(crate) fn project_name(home: &Path, session: &SessionName, folder: &Path) -> String {
    let parts = [home, Path::new(session.as_str()), folder];
    let hash =
        stable_hash(parts.iter().flat_map(|part| part.as_os_str().as_encoded_bytes().iter().copied().chain([0])));
    let readable = session.as_str().to_ascii_lowercase().replace(|each: char| !each.is_ascii_alphanumeric(), "-");
    format!("tenure-{readable:.24}-{:012x}", hash >> 16)
}

pub(crate) struct Project<'a> {
    name: &'a str,
    engine: &'a Engine,
    folder: &'a Path,
    program: &'static [&'static str],
}

impl<'a> Project<'a> {
    pub fn open(name: &'a str, engine: &'a Engine, folder: &'a Path) -> Result<Self> {
        let works = |program: &[&str]| {
            let mut command = Command::new(program[0]);
            command.args(&program[1..]).args(["version", "--short"]).stdin(Stdio::null()).env_remove(role::VARIABLE);
            command.output().is_ok_and(|output| output.status.success() && !output.stdout.starts_with(b"1."))
        };
        let program = [&["docker", "compose"][..], &["docker-compose"]].into_iter().find(|program| works(program));
        let missing =
            || Error::system("neither `docker compose` nor `docker-compose` works here: install Compose 2 or later");
        Ok(Self { name, engine, folder, program: program.ok_or_else(missing)? })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.program[0]);
        command
            .args(&self.program[1..])
            .args(["--ansi", "never", "--project-name", self.name])
            .env_remove(role::VARIABLE)
            .current_dir(self.folder);
        command.env("DOCKER_HOST", format!("unix://{}", self.engine.socket.display())).env_remove("DOCKER_CONTEXT");
        // The project's other containers are the session's other services.
        command.env("COMPOSE_IGNORE_ORPHANS", "true").env("COMPOSE_REMOVE_ORPHANS", "false");
        command
    }

    /// The file with its variables, includes and overrides resolved. Compose's complaints go to the log.
    pub fn model(&self, service: &str) -> Result<Value> {
        let mut command = self.command();
        command.args(["config", "--format", "json", service]).stdin(Stdio::null()).stderr(Stdio::inherit());
        let output = command.output().cannot("run Compose")?;
        if output.status.success()
            && let Ok(model) = serde_json::from_slice::<Value>(&output.stdout)
            && model["services"][service].is_object()
        {
            return Ok(model);
        }
        Err(Error::usage(format!("Compose cannot read a service '{service}' from {}", self.folder.display())))
    }

    /// Makes the container without starting it, and leaves alone one that is already there. The
    /// model holds the environment, so it goes through a pipe and never to a file.
    pub fn create(&self, model: &Value, service: &str) -> io::Result<bool> {
        let mut command = self.command();
        command.args(["--file", "-", "up", "--no-start", "--no-deps", "--no-recreate", service]);
        let mut compose = command.stdin(Stdio::piped()).spawn()?;
        if let Some(mut input) = compose.stdin.take() {
            // If Compose stops reading, its status says why.
            input.write_all(model.to_string().as_bytes()).log_failure();
        }
        Ok(compose.wait()?.success())
    }
}

/// Cuts `model` down to one service, and gives that Tenure's additions. Returns what the service was to run.
pub(crate) fn fit(model: &mut Value, name: &str, additions: &Additions) -> Overrides {
    // Compose writes a dollar doubled, and reads it so.
    let escape = |text: &str| text.replace('$', "$$");
    let unescaped = |list: &Value| Some(words(list)?.iter().map(|word| word.replace("$$", "$")).collect());
    let mut service = model["services"][name].take();
    let overrides =
        Overrides { entrypoint: unescaped(&service["entrypoint"]), command: unescaped(&service["command"]) };

    let mut volumes = service["volumes"].as_array().cloned().unwrap_or_default();
    volumes.extend(additions.mounts.iter().map(|mount| {
        json!({ "type": "bind", "source": escape(&mount.source.to_string_lossy()), "target": mount.target, "read_only": true })
    }));
    let ports = ports(&service, additions.offered);
    let settings = [
        ("container_name", json!(additions.name)),
        ("entrypoint", json!(additions.entrypoint)),
        ("volumes", json!(volumes)),
        ("ports", json!(ports)),
        ("restart", json!("no")),
        ("init", json!(false)),
        ("tty", json!(false)),
        ("stdin_open", json!(false)),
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

/// Puts these caps in place of the file's, which it may have under either of two names.
pub(crate) fn cap(service: &mut Value, limits: Limits) {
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

/// The file's host ports would collide between sessions. The first TCP port gets the lease's, and
/// the engine picks the rest, all on loopback.
fn ports(service: &Value, mut offered: Option<u16>) -> Vec<Value> {
    let exposed = || {
        let first = service["expose"].get(0)?.as_str()?;
        Some(vec![json!({ "target": first.trim_end_matches("/tcp").parse::<u16>().ok()? })])
    };
    let listed = service["ports"].as_array().filter(|ports| !ports.is_empty()).cloned().or_else(exposed);
    let mut published = Vec::new();
    for port in listed.unwrap_or_default() {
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

fn byte_of(project: &str) -> u32 {
    (stable_hash(project.bytes()) >> 34) as u32
}

/// This lock is held while a container is made. Otherwise two services that start together would each make the
/// network, and one that ends would remove it.
pub(crate) fn lock_project(notes: &Notes, project: &str) -> io::Result<File> {
    let locks = notes.project_locks()?;
    lock::take(&locks, byte_of(project)).map(|()| locks)
}

/// Removes the project's networks once it has no container. Its volumes hold data, and stay.
pub(super) fn remove_if_unused(notes: &Notes, engine: &Engine, project: &str) -> io::Result<()> {
    let (engine, label) = (engine.with_timeout(REMOVAL_TIMEOUT), format!("{PROJECT_LABEL}={project}"));
    let (locks, deadline) = (notes.project_locks()?, clock::awake() + REMOVAL_TIMEOUT / 4);
    while !lock::try_take(&locks, byte_of(project))? {
        if clock::awake() >= deadline {
            // Only a starting service holds the lock this long, and it will do this cleanup when it ends.
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    if engine.labelled(&label)?.is_empty() {
        // The engine refuses if somebody else's container has joined one, and then it is theirs to keep.
        for network in engine.networks(&label)? {
            engine.remove_network(&network.id).log_failure();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::container::Mount;

    #[test]
    fn a_service_is_cut_loose_from_fixed_names_ports_and_neighbours() {
        let ports =
            json!([{ "target": 53, "protocol": "udp" }, { "target": 5432, "published": "5432" }, { "target": 1 }]);
        let db = json!({ "command": ["echo", "$$HOME"], "container_name": "db", "depends_on": {}, "ports": ports });
        let mut model = json!({ "services": { "db": db, "other": {} } });
        let additions = Additions {
            name: "ours".into(),
            labels: [("key".into(), "$value".into())].into(),
            entrypoint: vec!["/init".into()],
            variable: ("ROLE", "init".into()),
            mounts: vec![Mount { source: "/a$b".into(), target: "/init".into(), writable: false }],
            offered: Some(3000),
        };
        assert_eq!(fit(&mut model, "db", &additions).command.unwrap(), ["echo", "$HOME"]);
        let db = &model["services"]["db"];
        assert!(model["services"]["other"].is_null() && db["depends_on"].is_null() && db["command"].is_null());
        assert_eq!([0, 1, 2].map(|index| &db["ports"][index]["published"]), ["", "3000", ""]);
        assert_eq!(
            [&db["container_name"], &db["labels"]["key"], &db["volumes"][0]["source"]],
            ["ours", "$$value", "/a$$b"]
        );
    }

    #[test]
    fn sessions_with_like_names_get_projects_of_their_own() {
        let name = |session: &str| project_name(Path::new("/state"), &session.parse().unwrap(), Path::new("/app"));
        assert!(name("A_b").starts_with("tenure-a-b-"));
        assert_ne!(name("A_b"), name("a-b"));
    }
}
