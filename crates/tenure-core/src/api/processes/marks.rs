//! What a process's variables say of the conversation that started it. Outside a workload nothing else ties an orphan
//! to its agent.

use std::collections::HashSet;

use tenure_sys::procfs::{self, Stat};

use crate::model::conversation;
use crate::model::keep::{KeepRule, Running};
use crate::model::names::SessionName;
use crate::model::process::Pid;
use crate::role::{self, Role};

/// A longer line of parents is not followed.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mark {
    /// A shell command of the conversation started it.
    Command,
    /// The conversation's client started it for itself, as a hook or an MCP server, or it is one of Tenure's.
    Helper,
    /// Somebody else started it.
    Foreign,
    /// Its variables don't tell.
    Missing,
}

pub(super) fn of_environment(environment: &[String], conversation: &SessionName) -> Mark {
    let read = |variable: &str| environment.iter().find_map(|pair| pair.strip_prefix(variable)?.strip_prefix('='));
    match conversation::session(|_, variable| read(variable).map(String::from)) {
        Some(named) if named != *conversation => Mark::Foreign,
        // Claude Code gives the id to all its children, and tells them apart by this variable.
        Some(_) if read("AI_AGENT").is_some_and(|agent| agent.ends_with("_harness")) => Mark::Helper,
        // A process of Tenure has this from its start, before it has taken its role's name.
        Some(_) if read(role::VARIABLE).is_some() => Mark::Helper,
        Some(_) => Mark::Command,
        // Redis, nginx and PostgreSQL write their titles over their variables.
        None if read("PATH").is_none() => Mark::Missing,
        // Gemini CLI puts no id in its shell.
        None if read("GEMINI_CLI").is_some() && conversation.as_str().starts_with("gemini@") => Mark::Missing,
        None => Mark::Foreign,
    }
}

/// The process and its parents, up to one of `ends`, which is left out.
fn with_parents(pid: Pid, ends: &HashSet<Pid>) -> impl Iterator<Item = Stat> {
    let line = std::iter::successors(procfs::stat(pid), |child| procfs::stat(child.parent));
    line.take_while(|stat| !ends.contains(&stat.identity.pid)).take(MAX_DEPTH)
}

/// A process that lacks the conversation's id has the mark of the nearest parent with it. `ancestors` are the caller's.
pub fn mark(pid: Pid, conversation: &SessionName, ancestors: &HashSet<Pid>) -> Mark {
    let mut own = None;
    for stat in with_parents(pid, ancestors) {
        match of_environment(&procfs::environment(stat.identity.pid), conversation) {
            found @ (Mark::Command | Mark::Helper) => return found,
            other => own.get_or_insert(other),
        };
    }
    own.unwrap_or(Mark::Foreign)
}

/// Whether a command of the conversation started it, and Tenure may therefore end it on request.
///
/// An editor or a daemon that the agent has started passes the id on to whatever others then run in it.
pub(in crate::api) fn is_surely_from(pid: Pid, conversation: &SessionName) -> bool {
    let ancestors = procfs::ancestors().iter().map(|stat| stat.identity.pid).collect();
    mark(pid, conversation, &ancestors) == Mark::Command
        && !with_parents(pid, &ancestors).any(|stat| stat.has_terminal || is_shared_daemon(&stat))
}

pub(super) fn is_shared_daemon(stat: &Stat) -> bool {
    let pid = stat.identity.pid;
    let running = Running {
        short_name: stat.name.clone(),
        executable: procfs::executable(pid).unwrap_or_default(),
        arguments: procfs::arguments(pid),
        detached: true,
    };
    KeepRule::daemons().apply(&running).is_some()
}

/// Whether it has one of Tenure's roles. Those have the variables of whoever started them.
pub fn is_tenures(stat: &Stat) -> bool {
    Role::is_name(&stat.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_conversations_own_id_marks_a_command() {
        let mark = |client: &str, variables: &str| {
            let environment: Vec<String> = variables.split_whitespace().map(String::from).collect();
            of_environment(&environment, &SessionName::for_conversation(client, "a"))
        };
        assert_eq!(mark("claude", "CLAUDE_CODE_SESSION_ID=a AI_AGENT=claude-code_2-1-358_agent"), Mark::Command);
        assert_eq!(mark("codex", "CODEX_SESSION_ID=a CODEX_THREAD_ID=b"), Mark::Command);
        assert_eq!(mark("claude", "CLAUDE_CODE_SESSION_ID=a AI_AGENT=claude-code_2_harness"), Mark::Helper);
        for foreign in ["PATH=/", "CLAUDE_CODE_SESSION_ID=ab", "PATH=/ CLAUDE_CODE_SESSION_IDS=a", "CODEX_THREAD_ID=a"]
        {
            assert_eq!(mark("claude", foreign), Mark::Foreign, "{foreign}");
        }
        assert_eq!(mark("claude", "PATH=/ GEMINI_CLI=1"), Mark::Foreign);
        assert_eq!(mark("gemini", "PATH=/ GEMINI_CLI=1"), Mark::Missing);
        assert_eq!(mark("claude", ""), Mark::Missing);
    }
}
