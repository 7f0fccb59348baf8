//! What an agent is told of Tenure when its conversation starts.

use tenure_core::api::caller::Caller;
use tenure_core::api::config::Project;
use tenure_core::api::{self, list};
use tenure_core::model::record::Kind;
use tenure_sys::log::LogFailure;

use super::event::Event;
use super::shell_sandbox::{self, ShellSandbox};

/// The most services that a line names.
const MAX_NAMES: usize = 8;

const OPENING: &str = "Other agents and people use this machine. Tenure keeps your processes apart from theirs:";

const OF_SERVERS: &str = "\
Start a server with `tenure serve NAME -- COMMAND`, not with `&` or nohup. It gets a free port in $PORT (or write \
{port} in the command), and its URL is printed once it is ready. Then: `tenure logs|restart|stop NAME`.";

const OF_HOLDING: &str = "\
Each of your shell calls has a sandbox with its own localhost, which ends with the call. Before you start a server, hold \
one open: run `tenure serve sandbox --foreground --ready none -- sleep infinity` with run_in_background. `tenure \
serve|up|with|exec` then run in there; a plain `curl` can't reach that localhost, nor can the user. Run `tenure stop sandbox` \
before you finish, and before `git add`: while it is held, the project has empty dotfiles that must not be committed.";

const OF_TESTS: &str = "\
Test against it with `tenure with NAME -- COMMAND`. That sets $TENURE_URL_<NAME>, and fails if another server answered. \
Give `serve` the server's files with `--sources GLOB`, and `with` restarts it after an edit; or `--reloads` if it does that \
itself.";

const OF_CLAUDES_SANDBOX: &str = "\
Your shell's sandbox keeps Tenure's state read-only, so `tenure serve` and `up` fail there. Run a server and its tests in \
one call. If the task needs a server that lasts, tell the user that `tenure init claude --sandbox` allows one.";

const OF_CODEXS_SANDBOX: &str = "\
Your shell's sandbox keeps Tenure's state read-only, so `tenure serve` and `up` fail there. If you have the tools of \
Tenure's MCP server, start a server with `serve` or `up`, and test against it with `with`. If not, run a server and its \
tests in one call, or tell the user that `tenure init codex --sandbox` adds those tools.";

const OF_CODEXS_DEFAULT: &str = "\
Your shell's sandbox lets nothing listen or connect, also on localhost, so no server can run there. If the task needs \
one, tell the user that `tenure init codex --sandbox` allows one that stays confined.";

const OF_KILLS: &str = "\
Never kill by port or by name (fuser -k, lsof | kill, pkill, killall). `tenure port N` says whose a port is, and \
`tenure port N --release` frees it if it is yours.";

const OF_REPORT: &str = "\
`tenure report` lists what failed and what still runs. It can't see a test's status behind `| tail`, `|| true` or \
`; echo`: run the test alone, or start the line with `set -o pipefail;`. Your services end with this conversation.";

const OF_SHARED_STACK: &str = "\
This worktree has one stack, that of `tenure up`, which you share with the user and which outlasts the conversation. \
Don't serve a second copy: `tenure ps` lists it, `tenure with NAME -- COMMAND` starts what is missing, and \
`tenure restart NAME` restarts a part. Leave it running.";

const OF_SHARED_STACK_FROM_SANDBOX: &str = "\
This worktree has one stack, that of `tenure up`, which you share with the user. Don't serve a second copy. You may test \
against what the user has started, but only they can restart it.";

const OF_PRIVATE_PORTS: &str = "\
This worktree has a localhost of its own. So you may use any port, also the fixed ones in the project's files, and \
what listens there is this worktree's. The user can't open localhost: give them the URL that `tenure url --port N` prints.";

const OF_PRIVATE_SERVICES: &str = "\
What Tenure starts here has a localhost of its own, and your shell is outside it: a plain `curl localhost:3000` reaches \
somebody else. Run tests and clients with `tenure with NAME -- COMMAND` or `tenure run -- COMMAND`.";

/// What the agent can do about servers, from its shell or through MCP.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Servers {
    Plain,
    /// They run in a sandbox that a background call holds open.
    Held,
    ThroughMcp,
    /// None can outlast a call, and none outside can be reached. The text says why.
    None(&'static str),
}

struct Situation {
    servers: Servers,
    has_private_ports: bool,
    has_private_services: bool,
    has_shared_stack: bool,
    /// The services of the project's file. A name is safe in any text.
    defined: Vec<String>,
    running: Vec<String>,
}

pub(super) fn text(caller: &Caller, event: &Event) -> String {
    let project = Project::in_use(caller).log_failure().flatten();
    let live = list::live(caller, false).log_failure().unwrap_or_default();
    let services = live.iter().map(|listed| &listed.record).filter(|record| record.kind == Kind::Service);
    compose(&Situation {
        servers: servers_in(shell_sandbox::of(caller, event)),
        has_private_ports: api::network::is_caller_inside(caller),
        has_private_services: api::network::is_default(caller),
        has_shared_stack: project.as_ref().is_some_and(Project::is_worktree_stack),
        defined: project.iter().flat_map(Project::service_names).map(|name| name.to_string()).collect(),
        running: services.filter_map(|record| Some(record.name.as_ref()?.to_string())).collect(),
    })
}

fn servers_in(sandbox: ShellSandbox) -> Servers {
    match sandbox {
        ShellSandbox::None => Servers::Plain,
        ShellSandbox::Claude { may_write_state: false } => Servers::None(OF_CLAUDES_SANDBOX),
        // A sandbox of macOS has the machine's processes and ports.
        ShellSandbox::Claude { may_write_state: true } if !tenure_sys::IS_LINUX => Servers::Plain,
        ShellSandbox::Claude { may_write_state: true } => Servers::Held,
        ShellSandbox::Codex { has_network: false } => Servers::None(OF_CODEXS_DEFAULT),
        ShellSandbox::Codex { has_network: true } => Servers::ThroughMcp,
    }
}

fn compose(situation: &Situation) -> String {
    let Situation { servers, defined, running, .. } = situation;
    let mut lines = match servers {
        Servers::Plain => vec![OF_SERVERS, OF_TESTS],
        Servers::Held => vec![OF_HOLDING, OF_SERVERS, OF_TESTS],
        Servers::ThroughMcp => vec![OF_CODEXS_SANDBOX],
        Servers::None(why) => vec![*why],
    };
    lines.extend([OF_KILLS, OF_REPORT]);
    let reaches_outside = matches!(servers, Servers::Plain | Servers::ThroughMcp);
    if reaches_outside && situation.has_private_ports {
        lines.push(OF_PRIVATE_PORTS);
    } else if reaches_outside && situation.has_private_services {
        lines.push(OF_PRIVATE_SERVICES);
    }
    if reaches_outside && situation.has_shared_stack {
        lines.push(if *servers == Servers::Plain { OF_SHARED_STACK } else { OF_SHARED_STACK_FROM_SANDBOX });
    }
    let mut text = format!("{OPENING}\n- {}", lines.join("\n- "));
    if !defined.is_empty() && !matches!(servers, Servers::None(_)) {
        text += &format!(
            "\n- The project defines {}. Don't `serve` those: `up` starts them, and `with` starts what it needs.",
            names(defined)
        );
    }
    if !running.is_empty() {
        let reach = if reaches_outside { "" } else { ", where your sandbox can't reach" };
        text += &format!("\n- Running already{reach}: {}.", names(running));
    }
    text
}

fn names(all: &[String]) -> String {
    let shown = all[..all.len().min(MAX_NAMES)].join(", ");
    if all.len() > MAX_NAMES { format!("{shown} and {} more", all.len() - MAX_NAMES) } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_not_sent_to_what_its_sandbox_denies() {
        let briefing = |servers| {
            let (defined, running) = ((0..20).map(|n| format!("s{n}")).collect(), vec!["web".to_owned()]);
            let (has_private_ports, has_private_services, has_shared_stack) = (true, true, true);
            compose(&Situation { servers, has_private_ports, has_private_services, has_shared_stack, defined, running })
        };
        let plain = briefing(Servers::Plain);
        assert!(
            ["tenure serve NAME -- ", "tenure restart", "url --port", "s7 and 12 more", "already: web"]
                .iter()
                .all(|part| plain.contains(part))
        );
        for servers in [Servers::Held, Servers::ThroughMcp, Servers::None(OF_CODEXS_DEFAULT)] {
            let text = briefing(servers);
            assert_eq!(text.contains("tenure serve NAME -- "), servers == Servers::Held, "{text}");
            assert!(!text.contains("tenure restart"), "{text}");
            assert_eq!(text.contains("url --port"), servers == Servers::ThroughMcp, "{text}");
        }
    }
}
