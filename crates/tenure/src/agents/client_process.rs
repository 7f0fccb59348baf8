//! Finding the client's process among the ancestors of a hook.

use tenure_core::model::process::Identity;
use tenure_core::model::text::base_name;
use tenure_sys::process;
use tenure_sys::procfs::{self, Stat};

use super::client::Client;
use super::hook_line;

/// A shell, a user's script and a package's launcher may stand between a client and its hook or its MCP server.
const MAX_DISTANCE: usize = 5;

/// The ancestors that may be the client, nearest first.
pub(super) fn near_ancestors() -> impl Iterator<Item = Stat> {
    std::iter::successors(procfs::stat(process::parent_pid()), |child| procfs::stat(child.parent)).take(MAX_DISTANCE)
}

/// Whether this is the command line of a hook, or of a shell or launcher that only runs one.
pub(super) fn runs_hook(arguments: &[String]) -> bool {
    let line = arguments.join(" ");
    let mut words = hook_line::without_ending(&line).rsplit(' ');
    words.next().is_some_and(|client| client.parse::<Client>().is_ok()) && words.next() == Some("hook")
}

/// The process that called this hook: the nearest ancestor with the client's name, else the
/// nearest that does more than run the hook.
pub(super) fn find_client(client: Client) -> Option<Identity> {
    let stated = match client {
        Client::Claude => std::env::var("CLAUDE_PID").ok().and_then(|pid| pid.parse().ok()),
        Client::OpenCode => std::env::var("OPENCODE_PID").ok().and_then(|pid| pid.parse().ok()),
        Client::Codex | Client::Gemini | Client::Copilot | Client::Cursor => None,
    };
    let has_its_name = |stat: &Stat| {
        // Under an interpreter, the name is that of the script.
        let is_named = |word: &String| base_name(word).split('.').next() == Some(client.name());
        Some(stat.identity.pid) == stated
            || stat.name == client.name()
            || procfs::arguments(stat.identity.pid).iter().filter(|word| !word.starts_with('-')).take(2).any(is_named)
    };
    if client == Client::Cursor {
        // Its shell has the event in its command line. To take that shell for the client would end the session at once.
        return near_ancestors().find(|stat| stat.name.to_lowercase().starts_with("cursor")).map(|stat| stat.identity);
    }
    let found = near_ancestors()
        .find(has_its_name)
        .or_else(|| near_ancestors().find(|stat| !runs_hook(&procfs::arguments(stat.identity.pid))));
    found.map(|stat| stat.identity)
}
