//! `--session`, which every verb takes, and the caller that it leads to.

use clap::{Args, FromArgMatches};
use tenure_core::api::caller::Caller;
use tenure_core::api::session::{self, Effect};
use tenure_core::model::error::Result;
use tenure_core::model::names::SessionName;

/// The flags that every verb takes.
#[derive(Args)]
#[command(next_help_heading = "Everywhere")]
pub(crate) struct Common {
    /// Work in this session instead of your own
    #[arg(long, global = true, value_name = "NAME")]
    pub session: Option<SessionName>,
    /// `None` unless the verb takes a session's name without its digest.
    #[arg(skip)]
    effect: Option<Effect>,
}

/// A verb that can start work takes a new name for a new session, so it is not among these. Nor is `report`: a job that
/// has run nothing must not get the verdict of a worktree with the same name.
fn effect_for_short_name(verb: &str) -> Option<Effect> {
    match verb {
        "ps" | "history" | "show" | "wait" | "logs" | "url" | "env" | "probe" | "top" => Some(Effect::Reads),
        "stop" | "restart" | "renew" | "down" | "port" => Some(Effect::ChangesWorkloads),
        _ => None,
    }
}

impl Common {
    /// For a line that has none of these flags.
    pub(super) const NONE: Self = Self { session: None, effect: None };

    pub(super) fn of_verb(verb: &str, matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { effect: effect_for_short_name(verb), ..Self::from_arg_matches(matches)? })
    }

    pub fn caller(&self) -> Result<Caller> {
        match self.effect {
            Some(effect) => by_short_name(self.session.clone(), effect),
            None => Caller::identify(self.session.clone()),
        }
    }
}

/// The caller in the session that `name` is, or is short for.
pub(super) fn by_short_name(name: Option<SessionName>, effect: Effect) -> Result<Caller> {
    let mut caller = Caller::identify(name.clone())?;
    if let Some(name) = name
        && let Some(full) = session::in_full(&caller, &name, effect)?
    {
        caller.actor.named = Some(full);
    }
    Ok(caller)
}
