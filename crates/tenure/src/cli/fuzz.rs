//! The fuzz target for the command lines that are read without clap.

use std::ffi::OsString;

use tenure_sys::testing::Target;

use super::{failure, shortcut, verbs};

/// The input is the words after `tenure`, with a space between each two.
pub(crate) const WORDS: Target = Target {
    name: "flags",
    seeds: &[
        "run --name web --timeout 10m -q -- sh -c true",
        "run --session=s --label a=b --keep tmux=1h --fence --ok-codes 1,2 --cpus 0.5 --slot x=2 true",
        "run --events=a --json --bad 1 true --events b",
        "port --json 80",
        "hook claude",
        "session run --events a -- true",
    ],
    check: |input, _| {
        let text = String::from_utf8_lossy(input);
        let words: Vec<OsString> = ["tenure"].into_iter().chain(text.split(' ')).map(OsString::from).collect();
        if let Some(shortcut) = shortcut::recognise(&words[1..]) {
            shortcut::assert_clap_agrees(&shortcut, &words);
        }
        if let Some(verb) = words[1].to_str().and_then(verbs::verb) {
            let flags = failure::before_command(verbs::root().subcommand(verb), &words);
            assert!(flags.iter().all(|word| word != "--"), "the command's flags were taken for Tenure's");
            failure::events_among(flags);
        }
    },
};

#[test]
fn the_seeds_pass() {
    WORDS.check_seeds();
}
