//! What a shell line would kill. This reads the line alone, and looks at no process.

mod call;
mod filters;
mod listings;
mod look_ups;
mod managers;
mod selection;
#[cfg(test)]
mod tests;
mod windows;

use tenure_core::model::process::Pid;
use tenure_core::model::shell::{self, Simple, Start, UNKNOWN};

use self::call::Call;
pub(super) use self::managers::TmuxSocket;
pub(super) use self::selection::{Selection, Text};

const MAX_PORTS: usize = 64;
/// Each target costs a look at the machine.
const MAX_TARGETS: usize = 256;
/// A line that kills has one of these in it, in some case.
const TELLING_WORDS: [&str; 7] = ["kill", "fuser", "stop-process", "spps", "pm2", "docker", "podman"];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum KillTarget {
    Port(u16),
    /// A port in the private network of the worktree.
    PrivatePort(u16),
    /// The listeners whose lines in a table of sockets are selected.
    Listeners(Selection),
    Matching(Selection),
    Pid(Pid),
    /// The members of the process group with this number. Its leader may have exited.
    Group(Pid),
    /// The members of the operating system's session with this number.
    Session(Pid),
    RelativeOf(Relative, Box<KillTarget>),
    /// The processes whose numbers are in the file with this path, whose name may have a `*` in it.
    PidFile(String),
    TmuxServer(TmuxSocket),
    /// The application of pm2 that has this name or number, or all of them.
    Pm2(Option<String>),
    AllContainers,
    AnyProcess,
    /// A port or a name that only running the line would tell.
    Unreadable,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Relative {
    Parent,
    Group,
    Session,
}

/// Most lines name no program that kills, and need not be parsed.
pub(super) fn may_kill(line: &str) -> bool {
    let bare = line.replace(['\\', '\'', '"'], "").to_ascii_lowercase();
    TELLING_WORDS.iter().any(|word| bare.contains(word))
}

pub(super) fn of_line(line: &str, start: Start<'_>) -> Vec<KillTarget> {
    if !may_kill(line) {
        return Vec::new();
    }
    let commands = shell::commands_from(line, start);
    let found = commands.iter().flat_map(|command| {
        killed_by(command, &commands).into_iter().map(|target| match target {
            KillTarget::Port(port) if command.has_private_ports => KillTarget::PrivatePort(port),
            KillTarget::Listeners(_) if command.has_private_ports => KillTarget::Unreadable,
            other => other,
        })
    });
    let mut targets = Vec::new();
    for target in found.chain(windows::of_bare_powershell(line, &commands)) {
        if !targets.contains(&target) {
            targets.push(target);
        }
        if targets.len() > MAX_TARGETS {
            return vec![KillTarget::AnyProcess];
        }
    }
    targets
}

fn killed_by(command: &Simple, all: &[Simple]) -> Vec<KillTarget> {
    let call = Call::of(command);
    if call.sends_no_signal() {
        return Vec::new();
    }
    match call.program.as_str() {
        "kill" => by_kill(&call, look_ups::found_by(&command.sources, all)),
        "pkill" => look_ups::by_pattern(&call),
        "killall" => look_ups::by_name(&call),
        "killall5" => vec![KillTarget::AnyProcess],
        "fuser" if call.has_flag('k', "--kill") => look_ups::by_fuser(&call),
        "kill-port" | "killport" | "kill-port-process" => call.operands(&[]).into_iter().flat_map(ports).collect(),
        "fkill" | "fkill-cli" => call.operands(&[]).into_iter().flat_map(by_fkill).collect(),
        "tmux" => managers::by_tmux(&call),
        "pm2" => managers::by_pm2(&call),
        "docker" | "podman" => managers::by_docker(&call, command, all),
        "taskkill" => [windows::by_taskkill(&call.words), look_ups::found_by(&command.sources, all)].concat(),
        "cmd" => windows::by_cmd(&call.words.join(" ")),
        "powershell" | "pwsh" => windows::by_powershell(&call.words.join(" ")),
        program if shell::SHELLS.contains(&program) && command.input.iter().any(|place| writes_kills(&all[*place])) => {
            look_ups::found_by(&command.input, all)
        }
        _ => Vec::new(),
    }
}

/// Whether it turns the lines of a listing into commands, as `awk '{print "kill " $2}'` does.
fn writes_kills(command: &Simple) -> bool {
    ["awk", "sed"].contains(&command.program()) && command.texts().any(|text| text.contains("kill "))
}

/// `found` is what other commands give to it.
fn by_kill(kill: &Call<'_>, found: Vec<KillTarget>) -> Vec<KillTarget> {
    let signal = match kill.words[..] {
        ["-s" | "-n" | "--signal", ..] => 2,
        [first, ..] if first.starts_with('-') => 1,
        _ => 0,
    };
    let operands = kill.words.get(signal..).unwrap_or_default();
    let mut targets: Vec<_> = operands.iter().flat_map(|word| numbers(word)).collect();
    let names_a_group = operands.iter().any(|word| word.starts_with('-') && word.contains(UNKNOWN));
    for target in found {
        if names_a_group && matches!(target, KillTarget::PidFile(_)) {
            targets.push(KillTarget::RelativeOf(Relative::Group, target.into()));
        } else {
            targets.push(target);
        }
    }
    targets
}

/// The numbers in `123`, or in a list such as `123 456` or the array `(123 456)`.
fn ids(text: &str) -> impl Iterator<Item = Pid> {
    text.split(|c: char| ",()".contains(c) || c.is_whitespace()).filter_map(|piece| piece.parse().ok())
}

fn numbers(text: &str) -> Vec<KillTarget> {
    let mut targets = Vec::new();
    for id in ids(text) {
        match id {
            -1 => targets.push(KillTarget::AnyProcess),
            ..0 => targets.extend(id.checked_abs().map(KillTarget::Group)),
            _ => targets.push(KillTarget::Pid(id)),
        }
    }
    targets
}

fn groups(text: &str) -> Vec<KillTarget> {
    ids(text).map(KillTarget::Group).collect()
}

fn sessions(text: &str) -> Vec<KillTarget> {
    ids(text).map(KillTarget::Session).collect()
}

fn by_fkill(word: &str) -> Vec<KillTarget> {
    match word.strip_prefix(':') {
        Some(port) => ports(port),
        None if word.parse::<Pid>().is_ok() => numbers(word),
        None => vec![selection::named(word)],
    }
}

/// The ports in `3000`, `3000,3001`, `3000-3005` or a pattern with numbers in it.
fn ports(text: &str) -> Vec<KillTarget> {
    if text.contains(UNKNOWN) {
        return vec![KillTarget::Unreadable];
    }
    let range = |piece: &str| {
        let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    let pieces = text.split(|c: char| !c.is_ascii_digit() && c != '-');
    let ports: Vec<_> = pieces.filter_map(range).flatten().map(KillTarget::Port).take(MAX_PORTS + 1).collect();
    if ports.len() > MAX_PORTS { vec![KillTarget::AnyProcess] } else { ports }
}
