//! What a shell line would kill. This reads the line alone, and looks at no process.

use tenure_core::model::process::Pid;
use tenure_core::model::shell::{self, Simple, UNKNOWN};
use tenure_core::model::text::base_name;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum KillTarget {
    Port(u16),
    /// The processes whose name, or with `whole_line` whose command line, matches a regular expression.
    Matching {
        pattern: String,
        whole_line: bool,
    },
    Pid(Pid),
    /// Every process, or those on a port or with a name that only running the line would tell.
    AnyProcess,
}

/// The flags of `pgrep` and `pkill` that take a value, and still let the command match processes all over the machine.
const WIDE_FLAGS: [&str; 9] = ["-u", "-U", "-G", "-d", "-O", "-r", "--euid", "--uid", "--signal"];

pub(super) fn of_line(line: &str) -> Vec<KillTarget> {
    // Most lines name no program that kills, and need not be parsed.
    let bare: String = line.chars().filter(|c| !matches!(c, '\\' | '\'' | '"')).collect();
    if !["kill", "fuser"].iter().any(|word| bare.contains(word)) {
        return Vec::new();
    }
    let commands = shell::commands(line);
    let mut targets = Vec::new();
    for target in commands.iter().flat_map(|command| killed_by(command, &commands)) {
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    targets
}

fn killed_by(command: &Simple, all: &[Simple]) -> Vec<KillTarget> {
    if sends_no_signal(command) {
        return Vec::new();
    }
    // A package may be named with its version, as in `npx kill-port@2`.
    match command.program().split('@').next().unwrap_or_default() {
        "kill" => {
            let sources: Vec<&Simple> = command.sources.iter().map(|place| &all[*place]).collect();
            pids(command).chain(sources.iter().flat_map(|source| found_by(source, &sources, all))).collect()
        }
        "pkill" => by_pattern(command),
        "killall" => by_name(command),
        "killall5" => vec![KillTarget::AnyProcess],
        "fuser" if has_flag(command, 'k', "--kill") => by_fuser(command),
        "kill-port" | "killport" => operands(command, &[]).flat_map(ports).collect(),
        "fkill" => operands(command, &[])
            .flat_map(|word| word.strip_prefix(':').map_or_else(|| vec![named(word)], ports))
            .collect(),
        _ => Vec::new(),
    }
}

fn sends_no_signal(command: &Simple) -> bool {
    let words: Vec<&str> = command.texts().collect();
    words.iter().any(|word| matches!(*word, "-0" | "-l" | "-L" | "--list" | "--help" | "--version" | "--signal=0"))
        || words.windows(2).any(|pair| matches!(pair, ["-s" | "-n" | "--signal", "0"]))
}

/// The processes whose numbers `finder` prints, as narrowed by the filters among `chain`.
fn found_by(finder: &Simple, chain: &[&Simple], all: &[Simple]) -> Vec<KillTarget> {
    let is_after_finder = |filter: &&&Simple| filter.input.iter().any(|place| std::ptr::eq(&all[*place], finder));
    let filter = chain.iter().filter(is_after_finder).find_map(|filter| filter_pattern(filter));
    let by_port = |own: Vec<KillTarget>| match (own.is_empty(), &filter) {
        (false, _) => own,
        (true, Some((pattern, _))) if pattern.contains(|c: char| c.is_ascii_digit()) => ports(pattern),
        (true, _) => vec![KillTarget::AnyProcess],
    };
    let after_colons =
        || finder.texts().filter_map(|word| word.rsplit_once(':')).flat_map(|(_, tail)| ports(tail)).collect();
    match finder.program() {
        "pgrep" => by_pattern(finder),
        "pidof" => by_name(finder),
        "fuser" => by_fuser(finder),
        "lsof" if has_flag(finder, 'i', "-i") => by_port(after_colons()),
        "lsof" => match finder.texts().skip_while(|word| *word != "-c").nth(1) {
            Some(name) => vec![matching(name, false)],
            None => Vec::new(),
        },
        "ss" | "netstat" => by_port(after_colons()),
        "ps" => match (finder.texts().skip_while(|word| *word != "-C").nth(1), filter) {
            (Some(name), _) => vec![named(name)],
            (None, Some((pattern, flags))) => vec![matching(&format!("{flags}{pattern}"), true)],
            (None, None) => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The pattern of a command that selects lines, and its flags as a regular expression has them.
fn filter_pattern(filter: &Simple) -> Option<(String, &'static str)> {
    let valued: &[&str] = if filter.program() == "awk" { &["-F", "-m"] } else { &["-m"] };
    let first = operands(filter, valued).next()?;
    match filter.program() {
        "grep" | "egrep" | "rg" if !has_flag(filter, 'v', "--invert-match") => {
            Some((first.replace(r"\|", "|"), if has_flag(filter, 'i', "--ignore-case") { "(?i)" } else { "" }))
        }
        "awk" => first.split('/').nth(1).map(|pattern| (pattern.into(), "")),
        _ => None,
    }
}

fn pids(kill: &Simple) -> impl Iterator<Item = KillTarget> {
    let words: Vec<&str> = kill.texts().collect();
    let signal = match words[..] {
        ["-s" | "-n" | "--signal", ..] => 2,
        [first, ..] if first.starts_with('-') => 1,
        _ => 0,
    };
    words.into_iter().skip(signal).filter_map(|word| match word.parse::<Pid>().ok()? {
        -1 => Some(KillTarget::AnyProcess),
        // A negative number names a process group, which is judged by its leader.
        pid => pid.checked_abs().map(KillTarget::Pid),
    })
}

fn by_pattern(command: &Simple) -> Vec<KillTarget> {
    let narrow = [('P', "--parent"), ('g', "--pgroup"), ('s', "--session"), ('t', "--terminal"), ('F', "--pidfile")];
    if narrow.iter().any(|(short, long)| has_flag(command, *short, long)) {
        return Vec::new();
    }
    let Some(pattern) = operands(command, &WIDE_FLAGS).next() else {
        let selects_by_user = command.texts().any(|word| ["-u", "-U", "-G", "--euid", "--uid"].contains(&word));
        return if selects_by_user { vec![KillTarget::AnyProcess] } else { Vec::new() };
    };
    if has_flag(command, 'v', "--inverse") {
        return vec![KillTarget::AnyProcess];
    }
    let case = if has_flag(command, 'i', "--ignore-case") { "(?i)" } else { "" };
    let (open, close) = if has_flag(command, 'x', "--exact") { ("^(", ")$") } else { ("", "") };
    vec![matching(&format!("{case}{open}{pattern}{close}"), has_flag(command, 'f', "--full"))]
}

fn by_name(command: &Simple) -> Vec<KillTarget> {
    let as_pattern = has_flag(command, 'r', "--regexp");
    let names = operands(command, &["-s", "-u", "-o", "-y", "--signal", "--user"]);
    let targets: Vec<_> = names.map(|name| if as_pattern { matching(name, false) } else { named(name) }).collect();
    if targets.is_empty() && has_flag(command, 'u', "--user") { vec![KillTarget::AnyProcess] } else { targets }
}

fn by_fuser(command: &Simple) -> Vec<KillTarget> {
    let in_tcp = command.texts().any(|word| word == "tcp");
    let named_ports = operands(command, &[]).filter(|word| *word != "tcp");
    named_ports.filter_map(|word| word.strip_suffix("/tcp").or(in_tcp.then_some(word))).flat_map(ports).collect()
}

fn matching(pattern: &str, whole_line: bool) -> KillTarget {
    if pattern.contains(UNKNOWN) {
        KillTarget::AnyProcess
    } else {
        KillTarget::Matching { pattern: pattern.into(), whole_line }
    }
}

fn named(name: &str) -> KillTarget {
    // The kernel keeps only the first 15 bytes of a process's name.
    let name: String = base_name(name).chars().take(15).collect();
    matching(&format!("^{}$", regex_lite::escape(&name)), false)
}

/// The ports in `3000`, `3000,3001`, `3000-3005` or a pattern with numbers in it.
fn ports(text: &str) -> Vec<KillTarget> {
    const MAX_RANGE: usize = 64;
    if text.contains(UNKNOWN) {
        return vec![KillTarget::AnyProcess];
    }
    let range = |piece: &str| {
        let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    let pieces = text.split(|c: char| !c.is_ascii_digit() && c != '-');
    let ports: Vec<_> = pieces.filter_map(range).flatten().map(KillTarget::Port).take(MAX_RANGE + 1).collect();
    if ports.len() > MAX_RANGE { vec![KillTarget::AnyProcess] } else { ports }
}

fn has_flag(command: &Simple, short: char, long: &str) -> bool {
    // `-STOP` and `-sigterm` are signals, not clusters of flags.
    let is_cluster = |letters: &&str| letters.parse::<tenure_core::model::signal::Signal>().is_err();
    let has_short = |letters: &str| letters.chars().take_while(char::is_ascii_alphabetic).any(|letter| letter == short);
    command.texts().any(|word| {
        word.split('=').next() == Some(long) || word.strip_prefix('-').filter(is_cluster).is_some_and(has_short)
    })
}

fn operands<'a>(command: &'a Simple, valued: &'a [&str]) -> impl Iterator<Item = &'a str> {
    let (mut is_value, mut flags_ended) = (false, false);
    command.texts().filter(move |word| {
        let is_operand = flags_ended || !(is_value || word.starts_with('-'));
        (is_value, flags_ended) = (valued.contains(word), flags_ended || *word == "--");
        is_operand
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[track_caller]
    fn assert_targets(expected: &[KillTarget], lines: &[&str]) {
        let wrong: Vec<_> =
            lines.iter().map(|line| (line, of_line(line))).filter(|(_, targets)| targets != expected).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[test]
    fn a_port_is_followed_to_its_kill() {
        assert_targets(
            &[KillTarget::Port(3000)],
            &[
                "fuser -k 3000/tcp",
                "sudo -u web /usr/bin/fuser -KILL -kn tcp 3000",
                "npx -y kill-port@2 3000 && npm start",
                "kill -9 $(lsof -t -i:3000) 2>/dev/null || true",
                "kill \"`lsof -ti tcp:3000 -sTCP:LISTEN`\"",
                "lsof -ti :3000 | xargs -r kill -9",
                "lsof -ti :3000 | xargs -I {} sh -c 'kill {}'",
                "PORT=3000; pid=$(lsof -ti:$PORT); if [ -n \"$pid\" ]; then kill \"${pid}\"; fi",
                "for port in 3000; do for p in $(fuser $port/tcp); do kill $p; done; done",
                "ss -ltnp | grep ':3000 ' | grep -oP 'pid=\\K\\d+' | while read p; do kill $p; done",
                "while read p; do kill $p; done < <(lsof -ti:3000)",
                "netstat -tlnp | awk '/:3000/ {print $7}' | cut -d/ -f1 | xargs kill",
                "bash -lc \"cd web && (timeout 5 env A=1 fuser -k 3000/tcp &)\"",
                "bash <<'END'\nfuser -k 3000/tcp\nEND",
                "echo \"$(eval 'fu''ser -k' 3000/tcp; : kill)\"",
                "tenure run -- fuser -k 3000/tcp",
            ],
        );
    }

    #[test]
    fn a_name_is_followed_to_its_kill() {
        assert_targets(
            &[matching("next dev", true)],
            &[
                "pkill -9 -f 'next dev'",
                "p\\kill -STOP -u me --full next\\ dev",
                "kill $(pgrep -af \"next dev\")",
                "ps aux | grep -v grep | grep 'next dev' | awk '{print $2}' | xargs kill",
            ],
        );
        assert_targets(&[named("node")], &["killall -s TERM node", "kill $(pidof node)", "kill $(ps -C node -o pid=)"]);
    }

    #[test]
    fn a_target_that_cannot_be_told_is_any_process() {
        assert_targets(
            &[KillTarget::AnyProcess],
            &["kill -9 -1", "pkill -u me", "pkill --euid me", "pkill -f \"$APP\"", "fuser -k $PORT/tcp"],
        );
    }

    #[test]
    fn harmless_lines_aim_at_nothing() {
        assert_targets(
            &[],
            &[
                "echo 'pkill node; kill $(lsof -ti:3000)'",
                "git commit -m \"Don't pkill node\" # killall node",
                "cat > stop.sh <<'END'\npkill node\nEND",
                "grep -rn killall src | xargs echo",
                "lsof -ti:3000; fuser 3000/tcp; pgrep node; kill %1 $! $(cat app.pid)",
                "lsof -ti:3000 | kill $job",
                "kill -0 $(pgrep node); pkill -0 node; kill -l; kill -1 $pid",
                "pkill -P $$ node; pkill -F app.pid; command -v pkill node; man killall",
                "docker kill web; tmux kill-server; tenure port 3000 --release",
                "pkill 'node",
            ],
        );
    }

    #[test]
    fn a_line_past_the_limits_is_left_alone() {
        // A hook has the main thread's stack, which is four times a test's.
        std::thread::Builder::new().stack_size(8 << 20).spawn(try_the_limits).unwrap().join().unwrap();
    }

    fn try_the_limits() {
        let nested =
            |open: &str, close: &str, depth| format!("{}pkill node{}", open.repeat(depth), close.repeat(depth));
        assert_targets(&[matching("node", false)], &[&nested("echo $(", ")", 6), &nested("if ", "; then :; fi", 128)]);
        assert_targets(&[], &[&nested("echo $(", ")", 5000), &nested("eval ", "", 5000)]);
        assert_targets(&[], &[&format!("a=kill; {}", "a=$a$a; ".repeat(100))]);
        let (loops, ends) = (format!("for a in{}; do ", " $a".repeat(10)).repeat(12), "done; ".repeat(12));
        assert_targets(&[KillTarget::AnyProcess], &[&format!("a=node; {loops} pkill $a; {ends}")]);
        for (link, open, close) in [("a;", "", ""), ("a&&", "", ""), ("- ", "((", "))"), ("1?1:", "((", "))")] {
            let chain = |length| format!("pkill node\n{open}{}1{close}", link.repeat(length));
            assert_targets(&[matching("node", false)], &[&chain(if link == "a;" { 1000 } else { 20 })]);
            assert!(of_line(&chain(1024)).len() <= 1);
            assert_targets(&[], &[&chain(60_000)]);
        }
        let group = |lines| format!("pkill node\n{{ {}{} }}", "a;".repeat(1000), "a\n".repeat(lines));
        assert_targets(&[matching("node", false)], &[&group(2000)]);
        assert_targets(&[], &[&group(100_000)]);
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(1024))]

        #[test]
        fn no_line_panics(line in r#"(kill|pkill|lsof|xargs|sh -c|-[sf1]| |:3|é|\$\(|\$\{|<<|[-;|&(){}'"`\\$=\n]){0,24}"#) {
            prop_assert!(of_line(&line).is_empty() || line.contains("kill"));
        }
    }
}
