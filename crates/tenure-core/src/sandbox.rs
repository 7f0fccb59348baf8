//! Reading the signs of an agent's sandbox around this process. `model/sandbox.rs` judges them.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use tenure_sys::{clock, confinement, machine, procfs};

use crate::model::sandbox::{CallSandbox, Sandbox, Signs};
use crate::model::text::base_name;
use crate::role::Role;

const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// The sandbox of one shell call, if this process is in one.
pub(crate) fn current() -> Option<Sandbox> {
    static CURRENT: OnceLock<Option<Sandbox>> = OnceLock::new();
    *CURRENT.get_or_init(|| Sandbox::recognise(&signs()?))
}

pub(crate) fn has_own_network() -> bool {
    current().is_some_and(|sandbox| sandbox.has_own_network)
}

/// Whether the sandbox is proven to have ended. The kernel lets the first process of a PID namespace finish exiting only
/// when it has killed all the others.
pub(crate) fn has_ended(sandbox: CallSandbox, namespace: u64) -> bool {
    let here = procfs::realm().pid_namespace;
    if here != procfs::HOST_PID_NAMESPACE && Some(here) != sandbox.clients_namespace {
        return false;
    }
    let all = procfs::all_pids();
    let mut candidates =
        all.iter().copied().filter_map(procfs::stat).filter(|stat| may_be_first(stat, sandbox, namespace));
    !all.is_empty() && candidates.all(|first| ends_soon(&first))
}

/// Another sandbox may have begun in the same clock tick, or may have the number of this one by now, but not both.
fn may_be_first(process: &procfs::Stat, sandbox: CallSandbox, namespace: u64) -> bool {
    process.identity.start == sandbox.began
        && confinement::may_be_first_of(process.identity.pid, namespace, sandbox.is_of_own_user)
}

fn ends_soon(first: &procfs::Stat) -> bool {
    let deadline = clock::awake() + EXIT_TIMEOUT;
    while procfs::is_running(first.identity) {
        if !first.dying || clock::awake() >= deadline {
            return false;
        }
        std::thread::sleep(EXIT_TIMEOUT / 100);
    }
    true
}

/// `None` for most processes, which are soon seen to be in no sandbox.
fn signs() -> Option<Signs> {
    let has_macos_profile = machine::has_sandbox_profile();
    let is_in_namespace =
        procfs::realm().pid_namespace != procfs::HOST_PID_NAMESPACE && confinement::own().no_new_privileges;
    if !is_in_namespace && !has_macos_profile {
        return None;
    }
    // A tool such as tox clears the variables of what it runs, but the call's shell still has them.
    let ancestors = procfs::ancestors();
    let mut variables: Vec<String> = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()).collect();
    if is_in_namespace {
        for shell in ancestors.iter().rev().take(2) {
            for entry in procfs::environment(shell.identity.pid) {
                variables.extend(entry.split_once('=').map(|(name, _)| name.to_owned()));
            }
        }
    }
    let is_set = |variable: &str| variables.iter().any(|name| name == variable);
    let first = procfs::arguments(1).into_iter().next().unwrap_or_default();
    let is_network_denied = is_set("CODEX_SANDBOX_NETWORK_DISABLED") || is_set("CODEX_NETWORK_PROXY_ACTIVE");
    let is_under_bubblewrap = base_name(&first) == "bwrap" && !Path::new("/.flatpak-info").exists();
    // The first process of Codex's sandbox is Codex's own executable, so that one does not count.
    let is_client = |stat: &procfs::Stat| stat.identity.pid != 1 && ["claude", "codex"].contains(&stat.name.as_str());
    Some(Signs {
        is_in_namespace,
        has_macos_profile,
        is_under_bubblewrap,
        has_claudes_mark: is_set("SANDBOX_RUNTIME") || (is_under_bubblewrap && is_set("CLAUDE_CODE_SESSION_ID")),
        has_codexs_mark: is_network_denied
            || is_set("CODEX_SANDBOX")
            || base_name(&first) == "codex-linux-sandbox"
            || (is_under_bubblewrap && is_set("CODEX_THREAD_ID")),
        sees_client: ancestors.iter().any(is_client),
        sees_keeper: ancestors.iter().any(|stat| Role::named(&stat.name) == Some(Role::Keeper)),
        // The file has a heading, and then a line for each route that does not lead to loopback.
        has_no_route: std::fs::read_to_string("/proc/net/route").is_ok_and(|routes| routes.lines().count() <= 1),
        is_network_denied,
    })
}
