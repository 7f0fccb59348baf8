//! Enough of the shell's grammar to find simple commands and their words.

use std::collections::HashMap;

use super::{Command, MAX_NESTING, RUNNER, UNKNOWN};

/// `a=$a$a` doubles with each line.
const MAX_VALUE: usize = 4096;

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    line: usize,
    nesting: u32,
    /// Only those that are surely set.
    variables: HashMap<String, String>,
    /// How many `if`, `case` and loops are open.
    branches: u32,
    /// The command follows `&&` or `||`.
    is_conditional: bool,
    here_documents: Vec<String>,
    found: Vec<Command>,
}

#[derive(Default)]
struct Draft {
    command: Command,
    word: Option<String>,
    /// The word is the target of a redirection; with `true`, the end mark of a here-document.
    redirect: Option<bool>,
}

/// `line` is the number of the first.
pub(super) fn commands(text: &str, line: usize, nesting: u32) -> Vec<Command> {
    let mut reader = Reader { rest: text, line, nesting, ..Reader::default() };
    reader.variables.insert("SHELL".into(), "sh".into());
    reader.list(None);
    reader.found
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| !name.is_empty() && name.trim_end_matches('+').chars().all(is_name_char))
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<char> {
        let first = self.rest.chars().next()?;
        self.take(first.len_utf8());
        Some(first)
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        self.line += taken.matches('\n').count();
        taken
    }

    fn take_until(&mut self, is_end: impl FnMut(char) -> bool) -> &'a str {
        self.take(self.rest.find(is_end).unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest.starts_with(wanted) && self.next().is_some()
    }

    /// Reads commands up to `closer`.
    fn list(&mut self, closer: Option<char>) {
        let (mut draft, mut parentheses) = (Draft::default(), 0u32);
        loop {
            if draft.word.is_none() && draft.command.words.is_empty() {
                draft.command.line = self.line;
            }
            let Some(c) = self.next().filter(|c| Some(*c) != closer || parentheses > 0) else { break };
            match c {
                '#' if draft.word.is_none() => _ = self.take_until(|c| c == '\n'),
                '\\' => self
                    .next()
                    .filter(|c| *c != '\n')
                    .into_iter()
                    .for_each(|c| draft.word.get_or_insert_default().push(c)),
                '\'' => {
                    *draft.word.get_or_insert_default() += self.take_until(|c| c == '\'');
                    self.next();
                }
                '"' => *draft.word.get_or_insert_default() += &self.quoted(),
                '$' | '`' => {
                    for c in self.expansion(c).chars() {
                        if c == ' ' { self.end_word(&mut draft) } else { draft.word.get_or_insert_default().push(c) }
                    }
                }
                '<' | '>' => {
                    draft.word.take_if(|word| word.parse::<u8>().is_ok());
                    self.end_word(&mut draft);
                    let operator = self.take_until(|c| !"<>&-".contains(c));
                    draft.redirect = Some(c == '<' && matches!(operator, "<" | "<-"));
                }
                '(' if draft.word.as_ref().is_some_and(|word| word.ends_with('=')) => {
                    (draft.word, draft.command.stored) = (None, true);
                    parentheses += 1;
                }
                '\n' if draft.command.stored => self.end_word(&mut draft),
                '\n' | ';' | '&' | '|' | '(' | ')' => {
                    self.end_command(std::mem::take(&mut draft));
                    parentheses =
                        if c == ')' { parentheses.saturating_sub(1) } else { parentheses + u32::from(c == '(') };
                    self.is_conditional = matches!(c, '&' | '|') && self.eat(c);
                    if c == '\n' {
                        self.skip_here_documents();
                    }
                }
                _ if c.is_whitespace() => self.end_word(&mut draft),
                _ => draft.word.get_or_insert_default().push(c),
            }
        }
        self.end_command(draft);
    }

    fn skip_here_documents(&mut self) {
        // Without its end mark it was a shift, as in `((1 << n))`.
        for mark in std::mem::take(&mut self.here_documents) {
            let mut length = 0;
            let mut lines = self.rest.split_inclusive('\n').inspect(|line| length += line.len());
            if lines.any(|line| line.trim() == mark) {
                self.take(length);
            }
        }
    }

    fn quoted(&mut self) -> String {
        let mut text = String::new();
        while let Some(c) = self.next().filter(|c| *c != '"') {
            match c {
                '\\' => text.extend(self.next().filter(|c| *c != '\n')),
                '$' | '`' => text += &self.expansion(c),
                _ => text.push(c),
            }
        }
        text
    }

    fn expansion(&mut self, opener: char) -> String {
        let closer = if opener == '`' { Some('`') } else { self.eat('(').then_some(')') };
        if closer.is_some() {
            self.nested(|reader| reader.list(closer));
            return UNKNOWN.into();
        }
        let braced = self.eat('{');
        let name = self.take_until(|c| !is_name_char(c));
        let mut depth = 1;
        let modifier = match braced {
            true => self.take_until(|c| {
                depth += i32::from(c == '{') - i32::from(c == '}');
                depth == 0
            }),
            false => "",
        };
        if braced || (name.is_empty() && self.rest.starts_with(['@', '*', '#', '?', '$', '!'])) {
            self.next();
        }
        let fallback =
            modifier.strip_prefix(":-").or(modifier.strip_prefix(":=")).map(|it| it.trim_matches(['"', '\'']));
        let value = match (self.variables.get(name), fallback.filter(|it| !it.contains('$'))) {
            (Some(value), _) if modifier.is_empty() || (fallback.is_some() && !value.is_empty()) => value.clone(),
            (_, Some(fallback)) => fallback.into(),
            // The script stops here unless there is a value.
            _ if modifier.starts_with(":?") => format!("{name}{UNKNOWN}"),
            _ => return UNKNOWN.into(),
        };
        if modifier.starts_with(":=") || modifier.starts_with(":?") {
            self.assign(name, &value);
        }
        value
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.nesting < MAX_NESTING {
            let was_conditional = self.is_conditional;
            self.nesting += 1;
            read(self);
            (self.nesting, self.is_conditional) = (self.nesting - 1, was_conditional);
        }
    }

    fn end_word(&mut self, draft: &mut Draft) {
        let Some(word) = draft.word.take() else { return };
        match draft.redirect.take() {
            Some(true) if word.starts_with(|c: char| c.is_alphabetic() || c == '_') => self.here_documents.push(word),
            Some(_) => {}
            None => draft.command.words.push(word),
        }
    }

    fn assign(&mut self, name: &str, value: &str) {
        let is_sure = self.branches == 0 && !self.is_conditional;
        let was_set = self.variables.get(name).is_some_and(|old| !old.is_empty() && !old.contains(UNKNOWN));
        // One of two names is still a name. Options that only one branch gives may be missing.
        let is_choice = was_set && !value.is_empty() && !value.contains(['-', UNKNOWN]);
        if (is_sure || is_choice) && !name.ends_with('+') && value.len() <= MAX_VALUE {
            self.variables.insert(name.into(), value.into());
        } else {
            self.variables.remove(name.trim_end_matches('+'));
        }
    }

    fn end_command(&mut self, mut draft: Draft) {
        self.end_word(&mut draft);
        let mut command = draft.command;
        let mut keywords = 0;
        for word in &command.words {
            match word.as_str() {
                "if" | "while" | "until" => self.branches += 1,
                "fi" | "esac" | "done" => self.branches = self.branches.saturating_sub(1),
                "then" | "elif" | "else" | "do" | "!" | "{" | "local" | "export" | "readonly" | "declare" => {}
                _ => break,
            }
            keywords += 1;
        }
        command.words.drain(..keywords);
        self.branches += u32::from(command.words.first().is_some_and(|word| word == "for" || word == "case"));
        let assignments: Vec<_> = command.words.iter().map_while(|word| assignment(word)).collect();
        if assignments.len() == command.words.len() && !command.stored {
            return assignments.into_iter().for_each(|(name, value)| self.assign(name, value));
        }
        for pair in command.words.windows(2).filter(|pair| pair[1].contains(RUNNER) && self.nesting < MAX_NESTING) {
            if pair[0] == "eval" || (pair[0].starts_with('-') && pair[0].ends_with('c')) {
                self.found.extend(commands(&pair[1], command.line, self.nesting + 1));
            }
        }
        self.found.push(command);
    }
}
