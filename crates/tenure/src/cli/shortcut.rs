//! The commonest command lines, recognised without building the parser, which takes a sixth of a run.
//!
//! Anything else is the parser's, and so is every mistake.

use std::ffi::OsString;
use std::time::Duration;

use tenure_core::model::time::parse_duration;

use crate::agents::client::Client;

#[derive(Debug, PartialEq)]
pub(super) enum Shortcut<'a> {
    Run { timeout: Option<Duration>, command: &'a [OsString] },
    Port { port: u16, json: bool },
    Hook(Client),
}

/// `words` start with the verb.
pub(super) fn recognise(words: &[OsString]) -> Option<Shortcut<'_>> {
    let (verb, rest) = words.split_first()?;
    match (verb.to_str()?, rest) {
        ("run", [dashes, command @ ..]) if dashes == "--" => run(None, command),
        ("run", [flag, timeout, dashes, command @ ..]) if flag == "--timeout" && dashes == "--" => {
            run(Some(parse_duration(timeout.to_str()?).ok()?), command)
        }
        ("port", [number]) => port(number, false),
        ("port", [number, flag] | [flag, number]) if flag == "--json" => port(number, true),
        ("hook", [client]) => client.to_str()?.parse().ok().map(Shortcut::Hook),
        _ => None,
    }
}

fn run(timeout: Option<Duration>, command: &[OsString]) -> Option<Shortcut<'_>> {
    (!command.is_empty()).then_some(Shortcut::Run { timeout, command })
}

fn port(number: &OsString, json: bool) -> Option<Shortcut<'static>> {
    let port = number.to_str()?.parse().ok().filter(|port| *port > 0)?;
    Some(Shortcut::Port { port, json })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORDS: [&str; 14] =
        ["run", "port", "hook", "--", "--timeout", "--json", "--help", "claude", "10m", "80", "0", "-1", "65536", ""];

    /// The verb, the command, the timeout, and the port with `--json`.
    type Meaning = (String, Vec<OsString>, Option<Duration>, Option<(u16, bool)>);

    /// What the parser makes of a command line that has none but a shortcut's flags.
    fn parsed(words: &[OsString]) -> Meaning {
        let all = std::iter::once("tenure".into()).chain(words.iter().cloned());
        let matches = super::super::command().try_get_matches_from(all).unwrap();
        let (verb, given) = matches.subcommand().unwrap();
        let command = given.try_get_many("command").ok().flatten().into_iter().flatten().cloned().collect();
        let port = given.try_get_one("port").ok().flatten().map(|port| (*port, given.get_flag("json")));
        (verb.into(), command, given.try_get_one("timeout").ok().flatten().copied(), port)
    }

    #[test]
    fn a_shortcut_means_what_the_parser_would_say() {
        let mut lines = vec![Vec::<OsString>::new()];
        let mut recognised = 0;
        for _ in 0..5 {
            let longer = |line: &Vec<OsString>| WORDS.map(|word| [&line[..], &[word.into()]].concat());
            lines = lines.iter().flat_map(longer).filter(|line| WORDS[..3].iter().any(|it| line[0] == *it)).collect();
            // Every command is alike after its second word.
            for line in lines.iter().filter(|line| line.len() < 5 || line[1] != "--") {
                let expected = match recognise(line) {
                    Some(Shortcut::Run { timeout, command }) => ("run".into(), command.to_vec(), timeout, None),
                    Some(Shortcut::Port { port, json }) => ("port".into(), Vec::new(), None, Some((port, json))),
                    Some(Shortcut::Hook(_)) => ("hook".into(), Vec::new(), None, None),
                    None => continue,
                };
                assert_eq!(parsed(line), expected, "{line:?}");
                recognised += 1;
            }
        }
        assert!(recognised > 200, "{recognised}");
    }
}
