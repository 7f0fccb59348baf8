//! The tools, which run in a call's worker. Each reads its arguments and calls the operation that its verb calls.

mod queries;
mod services;
pub(super) mod tasks;

use std::path::Path;

use serde::de::DeserializeOwned;
use tenure_core::api;
use tenure_core::api::caller::Caller;
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::spec::Spec;
use tenure_sys::log::LogFailure;

use super::answer::Answer;
use super::worker::Request;

pub(super) struct Call<'a> {
    pub caller: Caller,
    pub request: &'a Request,
    /// Takes the latest line of a service that is starting.
    pub on_line: &'a dyn Fn(&str),
}

pub(super) enum Tool {
    Answers(fn(&Call<'_>) -> Result<Answer>),
    RunsTask(fn(&Call<'_>) -> Result<tasks::Task>),
}

pub(super) fn named(name: &str, is_read_only: bool) -> Option<Tool> {
    Some(match name {
        "logs" => Tool::Answers(queries::logs),
        "ps" => Tool::Answers(queries::ps),
        "report" => Tool::Answers(queries::report),
        "port" if is_read_only => Tool::Answers(queries::port_without_release),
        _ if is_read_only => return None,
        "port" => Tool::Answers(queries::port),
        "run" => Tool::RunsTask(tasks::run),
        "with" => Tool::RunsTask(tasks::with),
        "serve" => Tool::Answers(services::serve),
        "up" => Tool::Answers(services::up),
        "restart" => Tool::Answers(services::restart),
        "stop" => Tool::Answers(services::stop),
        _ => return None,
    })
}

impl Call<'_> {
    fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.request.arguments).map_err(|why| Error::usage(format!("the arguments are wrong: {why}")))
    }

    /// The caller as it would be in the folder that a call names, which decides whose services it reaches.
    fn caller_in(&self, folder: Option<&Path>) -> Result<Caller> {
        let mut caller = self.caller.clone();
        if let Some(folder) = folder {
            let resolved = folder.canonicalize().ok().filter(|folder| folder.is_dir());
            let not_a_folder = || Error::usage(format!("cwd: {} is not a folder", folder.display()));
            caller.folder = Some(resolved.ok_or_else(not_a_folder)?);
        }
        Ok(caller)
    }

    /// [`Self::caller_in`], and moves this process there, so that it finds that folder's `tenure.toml`.
    fn move_to(&self, folder: Option<&Path>) -> Result<Caller> {
        let caller = self.caller_in(folder)?;
        // A new conversation becomes a child of the worktree that this process is in, which must be the client's.
        api::session::enter(&caller)?;
        if folder.is_some() {
            std::env::set_current_dir(caller.folder()).cannot("enter cwd")?;
        }
        Ok(caller)
    }

    /// Enters the private network of the server's own folder, if the defaults there ask for one.
    fn enter_default_network(&self) {
        // If this fails, a workload that asks for private ports says so.
        api::network::enter_for_good(&self.caller).log_failure();
    }
}

fn optional<T>(name: &str, text: Option<String>, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    text.map(|text| parse(&text).map_err(|why| Error::usage(format!("{name}: {why}")))).transpose()
}

fn checked_port(port: u16) -> Result<u16> {
    if port == 0 { Err(Error::usage("port: use a number from 1 to 65535")) } else { Ok(port) }
}

fn shell(line: String) -> Spec {
    let shell = if cfg!(windows) { &tenure_sys::shell::WORDS[..] } else { &["sh", "-c"] };
    Spec { quiet: true, ..Spec::new(shell.iter().copied().chain([line.as_str()]).map(Into::into).collect()) }
}
