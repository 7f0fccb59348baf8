//! One service of a Compose file, in a project of the session's own.
//!
//! Compose reads the file and makes the container, with its networks and volumes. From there on
//! it is a container like any other.

mod fit;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod keys;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, lock};

use self::keys::Neighbours;
use super::describe::{Additions, Overrides};
use super::engine::Engine;
use super::notes::Notes;
use super::removal::REMOVAL_TIMEOUT;
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::{Name, SessionName, stable_hash};
use crate::role;
use crate::stderr::say;
use crate::store::live::Published;

const PROJECT_LABEL: &str = "com.docker.compose.project";
const SERVICE_LABEL: &str = "com.docker.compose.service";
const ONE_OFF_LABEL: &str = "com.docker.compose.oneoff";

/// The hash keeps apart the same session name of two users, or in two folders.
pub(crate) fn project_name(home: &Path, session: &SessionName, folder: &Path) -> String {
    let parts = [home, Path::new(session.as_str()), folder];
    let hash =
        stable_hash(parts.iter().flat_map(|part| part.as_os_str().as_encoded_bytes().iter().copied().chain([0])));
    let readable = session.as_str().to_ascii_lowercase().replace(|each: char| !each.is_ascii_alphanumeric(), "-");
    format!("tenure-{readable:.24}-{:012x}", hash >> 16)
}

pub(crate) struct Project {
    name: String,
    engine: Engine,
    folder: PathBuf,
    program: &'static [&'static str],
}

/// One service of a project, as Tenure is to run it.
pub(crate) struct Service {
    project: Project,
    name: String,
    /// What Compose is given: this service alone, with Tenure's additions.
    model: Value,
    pub overrides: Overrides,
    /// What it is to publish, if it is in a private network.
    pub private_ports: Vec<Published>,
    pub post_start: Vec<Value>,
    pub pre_stop: Vec<Value>,
}

impl Project {
    pub fn open(name: &str, engine: &Engine, folder: &Path) -> Result<Self> {
        let works = |program: &[&str]| {
            let mut command = Command::new(program[0]);
            command.args(&program[1..]).args(["version", "--short"]).stdin(Stdio::null()).env_remove(role::VARIABLE);
            command.output().is_ok_and(|output| output.status.success() && !output.stdout.starts_with(b"1."))
        };
        let program = [&["docker", "compose"][..], &["docker-compose"]].into_iter().find(|program| works(program));
        let missing =
            || Error::system("neither `docker compose` nor `docker-compose` works here: install Compose 2 or later");
        let program = program.ok_or_else(missing)?;
        Ok(Self { name: name.into(), engine: engine.clone(), folder: folder.into(), program })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.program[0]);
        command
            .args(&self.program[1..])
            .args(["--ansi", "never", "--project-name", &self.name])
            .env_remove(role::VARIABLE)
            .current_dir(&self.folder);
        command.env("DOCKER_HOST", format!("unix://{}", self.engine.socket.display())).env_remove("DOCKER_CONTEXT");
        // The project's other containers are the session's other services.
        command.env("COMPOSE_IGNORE_ORPHANS", "true").env("COMPOSE_REMOVE_ORPHANS", "false");
        command
    }

    /// The file with its variables, includes and overrides resolved. Compose's complaints go to the log.
    fn model(&self, service: &str) -> Result<Value> {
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

    fn neighbours(&self) -> io::Result<Neighbours> {
        let mut neighbours = Neighbours::new();
        for container in self.engine.labelled(&format!("{PROJECT_LABEL}={}", self.name))? {
            // An image that Compose has built hands the other two labels on to any container.
            if container.label(ONE_OFF_LABEL) == Some("False")
                && let Some(service) = container.label(SERVICE_LABEL)
            {
                neighbours.insert(service.into(), container.id.clone());
            }
        }
        Ok(neighbours)
    }

    /// Reads a service from the file. It refuses a key that can't be honoured, and warns of those that are ignored.
    pub fn service(
        self,
        name: &str,
        additions: &Additions,
        limits: Limits,
        needs: &[Name],
        is_restarted: bool,
    ) -> Result<Service> {
        let mut model = self.model(name)?;
        let service = &mut model["services"][name];
        keys::check(name, service)?;
        let neighbours = self.neighbours().cannot("list the project's containers")?;
        keys::resolve_neighbours(name, service, &neighbours)?;
        for warning in keys::warnings(service, &neighbours, needs, is_restarted) {
            say(format_args!("in the Compose service {name}, {warning}"));
        }
        let (post_start, pre_stop) = (fit::hooks(&service["post_start"]), fit::hooks(&service["pre_stop"]));
        let private_ports = fit::private_ports(service, additions.offered);
        fit::cap(service, limits);
        let overrides = fit::fit(&mut model, name, additions);
        Ok(Service { project: self, name: name.into(), model, overrides, private_ports, post_start, pre_stop })
    }
}

impl Service {
    /// Makes the container without starting it, and leaves alone one that is already there.
    pub fn create(&self) -> io::Result<bool> {
        self.run_compose(&["up", "--no-start", "--no-deps", "--no-recreate"])
    }

    /// Compose copies in the secrets and configs that are not files only when it starts the container itself. That
    /// takes longer, so the engine is asked directly where there are none.
    pub fn start(&self, id: &str) -> io::Result<()> {
        if !keys::needs_compose_to_start(&self.model["services"][&self.name]) {
            return self.project.engine.start(id);
        }
        if self.run_compose(&["start"])? { Ok(()) } else { Err(io::Error::other("Compose has failed")) }
    }

    pub fn has_grace_period(&self) -> bool {
        !self.model["services"][&self.name]["stop_grace_period"].is_null()
    }

    /// The model holds the environment, so it goes through a pipe and never to a file.
    fn run_compose(&self, words: &[&str]) -> io::Result<bool> {
        let mut command = self.project.command();
        command.args(["--file", "-"]).args(words).arg(&self.name);
        let mut compose = command.stdin(Stdio::piped()).spawn()?;
        if let Some(mut input) = compose.stdin.take() {
            // If Compose stops reading, its status says why.
            input.write_all(self.model.to_string().as_bytes()).log_failure();
        }
        Ok(compose.wait()?.success())
    }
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

    #[test]
    fn sessions_with_like_names_get_projects_of_their_own() {
        let name = |session: &str| project_name(Path::new("/state"), &session.parse().unwrap(), Path::new("/app"));
        assert!(name("A_b").starts_with("tenure-a-b-"));
        assert_ne!(name("A_b"), name("a-b"));
    }
}
