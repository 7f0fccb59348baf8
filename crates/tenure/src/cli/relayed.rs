//! The verbs that run in the sandbox which an agent's `serve --foreground` holds open, if there is one.

use tenure_core::api::caller::Caller;
use tenure_core::api::sandbox::relay;
use tenure_core::model::error::Result;
use tenure_sys::signals;

/// These start services, reach them or look at their ports. The others need only the state folder.
const VERBS: &[&str] = &["with", "exec", "serve", "up", "restart", "probe", "port"];

/// Returns only if the verb is to run in this process.
pub(super) fn forward(verb: &str) -> Result<()> {
    if VERBS.contains(&verb)
        && relay::is_possible()
        && let Some(exit) = relay::forward(&Caller::identify(None)?, matches!(verb, "with" | "exec"))?
    {
        signals::exit_as(exit);
    }
    Ok(())
}

/// For `serve --foreground`. Returns only if this process is to become the service's front.
pub(super) fn hold() -> Result<()> {
    if relay::is_possible()
        && let Some(exit) = relay::hold(&Caller::identify(None)?)?
    {
        signals::exit_as(exit);
    }
    Ok(())
}
