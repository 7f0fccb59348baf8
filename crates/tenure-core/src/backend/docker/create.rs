//! How the relay has the container made. Each step is written to the notes before it is taken.

use std::io;

use serde_json::Value;
use tenure_sys::signals::Inheritance;

use super::compose::{self, Project};
use super::describe::{self, Additions};
use super::engine;
use super::notes::CreateRequest;
use super::relay::{Made, Relay};
use super::removal;
use crate::backend::container::WORKLOAD_LABEL;
use crate::model::container::{Image, Network};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Name;
use crate::model::place::{Lookup, Purpose, Resolution, resolve};
use crate::model::record::BackendName;
use crate::model::spec::Restart;
use crate::model::time::Timestamp;
use crate::stderr::say;
use crate::store::Store;
use crate::store::live::Entry;
use crate::workspace::place;

impl Relay<'_> {
    /// Removes the previous attempt's container, which must be gone before the next is made.
    pub(super) fn remove_earlier(&self) -> Result<()> {
        let Some(request) = &self.status.request else { return Ok(()) };
        removal::remove(&self.config.notes.workload, request).cannot("remove the container of the last attempt")
    }

    fn note_request(&mut self, additions: &Additions, project: Option<&str>) -> Result<()> {
        let (engine, name, project) = (self.engine.clone(), additions.name.clone(), project.map(String::from));
        let engine_identity = self.is_remote.then(|| engine.identity()).transpose().cannot("use the engine")?;
        self.status.request = Some(CreateRequest {
            engine,
            engine_identity,
            name,
            project,
            unanswered_since: Some(Timestamp::now()),
            id: None,
        });
        self.save()
    }

    fn note_answer(&mut self, id: Option<&String>) -> Result<()> {
        if let Some(request) = &mut self.status.request {
            (request.id, request.unanswered_since) = (id.cloned(), None);
        }
        self.save()
    }

    /// Returns the container's full ID.
    pub(super) fn make_from_image(&mut self, image: &Image, additions: &Additions) -> Result<String> {
        let network = match image.network() {
            Network::None => "none".into(),
            Network::Host => "host".into(),
            Network::Named(name) => name,
            Network::Container(id) => format!("container:{id}"),
            Network::Service(name) => format!("container:{}", self.container_of(&name)?),
        };
        let default_user = describe::default_user(tenure_sys::user_id(), tenure_sys::group_id(), self.is_rootless);
        let user = image.user.as_ref().unwrap_or(&default_user);
        let description = describe::container(image, additions, &network, user, self.limits_to_ask_for());
        self.find_image(&image.reference, image.pull)?;
        self.create(additions, &description)
    }

    /// Returns the container's full ID.
    pub(super) fn create(&mut self, additions: &Additions, description: &Value) -> Result<String> {
        // From here on a signal waits for the engine's answer, so that the container is known.
        Inheritance::take_over();
        self.note_request(additions, None)?;
        let created = self.engine.create(&additions.name, description);
        if created.as_ref().err().is_none_or(engine::is_refusal) {
            self.note_answer(created.as_ref().ok())?;
        }
        created.cannot("create the container")
    }

    pub(super) fn find_image(&self, reference: &str, may_pull: bool) -> Result<()> {
        let engine = &self.engine;
        match engine.inspect_image(reference) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).cannot(format_args!("use {reference}")),
            Err(_) if !may_pull => Err(Error::usage(format!(
                "the image {reference} is not on this machine: add --pull, or fetch or build it with `docker`"
            ))),
            Err(_) => {
                if !self.config.spec.quiet {
                    say(format_args!("pulling {reference}"));
                }
                engine.pull(reference).cannot(format_args!("pull {reference}"))
            }
            Ok(_) => Ok(()),
        }
    }

    fn container_of(&self, service: &Name) -> Result<String> {
        let session = &self.config.session;
        let mut entries = Store::open()?.entries()?;
        entries.retain(|Entry { live, guarded, .. }| {
            *guarded
                && live.record.containment.backend == BackendName::Docker
                && live.record.session == *session
                && live.record.name.as_ref() == Some(service)
        });
        let candidates: Vec<_> =
            entries.iter().map(|entry| place::candidate(&entry.live.record, Some(&entry.live))).collect();
        let here = std::env::current_dir().ok().map(|folder| place::around(&folder));
        let lookup = Lookup {
            session: session.clone(),
            places: self.config.place.iter().cloned().chain(here).collect(),
            is_exclusive: false,
            named_the_session: false,
            purpose: Purpose::Use,
        };
        let found = match resolve(&lookup, &candidates) {
            Resolution::Here(found) | Resolution::Elsewhere(found) => found.first().copied(),
            Resolution::Ambiguous(..) | Resolution::Missing(_) => None,
        };
        if let Some(index) = found
            && let Some(container) = &entries[index].live.record.containment.container
        {
            return Ok(container.id.clone());
        }
        Err(Error::usage(format!(
            "--network: session {session} has no container named {service} here; serve it with --image"
        )))
    }

    pub(super) fn make_from_compose(&mut self, service: &str, additions: &Additions) -> Result<Made> {
        let (notes, name) = (self.config.notes.clone(), &additions.name);
        let engine = &self.engine.clone();
        let label = format!("{WORKLOAD_LABEL}={}", notes.workload);
        // The engine is tried before anything is noted, so that there is nothing to clean up if it is missing.
        engine.labelled(&label).cannot(format_args!("start {service}"))?;
        let folder = &std::env::current_dir().cannot("find the working folder")?;
        let project_name = compose::project_name(Store::open()?.home(), &self.config.session, folder);
        let project = Project::open(&project_name, engine, folder)?;
        // A step is meant to end, so it has no use for `restart`.
        let is_restarted = self.config.spec.service.as_ref().is_none_or(|service| service.restart != Restart::Never);
        let fitted = project.service(service, additions, self.limits_to_ask_for(), &self.config.needs, is_restarted)?;

        let _lock = compose::lock_project(&notes, &project_name).cannot("lock the Compose project")?;
        self.note_request(additions, Some(&project_name))?;
        let succeeded = fitted.create().cannot("run Compose")?;
        Inheritance::take_over();
        let made = engine.labelled(&label).cannot("find the container")?.into_iter().find(|it| it.is_named(name));
        self.note_answer(made.as_ref().map(|made| &made.id))?;
        if !succeeded {
            return Err(Error::system(format!("Compose could not create {service}")));
        }
        match made {
            Some(made) => Ok(Made { id: made.id, compose: Some(fitted) }),
            None => Err(Error::usage(format!(
                "project {project_name} already has a container for {service}: stop the service that runs it, or run `tenure sweep`"
            ))),
        }
    }
}
