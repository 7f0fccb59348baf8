//! What a process's variables say of the conversation that started it. Outside a workload nothing else ties an orphan
//! to its agent.

use std::collections::HashSet;

use tenure_sys::process;
use tenure_sys::procfs::{self, Stat};

use crate::model::conversation;
use crate::model::keep::{KeepRule, Running};
use crate::model::names::{Name, SessionName};
use crate::model::process::{Identity, Pid};
use crate::role::{self, Role};

/// A longer line of parents is not followed.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// A shell command of the conversation started it.
    Command,
    /// The conversation's client started it for itself, as a hook or an MCP server, or it is one of Tenure's.
    Helper,
    /// It has the id of another conversation.
    Foreign,
    /// It has variables, and no id among them.
    Absent,
    /// Its variables don't tell.
    Missing,
}

/// Whether a shell command of a conversation started a process.
#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    Own,
    /// The agent or a person may have. It was asked for when one of these processes began: itself, or a parent that is
    /// as much in doubt.
    Unsure(Vec<Identity>),
    Foreign,
}

/// The value of a variable in a process's environment.
pub fn variable<'a>(environment: &'a [String], name: &str) -> Option<&'a str> {
    environment.iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

pub(super) fn of_environment(environment: &[String], conversation: &SessionName) -> Mark {
    let read = |name: &str| variable(environment, name);
    match conversation::session(|_, name| read(name).map(String::from)) {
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
        None => Mark::Absent,
    }
}

/// The process and its parents, up to one of `ends`, which is left out.
fn with_parents(pid: Pid, ends: &HashSet<Pid>) -> impl Iterator<Item = Stat> {
    let line = std::iter::successors(procfs::stat(pid), |child| procfs::stat(child.parent));
    line.take_while(|stat| !ends.contains(&stat.identity.pid)).take(MAX_DEPTH)
}

/// A process is the conversation's if it has the id, or if a task runner that has it, such as Turborepo, has dropped it.
/// A supervisor that the agent has started, such as pm2, also runs what others ask of it. `ancestors` are the caller's.
pub fn origin(pid: Pid, conversation: &SessionName, ancestors: &HashSet<Pid>) -> Origin {
    let line: Vec<Stat> = with_parents(pid, ancestors).collect();
    let environments: Vec<_> = line.iter().map(|stat| procfs::environment(stat.identity.pid)).collect();
    let marks: Vec<Mark> = environments.iter().map(|environment| of_environment(environment, conversation)).collect();
    let may_be_own = match marks.iter().find(|mark| !matches!(mark, Mark::Absent | Mark::Missing)) {
        Some(nearest) => *nearest == Mark::Command,
        None => !marks.is_empty() && !marks.contains(&Mark::Absent),
    };
    if !may_be_own {
        return Origin::Foreign;
    }
    // An editor or a daemon that the agent has started passes the id on to whatever others then run in it.
    let last_shared = line.iter().rposition(|stat| stat.has_terminal || is_shared_daemon(stat));
    let (mut in_doubt, mut may_be_tasks) = (Vec::new(), true);
    for (place, stat) in line.iter().enumerate() {
        let is_shared = last_shared.is_some_and(|shared| shared >= place) || is_from_a_pane(&environments[place]);
        let is_sure = marks[place] == Mark::Command && !is_shared;
        if is_sure && (place == 0 || (may_be_tasks && !has_detached(stat))) {
            return Origin::Own;
        }
        // When a daemon began says nothing of who has used it since.
        if is_sure || (place > 0 && is_shared_daemon(stat)) {
            break;
        }
        // pm2 gives each application a `pm_id`, which can't be seen in one that has written over its variables.
        may_be_tasks &= marks[place] == Mark::Absent && !is_shared && variable(&environments[place], "pm_id").is_none();
        in_doubt.push(stat.identity);
    }
    Origin::Unsure(in_doubt)
}

/// A supervisor makes itself a daemon with a session of its own. A task runner stays in that of its caller.
fn has_detached(stat: &Stat) -> bool {
    process::session_of(stat.identity.pid).is_none_or(|session| session == stat.identity.pid)
}

/// Whether it began in a tmux or screen other than the caller's. A daemon keeps no terminal or parent to show that.
fn is_from_a_pane(environment: &[String]) -> bool {
    let mut variables = environment.iter().filter_map(|pair| pair.split_once('='));
    variables.any(|(name, value)| {
        ["TMUX", "STY"].contains(&name) && !value.is_empty() && std::env::var(name).ok().as_deref() != Some(value)
    })
}

/// Whether a command of the conversation started it, and Tenure may therefore end it on request.
pub(in crate::api) fn is_surely_from(pid: Pid, conversation: &SessionName) -> bool {
    let ancestors = procfs::ancestors().iter().map(|stat| stat.identity.pid).collect();
    origin(pid, conversation, &ancestors) == Origin::Own
}

pub(super) fn is_shared_daemon(stat: &Stat) -> bool {
    daemon_name(stat).is_some()
}

/// Whether it is the server of tmux or screen, whose panes end with it.
pub fn is_multiplexer(stat: &Stat) -> bool {
    daemon_name(stat).is_some_and(|name| ["tmux", "screen"].contains(&name.as_str()))
}

fn daemon_name(stat: &Stat) -> Option<Name> {
    let pid = stat.identity.pid;
    let running = Running {
        short_name: stat.name.clone(),
        executable: procfs::executable(pid).unwrap_or_default(),
        arguments: procfs::arguments(pid),
        detached: true,
    };
    KeepRule::daemons().apply(&running).map(|keep| keep.name)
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
        for foreign in ["CLAUDE_CODE_SESSION_ID=ab", "CODEX_THREAD_ID=a"] {
            assert_eq!(mark("claude", foreign), Mark::Foreign, "{foreign}");
        }
        for absent in ["PATH=/", "PATH=/ CLAUDE_CODE_SESSION_IDS=a", "PATH=/ GEMINI_CLI=1"] {
            assert_eq!(mark("claude", absent), Mark::Absent, "{absent}");
        }
        assert_eq!(mark("gemini", "PATH=/ GEMINI_CLI=1"), Mark::Missing);
        assert_eq!(mark("claude", ""), Mark::Missing);
    }
}
