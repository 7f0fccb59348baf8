//! Which conversation a call comes from. The server's own variables don't always say: Codex gives it no id, and Claude
//! Code's stays the same after `/clear`.

use serde_json::{Map, Value};
use tenure_core::api;
use tenure_core::model::conversation;
use tenure_core::model::names::SessionName;
use tenure_core::model::process::Identity;
use tenure_sys::procfs;

use crate::agents::client_process;

/// The ancestors up to the client, which is the nearest that does more than start this server.
pub(super) fn up_to_client() -> Vec<Identity> {
    let mut found = Vec::new();
    for ancestor in client_process::near_ancestors() {
        found.push(ancestor.identity);
        if !starts_server(&procfs::arguments(ancestor.identity.pid).join(" ")) {
            break;
        }
    }
    found
}

/// Whether the line ends with the verb, apart from its flags.
fn starts_server(line: &str) -> bool {
    let mut words = line.split_whitespace().rev();
    words.by_ref().take(4).any(|word| word == "mcp") && words.any(|word| word.contains("tenure"))
}

/// The session that Codex names in a call's `_meta`. Its shell has the same ids as variables.
pub(super) fn stated_in(meta: &Map<String, Value>) -> Option<SessionName> {
    // The two keys have no prefix, so another client may mean something else by them.
    meta.get("x-codex-turn-metadata")?;
    conversation::session(|_, variable| {
        let key = match variable {
            "CODEX_SESSION_ID" => "sessionId",
            "CODEX_THREAD_ID" => "threadId",
            _ => return None,
        };
        meta.get(key)?.as_str().map(str::to_owned)
    })
}

/// The session that the client's hooks have last noted.
pub(super) fn noted_for(ancestors: &[Identity]) -> Option<SessionName> {
    ancestors.iter().find_map(|ancestor| api::conversation::current_of(*ancestor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_is_told_from_a_client() {
        for line in ["sh -c tenure mcp", "node /bin/tenure mcp --sandbox --session a", "npm exec tenure mcp"] {
            assert!(starts_server(line), "{line}");
        }
        for line in ["claude --mcp-config tenure.json", "codex exec fix the mcp server", ""] {
            assert!(!starts_server(line), "{line}");
        }
    }
}
