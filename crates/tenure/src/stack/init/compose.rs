//! The services of a Compose file, as entries of a `tenure.toml`. Compose itself reads the file when they start.

use std::path::{Path, PathBuf};

use tenure_core::api::config::detect::{Entry, Kind, Outline, Runs};
use tenure_core::model::error::Result;
use tenure_core::model::text::{base_name, clip};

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

#[derive(Default)]
struct Service {
    name: String,
    file: PathBuf,
    line: usize,
    image: String,
    is_built: bool,
    has_profile: bool,
    has_tcp_port: bool,
    /// Each with whether it has to run to its end.
    depends_on: Vec<(String, bool)>,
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
            let name = key.text().unwrap_or_default();
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_allowed) {
                let fix = "use letters, digits, '.', '_' and '-', and start with a letter or a digit";
                return Err(error_at(
                    path,
                    key.line,
                    format_args!("'{}' is not a service's name: {fix}", clip(name, 80)),
                ));
            }
            expect_map(path, table, "a service")?;
            if self.service(name).is_none() {
                let (name, file) = (name.into(), path.into());
                self.services.push(Service { name, file, line: key.line, ..Service::default() });
            }
            if let Some(service) = self.services.iter_mut().find(|service| service.name == name) {
                service.read(table);
            }
        }
        Ok(())
    }

    fn service(&self, name: &str) -> Option<&Service> {
        self.services.iter().find(|service| service.name == name)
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
            let is_name_taken = outline.entries[..own].iter().any(|entry| entry.name.as_str() == service.name);
            let why = if service.has_profile {
                "it has a profile"
            } else if is_name_taken {
                "a command above has its name"
            } else if service.is_built && own > 0 {
                "it is built from this project, which the commands above run"
            } else {
                let entry = self.entry(service, outline);
                taken.push((service, entry.name.clone()));
                outline.entries.push(entry);
                outline.check_count()?;
                continue;
            };
            outline.notes.push(format!("The Compose service {} is left out, since {why}.", clip(&service.name, 80)));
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
        let kind = if dependencies.any(|(name, must_end)| *must_end && *name == service.name) {
            Kind::Step
        } else if service.has_tcp_port {
            Kind::Server
        } else {
            Kind::Worker
        };
        let mut entry = Entry::new(outline.free_name(&service.name), Runs::Compose(service.name.clone()), kind);
        let name = &entry.name;
        match (kind, database) {
            (Kind::Server, Some((_, url, variable))) => {
                entry.url = Some(url);
                entry.comments.push(format!(
                    "Its port is not the Compose file's. Make {variable} from {{{name}.port}}, in an [env] table."
                ));
            }
            (Kind::Server, None) => {
                entry
                    .comments
                    .push(format!("Its port is not the Compose file's. Give {{{name}.port}} to what calls it."));
            }
            (Kind::Worker | Kind::Step, _) => {}
        }
        entry
    }
}

impl Service {
    fn read(&mut self, table: &Node) {
        let items = |key| table.get(key).map_or(&[][..], Node::list);
        if let Some(image) = table.get("image").and_then(Node::text) {
            self.image = image.into();
        }
        self.is_built |= table.get("build").is_some();
        self.has_profile |= !items("profiles").is_empty();
        for port in items("ports").iter().chain(items("expose")) {
            let protocol = port.get("protocol").and_then(Node::text).or(port.text()).unwrap_or_default();
            self.has_tcp_port |= !protocol.ends_with("udp");
        }
        let listed = items("depends_on").iter().filter_map(|item| item.text()).map(|name| (name, false));
        let with_conditions =
            table.get("depends_on").map_or(&[][..], Node::entries).iter().filter_map(|(name, how)| {
                let condition = how.get("condition").and_then(Node::text);
                Some((name.text()?, condition == Some("service_completed_successfully")))
            });
        // Compose also orders a service after those that it links to or shares something with.
        let mut implied = Vec::new();
        for key in ["network_mode", "ipc"] {
            implied.extend(table.get(key).and_then(Node::text).and_then(|mode| mode.strip_prefix("service:")));
        }
        for text in items("links").iter().chain(items("volumes_from")).filter_map(|item| item.text()) {
            if !text.starts_with("container:") {
                implied.extend(text.split(':').next());
            }
        }
        let implied = implied.into_iter().map(|name| (name, false));
        let all = listed.chain(with_conditions).chain(implied).take(MAX_SERVICES);
        self.depends_on.extend(all.map(|(name, must_end)| (clip(name, 256).into(), must_end)));
    }

    fn needs(&self, other: &Self) -> bool {
        self.depends_on.iter().any(|(name, _)| *name == other.name)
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

/// Fails unless the services can be started one after another.
fn check_order(services: &[&Service]) -> Result<()> {
    let mut waiting = services.to_vec();
    while let Some(index) = waiting.iter().position(|service| !waiting.iter().any(|other| service.needs(other))) {
        waiting.remove(index);
    }
    match waiting.first() {
        Some(Service { name, file, line, .. }) => {
            Err(error_at(file, *line, format_args!("the `depends_on` of {name} leads into a cycle")))
        }
        None => Ok(()),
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
