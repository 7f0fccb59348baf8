//! The session of an agent's conversation, for a client that runs outside any workload.

use super::names::SessionName;

/// The variables in which clients give the id of a conversation. Where one client has started
/// another, both are set and the earlier in this list counts.
const VARIABLES: [(&str, &str); 7] = [
    // The root of a conversation, which its subagents' threads share.
    ("codex", "CODEX_SESSION_ID"),
    ("codex", "CODEX_THREAD_ID"),
    ("claude", "CLAUDE_CODE_SESSION_ID"),
    // OpenCode has no such variable, so Tenure's plugin sets one.
    ("opencode", "TENURE_OPENCODE_SESSION"),
    ("gemini", "GEMINI_SESSION_ID"),
    ("copilot", "COPILOT_AGENT_SESSION_ID"),
    ("cursor", "CURSOR_CONVERSATION_ID"),
];

/// Whether this conversation counts only once a hook has reported it. These clients give a subagent's shell an id
/// that no hook gets, and without hooks their commands belong to the worktree's session.
pub(crate) fn needs_hooks(session: &SessionName) -> bool {
    ["copilot@", "cursor@"].iter().any(|client| session.as_str().starts_with(client))
}

/// `read` gives the value of a client's variable.
pub fn session(read: impl Fn(&str, &str) -> Option<String>) -> Option<SessionName> {
    VARIABLES.iter().find_map(|(client, variable)| {
        read(client, variable).filter(|id| !id.is_empty()).map(|id| SessionName::for_conversation(client, &id))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]

        #[test]
        fn any_id_gives_a_valid_name_of_its_own(id in "[0-9a-f]{12}|.{1,100}") {
            let name = |id: &str| session(|_, _| Some(id.into())).unwrap();
            prop_assert!(name(&id).as_str().parse::<SessionName>().is_ok());
            prop_assert!(!name(&id).is_single_use());
            prop_assert_ne!(name(&id), name(&format!("{id} ")));
        }
    }
}
