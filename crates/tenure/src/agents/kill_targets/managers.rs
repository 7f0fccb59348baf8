//! Kills that go through tmux, pm2 or a container engine.

use tenure_core::model::shell::{Simple, UNKNOWN};
use tenure_core::model::text::base_name;

use super::call::Call;
use super::{KillTarget, filters};

/// The flags before tmux's verb that take a value.
const TMUX_FLAGS: [&str; 5] = ["-L", "-S", "-f", "-c", "-T"];

/// The file name of a tmux server's socket, if its command line gives one.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::agents) struct TmuxSocket(pub Option<String>);

impl TmuxSocket {
    pub fn is_default(&self) -> bool {
        self.0.as_deref().is_none_or(|name| name == "default")
    }

    /// Also returns the words from the verb on.
    pub fn parse<'a>(mut words: &'a [&'a str]) -> (Self, &'a [&'a str]) {
        let mut socket = None;
        while let [flag, rest @ ..] = words
            && flag.starts_with('-')
        {
            let takes_next = TMUX_FLAGS.contains(flag) && !rest.is_empty();
            if let Some(joined) = flag.strip_prefix("-L").or(flag.strip_prefix("-S")) {
                socket = Some(base_name(if takes_next { rest[0] } else { joined }).into());
            }
            words = &rest[usize::from(takes_next)..];
        }
        (Self(socket), words)
    }
}

/// A session that is named is left alone, since tmux does not note who made it.
pub(super) fn by_tmux(call: &Call<'_>) -> Vec<KillTarget> {
    let (socket, command) = TmuxSocket::parse(&call.words);
    let ends_others = match command {
        ["kill-server", ..] | ["kill-session"] => true,
        ["kill-session", flags @ ..] => flags.contains(&"-a"),
        _ => false,
    };
    if ends_others { vec![KillTarget::TmuxServer(socket)] } else { Vec::new() }
}

pub(super) fn by_pm2(call: &Call<'_>) -> Vec<KillTarget> {
    match &call.operands(&[])[..] {
        ["kill", ..] => vec![KillTarget::Pm2(None)],
        ["stop" | "delete" | "del" | "restart" | "reload", names @ ..] => {
            let known = names.iter().filter(|name| !name.contains(UNKNOWN));
            known.map(|name| KillTarget::Pm2((*name != "all").then(|| name.to_string()))).collect()
        }
        _ => Vec::new(),
    }
}

/// A container that is named or filtered for is left alone, since the engine does not note who started it.
pub(super) fn by_docker(call: &Call<'_>, command: &Simple, all: &[Simple]) -> Vec<KillTarget> {
    let ends_running = match docker_verb(call) {
        Some("kill" | "stop" | "restart" | "pause") => true,
        Some("rm") => call.has_flag('f', "--force"),
        _ => false,
    };
    if !ends_running {
        return Vec::new();
    }
    let sources: Vec<_> = command.sources.iter().map(|place| Call::of(&all[*place])).collect();
    let lists_all = |source: &Call<'_>| {
        source.program == call.program
            && matches!(docker_verb(source), Some("ps" | "ls" | "list"))
            && !source.has_flag('f', "--filter")
            && !source.has_flag('l', "--latest")
    };
    let is_filtered =
        command.sources.iter().flat_map(|place| filters::of(&all[*place])).any(|filter| !filter.is_inverted);
    let is_for_all = call.has_flag('a', "--all") || (sources.iter().any(lists_all) && !is_filtered);
    if is_for_all { vec![KillTarget::AllContainers] } else { Vec::new() }
}

fn docker_verb<'a>(call: &Call<'a>) -> Option<&'a str> {
    match call.operands(&["-H", "--host", "-c", "--context"])[..] {
        ["container", verb, ..] | [verb, ..] => Some(verb),
        [] => None,
    }
}
