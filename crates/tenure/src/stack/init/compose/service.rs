//! What `init` needs to know of one service in a Compose file.

use std::path::{Path, PathBuf};

use tenure_core::model::error::Result;
use tenure_core::model::text::clip;

use super::MAX_SERVICES;
use crate::stack::init::yaml::{Node, error_at};

#[derive(Default)]
pub(super) struct Service {
    pub name: String,
    /// Where it is first defined.
    file: PathBuf,
    line: usize,
    pub image: String,
    pub is_built: bool,
    pub has_profile: bool,
    pub has_tcp_port: bool,
    pub depends_on: Vec<Dependency>,
}

pub(super) struct Dependency {
    pub name: String,
    /// It has to run to its end first.
    pub must_end: bool,
}

impl Service {
    pub fn new(name: &str, file: &Path, line: usize) -> Self {
        Self { name: name.into(), file: file.into(), line, ..Self::default() }
    }

    /// Adds what one file says of it.
    pub fn read(&mut self, table: &Node) {
        if let Some(image) = table.get("image").and_then(Node::text) {
            self.image = image.into();
        }
        self.is_built |= table.get("build").is_some();
        self.has_profile |= !table.list_at("profiles").is_empty();
        for port in table.list_at("ports").iter().chain(table.list_at("expose")) {
            let protocol = port.get("protocol").and_then(Node::text).or(port.text()).unwrap_or_default();
            self.has_tcp_port |= !protocol.ends_with("udp");
        }
        for (name, must_end) in dependencies_in(table).into_iter().take(MAX_SERVICES) {
            self.depends_on.push(Dependency { name: clip(name, 256).into(), must_end });
        }
    }

    pub fn needs(&self, other: &Self) -> bool {
        self.depends_on.iter().any(|dependency| dependency.name == other.name)
    }
}

/// The names of the services that it is started after, each with whether that has to run to its end.
fn dependencies_in(table: &Node) -> Vec<(&str, bool)> {
    let mut found = Vec::new();
    for name in table.list_at("depends_on").iter().filter_map(|item| item.text()) {
        found.push((name, false));
    }
    for (name, how) in table.get("depends_on").map(Node::entries).unwrap_or_default() {
        if let Some(name) = name.text() {
            found.push((name, how.get("condition").and_then(Node::text) == Some("service_completed_successfully")));
        }
    }
    // Compose also orders a service after those that it links to or shares something with.
    for key in ["network_mode", "ipc"] {
        if let Some(name) = table.get(key).and_then(Node::text).and_then(|mode| mode.strip_prefix("service:")) {
            found.push((name, false));
        }
    }
    for text in table.list_at("links").iter().chain(table.list_at("volumes_from")).filter_map(|item| item.text()) {
        if !text.starts_with("container:") {
            found.push((text.split(':').next().unwrap_or_default(), false));
        }
    }
    found
}

/// Fails unless the services can be started one after another.
pub(super) fn check_order(services: &[&Service]) -> Result<()> {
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
