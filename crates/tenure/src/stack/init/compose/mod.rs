//! The services of a Compose file, as entries of a `tenure.toml`. Compose itself reads the file when they start.

mod service;

use std::path::Path;

use tenure_core::api::config::detect::{Entry, Kind, Outline, Runs};
use tenure_core::model::error::Result;
use tenure_core::model::text::{base_name, clip};

use self::service::{Dependency, Service, check_order};
use super::yaml::{self, Node, Value, error_at};

/// In the order in which Compose looks for them.
pub(super) const FILE_NAMES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
pub(super) const OVERRIDE_NAMES: [&str; 4] =
    ["compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"];
const MAX_SERVICES: usize = 1024;

/// Images that speak no HTTP, with their URL and the variable that usually holds it.
const DATABASES: [(&[&str], &str, &str); 4] = [
    (&["postgres", "postgis", "pgvector", "timescaledb"], "postgresql://127.0.0.1:{port}", "DATABASE_URL"),
    (&["mysql", "mariadb"], "mysql://127.0.0.1:{port}", "DATABASE_URL"),
    (&["mongo"], "mongodb://127.0.0.1:{port}", "MONGODB_URI"),
    (&["redis", "valkey"], "redis://127.0.0.1:{port}", "REDIS_URL"),
];

#[derive(Default)]
pub(super) struct Compose {
    services: Vec<Service>,
    has_includes: bool,
}

impl Compose {
    /// Adds a file. A service that an earlier file has is extended, as by an override file.
    pub fn read(&mut self, path: &Path, text: &str) -> Result<()> {
        let root = yaml::parse(path, text)?;
        expect_map(path, &root, "the file")?;
        self.has_includes |= root.get("include").is_some();
        let Some(services) = root.get("services") else {
            let is_known = |key: &str| {
                key.starts_with("x-") || ["version", "name", "include", "volumes", "networks"].contains(&key)
            };
            return match root.entries().iter().find(|(key, _)| !key.text().is_some_and(is_known)) {
                Some((key, _)) => Err(error_at(path, key.line, "there is no `services:` at the top level")),
                None => Ok(()),
            };
        };
        expect_map(path, services, "`services`")?;
        if let Some((key, _)) = services.entries().get(MAX_SERVICES) {
            return Err(error_at(path, key.line, format_args!("there are more than {MAX_SERVICES} services")));
        }
        for (key, table) in services.entries() {
            let name = service_name(path, key)?;
            expect_map(path, table, "a service")?;
            if let Some(earlier) = self.services.iter_mut().find(|service| service.name == name) {
                earlier.read(table);
            } else {
                let mut service = Service::new(name, path, key.line);
                service.read(table);
                self.services.push(service);
            }
        }
        Ok(())
    }

    /// Puts the containers before the outline's own entries, which then need them.
    pub fn add_to(&self, outline: &mut Outline) -> Result<()> {
        let starts_compose = |entry: &Entry| match &entry.runs {
            Runs::Command(line) => line.contains("docker compose") || line.contains("docker-compose"),
            Runs::Compose(_) => false,
        };
        if let Some(entry) = outline.entries.iter().find(|entry| starts_compose(entry)) {
            outline.notes.push(format!("The Compose file is left out, since {} runs Compose.", entry.name));
            return Ok(());
        }
        if self.has_includes {
            outline.notes.push("The services that the Compose file has through `include` are left out.".into());
        }
        let (own, mut taken) = (outline.entries.len(), Vec::new());
        for service in &self.services {
            if let Some(why) = why_left_out(service, &outline.entries[..own]) {
                let name = clip(&service.name, 80);
                outline.notes.push(format!("The Compose service {name} is left out, since {why}."));
                continue;
            }
            let entry = self.entry(service, outline);
            taken.push((service, entry.name.clone()));
            outline.entries.push(entry);
            outline.check_count()?;
        }
        check_order(&taken.iter().map(|(service, _)| *service).collect::<Vec<_>>())?;
        let (commands, containers) = outline.entries.split_at_mut(own);
        for (entry, (service, _)) in containers.iter_mut().zip(&taken) {
            let needed = taken.iter().filter(|(other, _)| service.needs(other));
            entry.needs = needed.map(|(_, name)| name.clone()).collect();
        }
        // An entry that already needs another one waits for the containers through that.
        for entry in commands.iter_mut().filter(|entry| entry.needs.is_empty()) {
            entry.needs = taken.iter().map(|(_, name)| name.clone()).collect();
        }
        outline.entries.rotate_left(own);
        Ok(())
    }

    fn entry(&self, service: &Service, outline: &Outline) -> Entry {
        let mut dependencies = self.services.iter().flat_map(|other| &other.depends_on);
        let image = base_name(&service.image).split([':', '@']).next().unwrap_or_default();
        let database = DATABASES.iter().find(|(images, ..)| images.contains(&image));
        let kind = if dependencies.any(|Dependency { name, must_end }| *must_end && *name == service.name) {
            Kind::Step
        } else if service.has_tcp_port {
            Kind::Server
        } else {
            Kind::Worker
        };
        let mut entry = Entry::new(outline.free_name(&service.name), Runs::Compose(service.name.clone()), kind);
        if kind == Kind::Server {
            let name = &entry.name;
            let advice = match database {
                Some((_, url, variable)) => {
                    entry.url = Some(url);
                    format!("Make {variable} from {{{name}.port}}, in an [env] table.")
                }
                None => format!("Give {{{name}.port}} to what calls it."),
            };
            entry.comments.push(format!("Its port is not the Compose file's. {advice}"));
        }
        entry
    }
}

fn service_name<'a>(path: &Path, key: &'a Node) -> Result<&'a str> {
    let name = key.text().unwrap_or_default();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed) {
        return Ok(name);
    }
    let fix = "use letters, digits, '.', '_' and '-', and start with a letter or a digit";
    Err(error_at(path, key.line, format_args!("'{}' is not a service's name: {fix}", clip(name, 80))))
}

/// Why the service gets no entry, if so. `commands` are the entries that the project's other files have given.
fn why_left_out(service: &Service, commands: &[Entry]) -> Option<&'static str> {
    if service.has_profile {
        Some("it has a profile")
    } else if commands.iter().any(|entry| entry.name.as_str() == service.name) {
        Some("a command above has its name")
    } else if service.is_built && !commands.is_empty() {
        Some("it is built from this project, which the commands above run")
    } else {
        None
    }
}

fn expect_map(path: &Path, node: &Node, what: &str) -> Result<()> {
    match node.value {
        Value::Map(_) | Value::Empty => Ok(()),
        Value::Text(_) | Value::List(_) => {
            Err(error_at(path, node.line, format_args!("{what} should hold `KEY: VALUE` lines")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "
x-base: &base
  ports: ['5432:5432']
services:
  db: {<<: *base, image: 'docker.io/library/postgres:16'}
  seed: {image: tool, depends_on: [db]}
  mail:
    image: mailpit
    depends_on: {seed: {condition: service_completed_successfully}, app: {}}
    ports: ['53:53/udp']
  app: {build: .}
  debug: {image: tool, profiles: [debug]}
";

    fn outline(own: &[&str], files: &[&str]) -> Result<Outline> {
        let (mut outline, mut compose) = (Outline::default(), Compose::default());
        for line in own {
            outline.entries.push(Entry::new(outline.free_name("web"), Runs::Command((*line).into()), Kind::Server));
        }
        for text in files {
            compose.read(Path::new("f"), text)?;
        }
        compose.add_to(&mut outline)?;
        outline.to_config(Path::new("."))?;
        Ok(outline)
    }

    fn summary(outline: &Outline) -> Vec<String> {
        let needs = |entry: &Entry| entry.needs.iter().map(|name| format!(" {name}")).collect::<String>();
        outline.entries.iter().map(|entry| format!("{} {:?}{}", entry.name, entry.kind, needs(entry))).collect()
    }

    #[test]
    fn containers_come_before_the_commands_and_the_project_itself_is_left_out() {
        let outline = outline(&["serve"], &[FILE]).unwrap();
        assert_eq!(summary(&outline), ["db Server", "seed Step db", "mail Worker seed", "web Server db seed mail"]);
        assert_eq!(outline.entries[0].url, Some("postgresql://127.0.0.1:{port}"));
        assert_eq!(outline.notes.len(), 2);
    }

    #[test]
    fn with_no_command_the_project_runs_in_its_container() {
        let outline = outline(&[], &[FILE, "services: {app: {ports: [{target: 80}]}}"]).unwrap();
        assert_eq!(summary(&outline), ["db Server", "seed Step db", "mail Worker seed app", "app Server"]);
    }

    #[test]
    fn a_service_needs_those_that_it_shares_something_with() {
        let file = "services: {a: {}, b: {network_mode: 'service:a'}, c: {volumes_from: ['b:ro', 'container:a']}}";
        assert_eq!(summary(&outline(&[], &[file]).unwrap()), ["a Worker", "b Worker a", "c Worker b"]);
    }

    #[test]
    fn a_command_that_runs_compose_is_not_doubled() {
        assert_eq!(summary(&outline(&["docker compose up"], &[FILE]).unwrap()), ["web Server"]);
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (text, start) in [
            ("services:\n  a: {}\n  b: {depends_on: [b]}\n", "f:3: the `depends_on`"),
            ("services:\n  'a b': {}\n", "f:2: 'a b' is not"),
            ("services:\n  - a\n", "f:2: `services` should"),
            ("version: '3'\ndb:\n  image: x\n", "f:2: there is no `services:`"),
        ] {
            let error = outline(&[], &[text]).unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
