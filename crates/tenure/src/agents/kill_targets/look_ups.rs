//! Which processes a command such as `pgrep`, `lsof` or `ps` finds.

use std::collections::BTreeSet;

use tenure_core::model::shell::{Simple, folder};

use super::call::Call;
use super::filters::{self, Filter};
use super::selection::{Selection, Text, matching, named};
use super::{KillTarget, groups, listings, numbers, ports, sessions};

/// The flags of `pgrep` and `pkill` that take a value, and still let the command match processes all over the machine.
const WIDE_FLAGS: [&str; 9] = ["-u", "-U", "-G", "-d", "-O", "-r", "--euid", "--uid", "--signal"];
/// Each `ps` that feeds another, as for a parent's parent, doubles the work.
const MAX_EARLIER_PS: usize = 2;

/// The processes whose numbers come out of the commands at these places of the line.
pub(super) fn found_by(sources: &BTreeSet<usize>, all: &[Simple]) -> Vec<KillTarget> {
    let mut targets = Vec::new();
    for place in sources {
        let after = sources.iter().map(|later| &all[*later]).filter(|later| later.input.contains(place));
        targets.extend(found_by_one(&all[*place], all, || after.flat_map(filters::of).collect()));
    }
    targets
}

fn found_by_one(command: &Simple, all: &[Simple], filters: impl FnOnce() -> Vec<Filter>) -> Vec<KillTarget> {
    let finder = &Call::of(command);
    match finder.program.as_str() {
        "pgrep" if finder.has_flag('a', "--list-full") || finder.has_flag('l', "--list-name") => {
            match &by_pattern(finder)[..] {
                [KillTarget::Matching(selection)] => vec![listings::narrowed(selection.clone(), &filters()).into()],
                others => others.to_vec(),
            }
        }
        "pgrep" => by_pattern(finder),
        "pidof" => by_name(finder),
        "fuser" => by_fuser(finder),
        "lsof" => listings::by_lsof(finder, &filters()),
        "ss" | "netstat" => listings::by_port(finder, &filters()),
        "ps" => listings::by_ps(finder, &filters(), || given_to_ps(command, all)),
        "tenure" if finder.words.first() == Some(&"port") => finder.operands(&[]).into_iter().flat_map(ports).collect(),
        "echo" => finder.operands(&[]).into_iter().flat_map(numbers).collect(),
        "cat" => pid_files(finder, &finder.operands(&[])),
        "head" | "tail" => pid_files(finder, &finder.operands(&["-n", "-c"])),
        _ => Vec::new(),
    }
}

fn given_to_ps(ps: &Simple, all: &[Simple]) -> Vec<KillTarget> {
    if ps.sources.iter().filter(|place| all[**place].program() == "ps").count() > MAX_EARLIER_PS {
        return vec![KillTarget::Unreadable];
    }
    found_by(&ps.sources, all)
}

pub(super) fn by_pattern(call: &Call<'_>) -> Vec<KillTarget> {
    if let Some(path) = call.value(&["-F", "--pidfile"]) {
        return pid_files(call, &[path]);
    }
    if let Some(parent) = call.value(&["-P", "--parent"]) {
        return numbers(parent);
    }
    if let Some(ids) = call.value(&["-g", "--pgroup"]) {
        return groups(ids);
    }
    if let Some(ids) = call.value(&["-s", "--session"]) {
        return sessions(ids);
    }
    if call.has_flag('P', "--parent") || call.has_flag('t', "--terminal") {
        return Vec::new();
    }
    let Some(pattern) = call.operands(&WIDE_FLAGS).first().copied() else {
        let selects_by_user = call.words.iter().any(|word| ["-u", "-U", "-G", "--euid", "--uid"].contains(word));
        return if selects_by_user { vec![KillTarget::AnyProcess] } else { Vec::new() };
    };
    if call.has_flag('v', "--inverse") {
        return vec![KillTarget::AnyProcess];
    }
    let case = if call.has_flag('i', "--ignore-case") { "(?i)" } else { "" };
    let (open, close) = if call.has_flag('x', "--exact") { ("^(", ")$") } else { ("", "") };
    let text = if call.has_flag('f', "--full") { Text::CommandLine } else { Text::Name };
    let selection = Selection::of(&format!("{case}{open}{pattern}{close}"), text);
    vec![Selection { only_newest: call.has_flag('n', "--newest"), ..selection }.into()]
}

pub(super) fn by_name(call: &Call<'_>) -> Vec<KillTarget> {
    let names = call.operands(&["-s", "-u", "-o", "-y", "--signal", "--user"]);
    if names.is_empty() && call.has_flag('u', "--user") {
        return vec![KillTarget::AnyProcess];
    }
    let as_pattern = call.has_flag('r', "--regexp");
    names.into_iter().map(|name| if as_pattern { matching(name, Text::Name) } else { named(name) }).collect()
}

pub(super) fn by_fuser(call: &Call<'_>) -> Vec<KillTarget> {
    let in_tcp = call.words.contains(&"tcp");
    let mut targets = Vec::new();
    for word in call.operands(&[]) {
        match word.strip_suffix("/tcp") {
            Some(port) => targets.extend(ports(port)),
            None if in_tcp => targets.extend(ports(word)),
            None => {}
        }
    }
    targets
}

/// A file whose path is not known is left out.
fn pid_files(call: &Call<'_>, paths: &[&str]) -> Vec<KillTarget> {
    paths.iter().filter_map(|path| folder::known_path(call.folder, path)).map(KillTarget::PidFile).collect()
}
