//! The commands of a shell script, with those that it gives to another shell, and the calls that could not be read.

use tenure_core::model::shell::script::{self, Unread};

use super::{Command, RUNNER};

/// The limit for scripts that are given to `sh -c` or `eval` inside one another.
const MAX_NESTING: u32 = 16;

pub(super) fn commands(text: &str, first_line: usize) -> Vec<Command> {
    let mut found = Vec::new();
    add_script(text, first_line, 0, &mut found);
    found
}

fn add_script(text: &str, first_line: usize, nesting: u32, found: &mut Vec<Command>) {
    if nesting > MAX_NESTING {
        return found.push(unread_call(first_line));
    }
    let script = script::read(text, first_line);
    for command in script.commands {
        for pair in command.words.windows(2) {
            let takes_a_script = pair[0] == "eval" || (pair[0].starts_with('-') && pair[0].ends_with('c'));
            if takes_a_script && pair[1].contains(RUNNER) {
                add_script(&pair[1], command.line, nesting + 1, found);
            }
        }
        found.push(Command { line: command.line, words: command.words, stored: command.is_array, unread: false });
    }
    for unread in &script.unread {
        add_unread(unread, found);
    }
}

/// Each line that names the runner is marked as unread. It is also read alone, which may show a plain escape.
fn add_unread(unread: &Unread, found: &mut Vec<Command>) {
    for (line, text) in joined_lines(unread) {
        if !text.contains(RUNNER) || text.trim_start().starts_with('#') {
            continue;
        }
        for command in script::read(&text, line).commands {
            // The line may be a part of an array, which has more options on other lines.
            found.push(Command { line, words: command.words, stored: true, unread: false });
        }
        found.push(unread_call(line));
    }
}

fn unread_call(line: usize) -> Command {
    Command { line, unread: true, ..Command::default() }
}

/// The lines with their numbers. One that ends with a backslash is joined to the next, unless it is a comment.
fn joined_lines(unread: &Unread) -> Vec<(usize, String)> {
    let mut joined: Vec<(usize, String)> = Vec::new();
    for (index, line) in unread.text.lines().enumerate() {
        match joined.last_mut() {
            Some((_, last)) if last.ends_with('\\') && !last.trim_start().starts_with('#') => {
                last.pop();
                last.push_str(line);
            }
            _ => joined.push((unread.first_line + index, line.into())),
        }
    }
    joined
}
