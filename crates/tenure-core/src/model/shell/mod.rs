//! Reading shell text without running it. There is a reader for each question:
//!
//! - [`commands()`]: which commands a line might run, and what flows into each.
//! - `steps`: what a line's exit status says about each command in it.
//! - [`script`]: which commands a whole script has, and on which lines.

mod backticks;
mod commands;
mod embedded;
pub mod folder;
mod heredocs;
pub(crate) mod interactive;
mod parser;
pub mod script;
pub(crate) mod steps;
mod syntax;

pub use self::commands::{Simple, Start, commands, commands_from};
use super::text::shell_word;

/// No more commands of one line are read.
const MAX_COMMANDS: usize = 1024;
/// The limit on the nesting of `sh -c` and `eval`.
const MAX_NESTING: usize = 4;
/// The limit on all the text that variables add. Each assignment or loop can multiply it.
const MAX_EXPANSION: usize = 1 << 20;

/// Stands in a word for text that only running the line would give.
pub const UNKNOWN: char = '\u{fffd}';
pub const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];

/// Programs that run the rest of their arguments, each with its flags that take a value.
const WRAPPERS: [(&str, &[&str]); 17] = [
    ("sudo", &["-u", "-g"]),
    ("doas", &["-u"]),
    ("env", &["-u", "-C"]),
    ("nice", &["-n"]),
    ("timeout", &["-s", "-k"]),
    ("xargs", &["-I", "-n", "-P", "-L", "-d", "-s"]),
    ("npx", &["-p"]),
    ("exec", &["-a"]),
    ("bunx", &[]),
    ("pnpx", &[]),
    ("nohup", &[]),
    ("setsid", &[]),
    ("stdbuf", &[]),
    ("time", &[]),
    ("command", &[]),
    ("builtin", &[]),
    ("busybox", &[]),
];

/// The words of a line that needs no shell.
pub fn plain_words(line: &str) -> Option<Vec<String>> {
    let words: Vec<_> = line.trim().split(' ').filter(|word| !word.is_empty()).map(String::from).collect();
    let is_plain = |word: &String| shell_word(word) == *word;
    (!words.first()?.contains('=') && words.iter().all(is_plain)).then_some(words)
}

/// Whether an option of a shell is `-c`, alone or joined with others as in `-ec`.
fn is_dash_c(option: &str) -> bool {
    option.starts_with('-') && !option.starts_with("--") && option.contains('c')
}
