//! The commonest command lines, recognised without clap, because even one verb's parser adds a tenth to a short run.
//!
//! Any other line, and any line with a mistake in it, is left to clap.

mod run;

use std::ffi::OsString;

pub(super) use self::run::RunLine;
use crate::agents::client::Client;

#[derive(Debug, PartialEq)]
pub(super) enum Shortcut {
    Run(Box<RunLine>),
    Port { port: u16, json: bool },
    Hook(Client),
}

/// `words` start with the verb.
pub(super) fn recognise(words: &[OsString]) -> Option<Shortcut> {
    let (verb, rest) = words.split_first()?;
    match (verb.to_str()?, rest) {
        ("run", _) => Some(Shortcut::Run(Box::new(run::recognise(rest)?))),
        ("port", [number]) => port(number, false),
        ("port", [number, flag] | [flag, number]) if flag == "--json" => port(number, true),
        ("hook", [client]) => client.to_str()?.parse().ok().map(Shortcut::Hook),
        _ => None,
    }
}

fn port(number: &OsString, json: bool) -> Option<Shortcut> {
    let port = number.to_str()?.parse().ok().filter(|port| *port > 0)?;
    Some(Shortcut::Port { port, json })
}

/// Panics unless clap accepts the line too, and gives it the same meaning. `words` start with the program.
#[cfg(any(test, fuzzing))]
pub(super) fn assert_clap_agrees(shortcut: &Shortcut, words: &[OsString]) {
    use clap::FromArgMatches;

    let mut matches = super::parse(words).unwrap_or_else(|error| panic!("{words:?}: {error}"));
    let (verb, given) = matches.remove_subcommand().unwrap();
    let expected = match verb.as_str() {
        "run" => {
            let arguments = super::run::Arguments::from_arg_matches(&given).unwrap();
            Shortcut::Run(Box::new(RunLine { session: given.get_one("session").cloned(), arguments }))
        }
        "port" => Shortcut::Port { port: *given.get_one("port").unwrap(), json: given.get_flag("json") },
        _ => Shortcut::Hook(*given.get_one("client").unwrap()),
    };
    assert_eq!(*shortcut, expected, "{words:?}");
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every line that starts with `verb` and goes on with up to `length` of these `parts`.
    pub fn lines(verb: &str, parts: &[&str], length: usize) -> Vec<String> {
        let mut all = vec![verb.to_owned()];
        let mut shorter = 0..1;
        for _ in 0..length {
            for index in shorter.clone() {
                for part in parts {
                    all.push(format!("{} {part}", all[index]));
                }
            }
            shorter = shorter.end..all.len();
        }
        all
    }

    /// If it is, clap must agree with the shortcut.
    pub fn is_recognised(line: &str) -> bool {
        let words: Vec<OsString> = format!("tenure {line}").split(' ').map(OsString::from).collect();
        let Some(shortcut) = recognise(&words[1..]) else { return false };
        assert_clap_agrees(&shortcut, &words);
        true
    }

    #[test]
    fn a_shortcut_for_port_means_what_clap_would_say() {
        let mut lines = lines("port", &["80", "0", "-1", "65536", "", "--json", "--help", "--"], 3);
        lines.retain(|line| is_recognised(line));
        assert_eq!(lines, ["port 80", "port 80 --json", "port --json 80"]);
    }

    #[test]
    fn a_shortcut_for_hook_means_what_clap_would_say() {
        let mut lines = lines("hook", &["claude", "codex", "other", "", "--help", "--"], 2);
        lines.retain(|line| is_recognised(line));
        assert_eq!(lines, ["hook claude", "hook codex"]);
    }
}
