//! The fuzz target for the command lines that are read without clap.

use std::ffi::OsString;

use tenure_sys::testing::Target;

use super::shortcut::{self, RunLine, Shortcut};
use super::{failure, verbs};

/// The input is the words after `tenure`, with a space between each two.
pub(crate) const WORDS: Target = Target {
    name: "flags",
    seeds: &[
        "run --name web --timeout 10m -q -- sh -c true",
        "run --events=a --json --bad 1 true --events b",
        "port --json 80",
        "hook claude",
        "session run --events a -- true",
    ],
    check: |input, _| {
        let text = String::from_utf8_lossy(input);
        let words: Vec<OsString> = ["tenure"].into_iter().chain(text.split(' ')).map(OsString::from).collect();
        if let Some(shortcut) = shortcut::recognise(&words[1..]) {
            compare_with_clap(shortcut, &words);
        }
        if let Some(verb) = words[1].to_str().and_then(verbs::verb) {
            let flags = failure::before_command(verbs::root().subcommand(verb), &words);
            assert!(flags.iter().all(|word| word != "--"), "the command's flags were taken for Tenure's");
            failure::events_among(flags);
        }
    },
};

fn compare_with_clap(shortcut: Shortcut<'_>, words: &[OsString]) {
    let (_, given) = verbs::parse(words).unwrap().remove_subcommand().unwrap();
    match shortcut {
        Shortcut::Run(found) => {
            let command: Vec<OsString> = given.get_many("command").unwrap().cloned().collect();
            let (name, timeout) = (given.get_one("name").cloned(), given.get_one("timeout").copied());
            assert_eq!(found, RunLine { name, timeout, quiet: given.get_flag("quiet"), command: &command });
        }
        Shortcut::Port { port, json } => {
            assert_eq!((Some(&port), json), (given.get_one("port"), given.get_flag("json")))
        }
        Shortcut::Hook(client) => assert_eq!(given.get_one("client"), Some(&client)),
    }
}

#[test]
fn the_seeds_pass() {
    WORDS.check_seeds();
}
