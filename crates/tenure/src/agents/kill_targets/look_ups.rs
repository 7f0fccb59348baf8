//! Which processes a command such as `pgrep`, `lsof` or `ps` finds.

use tenure_core::model::shell::{Simple, UNKNOWN, folder};

use super::call::Call;
use super::selection::{Selection, Text, matching, named};
use super::{KillTarget, numbers, ports};

/// The flags of `pgrep` and `pkill` that take a value, and still let the command match processes all over the machine.
const WIDE_FLAGS: [&str; 9] = ["-u", "-U", "-G", "-d", "-O", "-r", "--euid", "--uid", "--signal"];
/// Those that choose the relatives of one process.
const RELATIVE_FLAGS: [&str; 6] = ["-P", "--parent", "-g", "--pgroup", "-s", "--session"];

/// A command that selects lines.
struct Filter {
    pattern: String,
    is_inverted: bool,
}

/// The processes whose numbers other commands of the line give to `kill`.
pub(super) fn found_for(kill: &Simple, all: &[Simple]) -> Vec<KillTarget> {
    let mut targets = Vec::new();
    for place in &kill.sources {
        let after = kill.sources.iter().map(|later| &all[*later]).filter(|later| later.input.contains(place));
        targets.extend(found_by(&Call::of(&all[*place]), || after.filter_map(filter_of).collect()));
    }
    targets
}

fn found_by(finder: &Call<'_>, filters: impl FnOnce() -> Vec<Filter>) -> Vec<KillTarget> {
    match finder.program.as_str() {
        "pgrep" if finder.has_flag('a', "--list-full") || finder.has_flag('l', "--list-name") => {
            match &by_pattern(finder)[..] {
                [KillTarget::Matching(selection)] => vec![narrowed(selection.clone(), &filters())],
                others => others.to_vec(),
            }
        }
        "pgrep" => by_pattern(finder),
        "pidof" => by_name(finder),
        "fuser" => by_fuser(finder),
        "lsof" if finder.has_flag('i', "-i") => by_port(finder, &filters()),
        "lsof" => Vec::from_iter(finder.value(&["-c"]).map(|name| matching(name, Text::Name))),
        "ss" | "netstat" => by_port(finder, &filters()),
        "ps" => by_ps(finder, &filters()),
        "tenure" if finder.words.first() == Some(&"port") => finder.operands(&[]).into_iter().flat_map(ports).collect(),
        "echo" => finder.operands(&[]).into_iter().flat_map(numbers).collect(),
        "cat" => finder.operands(&[]).into_iter().filter_map(|path| pid_file(finder, path)).collect(),
        _ => Vec::new(),
    }
}

fn filter_of(command: &Simple) -> Option<Filter> {
    let call = Call::of(command);
    match call.program.as_str() {
        "grep" | "egrep" | "rg" | "findstr" if !call.has_flag('o', "--only-matching") => {
            let is_fixed = call.has_flag('F', "--fixed-strings");
            let as_regex = |text: &str| if is_fixed { regex_lite::escape(text) } else { text.replace(r"\|", "|") };
            let pattern = patterns_of(&call).into_iter().map(as_regex).reduce(|all, next| format!("{all}|{next}"))?;
            let case = if call.has_flag('i', "--ignore-case") { "(?i)" } else { "" };
            Some(Filter { pattern: format!("{case}{pattern}"), is_inverted: call.has_flag('v', "--invert-match") })
        }
        "awk" => {
            let (before, rest) = call.operands(&["-F", "-v"]).first()?.split_once('/')?;
            let is_inverted = before.trim_end().trim_end_matches('~').ends_with('!');
            Some(Filter { pattern: rest.split('/').next()?.into(), is_inverted })
        }
        _ => None,
    }
}

/// A filter reads its input and no file, so with `-e` each operand is a pattern.
fn patterns_of<'a>(grep: &Call<'a>) -> Vec<&'a str> {
    let mut patterns = grep.operands(&["-m", "-A", "-B", "-C"]);
    if !grep.has_flag('e', "--regexp") {
        patterns.truncate(1);
    }
    for word in &grep.words {
        let joined = word.strip_prefix("--regexp=").or(word.strip_prefix("-e"));
        patterns.extend(joined.filter(|pattern| !pattern.is_empty()));
    }
    patterns
}

fn narrowed(mut selection: Selection, filters: &[Filter]) -> KillTarget {
    for Filter { pattern, is_inverted } in filters {
        selection = if *is_inverted { selection.unless(pattern) } else { selection.and(pattern, Text::Listing) };
    }
    selection.into()
}

fn by_port(finder: &Call<'_>, filters: &[Filter]) -> Vec<KillTarget> {
    let after_colons = finder.words.iter().filter_map(|word| word.rsplit_once(':'));
    let own: Vec<_> = after_colons.flat_map(|(_, tail)| ports(tail)).collect();
    if !own.is_empty() {
        return own;
    }
    let has_port = |pattern: &str| pattern.contains(|c: char| c.is_ascii_digit() || c == UNKNOWN);
    match filters.iter().find(|filter| !filter.is_inverted && has_port(&filter.pattern)) {
        Some(filter) => ports(&filter.pattern),
        None => vec![KillTarget::AnyProcess],
    }
}

fn by_ps(ps: &Call<'_>, filters: &[Filter]) -> Vec<KillTarget> {
    if let Some(name) = ps.value(&["-C"]) {
        return vec![named(name)];
    }
    // The parent or the group of a process is taken to be whose that process is.
    let relatives: Vec<_> = ps.operands(&["-u", "-U"]).into_iter().flat_map(numbers).collect();
    if !relatives.is_empty() {
        return relatives;
    }
    if filters.iter().any(|filter| !filter.is_inverted) {
        return vec![narrowed(Selection::default(), filters)];
    }
    if is_wide(ps) { vec![KillTarget::AnyProcess] } else { Vec::new() }
}

/// Whether `ps` lists all processes, or all of a user's.
fn is_wide(ps: &Call<'_>) -> bool {
    let is_wide_for_bsd = |word: &&str| word.chars().all(|c| c.is_ascii_alphabetic()) && word.contains(['a', 'x']);
    // In `ps -up PID`, the `u` only chooses the columns.
    let is_by_user = (ps.has_flag('u', "--user") || ps.has_flag('U', "--User")) && !ps.has_flag('p', "--pid");
    is_by_user
        || "eAax".chars().any(|flag| ps.has_flag(flag, "--deselect"))
        || ps.words.first().is_some_and(is_wide_for_bsd)
}

pub(super) fn by_pattern(call: &Call<'_>) -> Vec<KillTarget> {
    if let Some(path) = call.value(&["-F", "--pidfile"]) {
        return Vec::from_iter(pid_file(call, path));
    }
    if let Some(relative) = call.value(&RELATIVE_FLAGS) {
        return numbers(relative);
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

/// `None` if the path is not known.
fn pid_file(call: &Call<'_>, path: &str) -> Option<KillTarget> {
    let path = folder::join(call.folder?, path);
    (!path.contains(UNKNOWN)).then_some(KillTarget::PidFile(path))
}
