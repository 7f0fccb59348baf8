//! Telling from its arguments whether a process is a shell that takes lines from a user.

use crate::model::text::base_name;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"];
const FLAGS_WITH_VALUE: [&str; 6] = ["--rcfile", "--init-file", "-o", "+o", "-O", "+O"];

/// A shell with no script and no `-c` is interactive if it has `-i`, or if its input is a terminal.
pub(crate) fn is_interactive(arguments: &[String], reads_terminal: bool) -> bool {
    let Some((program, rest)) = arguments.split_first() else { return false };
    // The name of a login shell starts with a dash.
    if !SHELLS.contains(&base_name(program).trim_start_matches('-')) {
        return false;
    }
    let (mut words, mut has_flag) = (rest.iter(), false);
    while let Some(word) = words.next() {
        if FLAGS_WITH_VALUE.contains(&word.as_str()) {
            words.next();
        } else if word.starts_with("--") {
            has_flag |= word == "--interactive";
        } else if word.starts_with(['-', '+']) && !word.contains('c') {
            has_flag |= word.starts_with('-') && word.contains('i');
        } else {
            return false;
        }
    }
    has_flag || reads_terminal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_with_a_script_or_a_line_is_not_interactive() {
        let ask = |line: &str, reads_terminal| {
            is_interactive(&Vec::from_iter(line.split(' ').map(String::from)), reads_terminal)
        };
        for line in ["bash -i", "/bin/sh -li", "bash --norc --rcfile init.sh -i", "zsh -o vi --interactive"] {
            assert!(ask(line, false), "{line}");
        }
        for line in ["bash", "-bash", "/bin/zsh -l"] {
            assert!(ask(line, true) && !ask(line, false), "{line}");
        }
        for line in ["bash -ic make", "bash -i test.sh", "sh -c true", "bash -- test.sh", "python3 -i"] {
            assert!(!ask(line, true), "{line}");
        }
    }
}
