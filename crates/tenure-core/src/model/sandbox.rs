//! Telling that a process is in the sandbox that an agent's client makes for one shell call, and what to advise there.
//!
//! No sandbox says so in a promised way. So an answer changes a message, refuses something, or lets a call run in another
//! sandbox of its own session, and never lets anything run outside one.

use serde::{Deserialize, Serialize};

use super::record::Exit;
use super::signal::Signal;

/// What a process can see of the sandbox around it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Signs {
    /// It can't gain privileges and is in a PID namespace other than the host's, as bubblewrap leaves it.
    pub is_in_namespace: bool,
    pub has_macos_profile: bool,
    /// The first process of that namespace is bubblewrap's, and not that of a Flatpak.
    pub is_under_bubblewrap: bool,
    pub has_claudes_mark: bool,
    pub has_codexs_mark: bool,
    /// The client is among its ancestors. Then the namespace is around the whole client, and lasts as a container does.
    pub sees_client: bool,
    /// A workload in the same namespace is around it.
    pub sees_keeper: bool,
    pub has_no_route: bool,
    /// Codex says that it denies the network, or offers it only through a proxy.
    pub is_network_denied: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Maker {
    Claude,
    Codex,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sandbox {
    pub maker: Maker,
    /// It is a PID namespace, so all that runs in it is killed when the call ends.
    pub ends_with_call: bool,
    /// Its localhost is not the machine's.
    pub has_own_network: bool,
}

/// The sandbox that a service was started in, if that ends with its call.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CallSandbox {
    /// When the first process of its PID namespace started, in clock ticks. The namespace's number is soon used again.
    pub began: u64,
    /// That process is known to be of the service's own user.
    #[serde(default)]
    pub is_of_own_user: bool,
    /// The PID namespace of the agent's client, from which its processes can be seen.
    pub clients_namespace: Option<u64>,
    pub has_own_network: bool,
}

/// Whether a process has ended by TERM, or passes that on as a shell does.
pub(crate) fn is_by_term(exit: Exit) -> bool {
    exit.status() == Exit::by_signal(Signal::TERM).status()
}

impl Sandbox {
    pub(crate) fn recognise(signs: &Signs) -> Option<Self> {
        let maker = if signs.has_codexs_mark {
            Maker::Codex
        } else if signs.has_claudes_mark {
            Maker::Claude
        } else if signs.is_under_bubblewrap && !signs.sees_keeper {
            // Under `session run`, bubblewrap with no client's mark is taken for the whole machine of a CI job.
            Maker::Other
        } else {
            return None;
        };
        if signs.has_macos_profile {
            return Some(Self { maker, ends_with_call: false, has_own_network: false });
        }
        // A client also sets its marks for a command that the user has let out of the sandbox.
        if !signs.is_in_namespace || signs.sees_client {
            return None;
        }
        let has_own_network = if maker == Maker::Codex { signs.is_network_denied } else { signs.has_no_route };
        Some(Self { maker, ends_with_call: true, has_own_network })
    }

    /// How to get a server that lasts and that tests can reach. It never names a setting that lets a command out.
    pub fn advice(self, may_write_state: bool) -> &'static str {
        match (self.maker, may_write_state) {
            (Maker::Codex, false) => {
                "Use the `serve`, `up` and `with` tools of Tenure's MCP server; the user can add them with `tenure init \
                 codex --sandbox`"
            }
            (Maker::Claude, false) => {
                "The user can allow servers that stay confined with `tenure init claude --sandbox`"
            }
            (Maker::Other, false) => "Let the sandbox write to that folder, or run this outside it",
            (_, true) => {
                "Hold a server with `tenure serve NAME --foreground -- COMMAND` in a background call; `tenure with NAME` \
                 then runs beside it"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_claude() -> Signs {
        Signs { is_in_namespace: true, has_claudes_mark: true, has_no_route: true, ..Signs::default() }
    }

    #[test]
    fn a_mark_alone_is_no_sandbox_and_nor_is_a_container() {
        assert!(Sandbox::recognise(&of_claude()).is_some_and(|it| it.ends_with_call && it.has_own_network));
        assert_eq!(Sandbox::recognise(&Signs { is_in_namespace: false, ..of_claude() }), None);
        assert_eq!(Sandbox::recognise(&Signs { has_claudes_mark: false, ..of_claude() }), None);
        assert_eq!(Sandbox::recognise(&Signs { sees_client: true, ..of_claude() }), None);
    }

    #[test]
    fn codex_shares_the_network_of_a_machine_that_is_offline() {
        let signs = Signs { has_codexs_mark: true, ..of_claude() };
        assert!(Sandbox::recognise(&signs).is_some_and(|it| !it.has_own_network));
        assert!(Sandbox::recognise(&Signs { is_network_denied: true, ..signs }).is_some_and(|it| it.has_own_network));
    }

    #[test]
    fn on_macos_processes_and_ports_are_the_machines() {
        let signs = Signs { has_macos_profile: true, is_in_namespace: false, sees_client: true, ..of_claude() };
        assert!(Sandbox::recognise(&signs).is_some_and(|it| !it.ends_with_call && !it.has_own_network));
    }
}
