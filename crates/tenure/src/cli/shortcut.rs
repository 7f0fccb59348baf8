//! The commonest command lines, recognised without clap, because even one verb's parser adds to a short run.
//!
//! Any other line, and any line with a mistake in it, is left to clap.

use std::ffi::OsString;
use std::time::Duration;

use tenure_core::model::names::Name;
use tenure_core::model::time::parse_duration;

use crate::agents::client::Client;

#[derive(Debug, PartialEq)]
pub(super) enum Shortcut<'a> {
    Run(RunLine<'a>),
    Port { port: u16, json: bool },
    Hook(Client),
}

/// `run [--name NAME] [--timeout DURATION] [--quiet] -- COMMAND…`, with the flags in any order.
#[derive(Debug, Default, PartialEq)]
pub(super) struct RunLine<'a> {
    pub name: Option<Name>,
    pub timeout: Option<Duration>,
    pub quiet: bool,
    pub command: &'a [OsString],
}

/// `words` start with the verb.
pub(super) fn recognise(words: &[OsString]) -> Option<Shortcut<'_>> {
    let (verb, rest) = words.split_first()?;
    match (verb.to_str()?, rest) {
        ("run", _) => run(rest).map(Shortcut::Run),
        ("port", [number]) => port(number, false),
        ("port", [number, flag] | [flag, number]) if flag == "--json" => port(number, true),
        ("hook", [client]) => client.to_str()?.parse().ok().map(Shortcut::Hook),
        _ => None,
    }
}

fn run(words: &[OsString]) -> Option<RunLine<'_>> {
    let mut line = RunLine::default();
    let mut words = words.iter();
    loop {
        // clap refuses a flag that is given twice, so each is taken only once here.
        match words.next()?.to_str()? {
            "--name" if line.name.is_none() => line.name = Some(value(words.next()?)?.parse().ok()?),
            "--timeout" if line.timeout.is_none() => line.timeout = Some(parse_duration(value(words.next()?)?).ok()?),
            "--quiet" | "-q" if !line.quiet => line.quiet = true,
            "--" if !words.as_slice().is_empty() => return Some(RunLine { command: words.as_slice(), ..line }),
            _ => return None,
        }
    }
}

/// The value of a flag, unless clap might take it for another flag.
fn value(word: &OsString) -> Option<&str> {
    word.to_str().filter(|text| !text.starts_with('-'))
}

fn port(number: &OsString, json: bool) -> Option<Shortcut<'static>> {
    let port = number.to_str()?.parse().ok().filter(|port| *port > 0)?;
    Some(Shortcut::Port { port, json })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every line that starts with `verb` and goes on with up to `length` of these `parts`.
    fn lines(verb: &str, parts: &[&str], length: usize) -> Vec<Vec<OsString>> {
        let mut all = vec![vec![OsString::from(verb)]];
        let mut shorter = 0..1;
        for _ in 0..length {
            for index in shorter.clone() {
                for part in parts {
                    let mut line = all[index].clone();
                    line.extend(part.split(' ').map(OsString::from));
                    all.push(line);
                }
            }
            shorter = shorter.end..all.len();
        }
        all
    }

    /// What clap makes of the verb's flags. It must accept the line.
    fn parsed(line: &[OsString]) -> clap::ArgMatches {
        let words = [&["tenure".into()], line].concat();
        let mut matches = super::super::parse(&words).unwrap_or_else(|error| panic!("{line:?}: {error}"));
        matches.remove_subcommand().unwrap().1
    }

    #[test]
    fn a_shortcut_for_run_means_what_clap_would_say() {
        let parts = ["--name", "--name web", "--timeout", "--timeout 10m", "--quiet", "-q", "--", "-- true", "-1", ""];
        let mut with_every_flag = 0;
        for line in lines("run", &parts, 4) {
            let Some(Shortcut::Run(found)) = recognise(&line) else { continue };
            let given = parsed(&line);
            let command: Vec<OsString> = given.get_many("command").unwrap().cloned().collect();
            let expected = RunLine {
                name: given.get_one("name").cloned(),
                timeout: given.get_one("timeout").copied(),
                quiet: given.get_flag("quiet"),
                command: &command,
            };
            assert_eq!(found, expected, "{line:?}");
            with_every_flag += usize::from(found.name.is_some() && found.timeout.is_some() && found.quiet);
        }
        // Three flags have six orders, and `--quiet` has two spellings.
        assert_eq!(with_every_flag, 12);
    }

    #[test]
    fn a_shortcut_for_port_means_what_clap_would_say() {
        let mut recognised = 0;
        for line in lines("port", &["80", "0", "-1", "65536", "", "--json", "--help", "--"], 3) {
            let Some(Shortcut::Port { port, json }) = recognise(&line) else { continue };
            let given = parsed(&line);
            assert_eq!((Some(&port), json), (given.get_one("port"), given.get_flag("json")), "{line:?}");
            recognised += 1;
        }
        assert_eq!(recognised, 3);
    }

    #[test]
    fn a_shortcut_for_hook_means_what_clap_would_say() {
        let mut recognised = 0;
        for line in lines("hook", &["claude", "codex", "other", "", "--help", "--"], 2) {
            let Some(Shortcut::Hook(client)) = recognise(&line) else { continue };
            assert_eq!(parsed(&line).get_one("client"), Some(&client), "{line:?}");
            recognised += 1;
        }
        assert_eq!(recognised, 2);
    }
}
