//! Where sandboxed calls, above all those of `tenure mcp --sandbox`, meet the services and the callers that are outside.

use std::path::Path;

use crate::api::caller;
use crate::model::error::{Error, Result};
use crate::store::live::Live;
use crate::workspace::marker;
use crate::{policy, sandbox};

/// A keeper starts each generation as it started the first, with files that the agent may have edited since. So the
/// service must be under the very policy that this call has.
pub(super) fn check_same_policy(service: &Live) -> Result<()> {
    let Some(own) = policy::current() else { return Ok(()) };
    let why = match service.origin.as_ref().and_then(|origin| origin.policy) {
        Some(digest) if digest == own.digest() => return Ok(()),
        Some(_) => "it was started under another sandbox policy than this call has. Stop it, and start it again",
        None => "it runs outside the sandbox that this call is in. Ask the user to restart it",
    };
    Err(Error::denied(why))
}

/// Whether what this process starts is confined, by a policy or by the sandbox of an agent's shell.
pub(super) fn is_sandboxed() -> bool {
    policy::current().is_some() || sandbox::current().is_some()
}

/// Whether this process may run git in a worktree that a sandboxed call has chosen. The agent may have made that
/// repository, with settings that have git run a program. A caller that is in it has chosen it too.
pub(super) fn may_run_git_in(root: &Path) -> bool {
    // An empty `.git` may mark a project, but git has nothing to say of it.
    !marker::is_empty_folder(&root.join(".git")) && (is_sandboxed() || root == caller::worktree())
}

/// [`may_run_git_in`] if a sandboxed call has started the service, and else `true`.
pub(super) fn may_run_git_for(service: &Live, root: &Path) -> bool {
    let has_policy = service.origin.as_ref().is_some_and(|origin| origin.policy.is_some());
    (!has_policy && service.call_sandbox().is_none()) || may_run_git_in(root)
}
