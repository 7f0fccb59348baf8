//! What is picked from the tables that `ps`, `lsof`, `ss` and `netstat` print.

use tenure_core::model::shell::UNKNOWN;

use super::call::Call;
use super::filters::Filter;
use super::selection::{Selection, Text, matching, named};
use super::{KillTarget, Relative, groups, numbers, ports, sessions};

pub(super) fn narrowed(mut selection: Selection, filters: &[Filter]) -> Selection {
    for Filter { pattern, is_inverted, .. } in filters.iter().filter(|filter| !filter.extracts) {
        selection = if *is_inverted {
            selection.unless(pattern)
        } else {
            selection.and(&anchored_at_columns(pattern), Text::Listing)
        };
    }
    selection
}

/// The order of a table's columns is not known, so `^` and `$` may be at the edge of any.
fn anchored_at_columns(pattern: &str) -> String {
    let (mut widened, mut previous) = (String::new(), ' ');
    for c in pattern.chars() {
        match c {
            '^' if !matches!(previous, '\\' | '[') => widened += r"(?:^|\s)",
            '$' if previous != '\\' => widened += r"(?:$|\s)",
            _ => widened.push(c),
        }
        previous = c;
    }
    widened
}

pub(super) fn by_lsof(lsof: &Call<'_>, filters: &[Filter]) -> Vec<KillTarget> {
    if lsof.has_flag('i', "-i") {
        return by_port(lsof, filters);
    }
    if let Some(name) = lsof.value(&["-c"]) {
        return vec![matching(name, Text::Name)];
    }
    let lists_all = lsof.operands(&["-u"]).is_empty() && !lsof.has_flag('p', "-p");
    if lists_all { by_port(lsof, filters) } else { Vec::new() }
}

pub(super) fn by_port(finder: &Call<'_>, filters: &[Filter]) -> Vec<KillTarget> {
    let after_colons = finder.words.iter().filter_map(|word| word.rsplit_once(':'));
    let own: Vec<_> = after_colons.flat_map(|(_, tail)| ports(tail)).collect();
    if !own.is_empty() {
        return own;
    }
    let mut may_pick_a_port = false;
    for filter in filters.iter().filter(|filter| !filter.is_inverted) {
        // This is how the PID is cut out of the line.
        let pattern = filter.pattern.replace("[0-9]+", " ").replace("[0-9]*", " ");
        if pattern.contains(UNKNOWN) || spells_out_ports(&pattern) {
            return ports(&pattern);
        }
        may_pick_a_port |= !filter.extracts && pattern.contains(|c: char| c.is_ascii_digit());
    }
    if may_pick_a_port {
        vec![KillTarget::Listeners(narrowed(Selection::default(), filters))]
    } else {
        vec![KillTarget::AnyProcess]
    }
}

/// Whether each alternative has a number, and each number is a whole port. That saves a search for every listener.
fn spells_out_ports(pattern: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut numbers = pattern.split(|c| !is_digit(c)).filter(|number| !number.is_empty());
    numbers.all(|number| number.len() >= 4)
        && !pattern.contains('[')
        && pattern.split('|').all(|alternative| alternative.contains(is_digit))
}

/// `given` finds the processes whose numbers other commands give to this `ps`.
pub(super) fn by_ps(ps: &Call<'_>, filters: &[Filter], given: impl FnOnce() -> Vec<KillTarget>) -> Vec<KillTarget> {
    let mut listed = listed_by_ps(ps, filters);
    let has_column = |name: &str| ps.words.iter().any(|word| columns_in(word).any(|column| column == name));
    // A table of all processes has its other columns to be searched, and not to be killed.
    if is_wide(ps) && has_column("pid") {
        return listed;
    }
    let columns = [("ppid", Relative::Parent), ("pgid", Relative::Group), ("sid", Relative::Session)];
    if let Some((_, relative)) = columns.into_iter().find(|(name, _)| has_column(name)) {
        let subjects = [listed.clone(), given()].concat();
        listed.extend(subjects.into_iter().map(|subject| KillTarget::RelativeOf(relative, subject.into())));
    }
    listed
}

/// The names in a word such as `pid=,ppid=` or `-oppid=`.
fn columns_in(word: &str) -> impl Iterator<Item = &str> {
    word.trim_start_matches("-o").split([',', '=', ' '])
}

fn listed_by_ps(ps: &Call<'_>, filters: &[Filter]) -> Vec<KillTarget> {
    if let Some(name) = ps.value(&["-C"]) {
        return vec![named(name)];
    }
    // With `-g`, Linux lists a session and macOS a group.
    if let Some(ids) = ps.value(&["-g", "-s", "--sid"]) {
        return [groups(ids), sessions(ids)].concat();
    }
    // The children of a process are taken to be whose that process is.
    let pids: Vec<_> = ps.operands(&["-u", "-U"]).into_iter().flat_map(numbers).collect();
    if !pids.is_empty() {
        return pids;
    }
    if filters.iter().any(|filter| !filter.is_inverted && !filter.extracts) {
        return vec![narrowed(Selection::default(), filters).into()];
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
