//! Enough of JavaScript and Python to find lists of arguments, and strings that go to a shell.

use std::collections::HashMap;

use tenure_core::model::text::base_name;

use super::tokens::Token::{self, Mark, Name, Text};
use super::tokens::tokens;
use super::{Command, Language, RUNNER, UNKNOWN, shell};

/// Functions that take a whole command line. `$` is the template tag of zx, execa and Bun.
const TAKING_A_LINE: &[&str] = &[
    "exec",
    "execSync",
    "execAsync",
    "execaCommand",
    "spawn",
    "spawnSync",
    "$",
    "system",
    "popen",
    "Popen",
    "run",
    "call",
    "check_call",
    "check_output",
    "getoutput",
    "getstatusoutput",
    "create_subprocess_shell",
    "split",
];
/// How far a list of arguments is followed.
const MAX_TOKENS: usize = 512;

struct Source<'a> {
    tokens: Vec<Token<'a>>,
    language: Language,
    /// The names that are assigned once, to a string.
    constants: HashMap<&'a str, Option<String>>,
}

pub(super) fn commands(text: &str, language: Language) -> Vec<Command> {
    let (tokens, lines) = tokens(text, language);
    let mut source = Source { tokens, language, constants: HashMap::new() };
    for at in 0..source.tokens.len() {
        let (name, value) = match &source.tokens[at..] {
            [Name(_), Mark('='), Mark('=' | '>'), ..] => continue,
            [Name(name), Mark('+'), Mark('='), ..] => (*name, None),
            [Name(name), Mark('='), rest @ ..] => {
                let on_line = lines[at + 2..].iter().take(MAX_TOKENS).take_while(|line| **line == lines[at]).count();
                let is_parameter = at > 0 && matches!(source.tokens[at - 1], Mark('(' | ','));
                if is_parameter {
                    (*name, None)
                } else {
                    (*name, items(&rest[..on_line]).0.first().map(|item| source.word(item)))
                }
            }
            _ => continue,
        };
        source.constants.entry(name).and_modify(|earlier| *earlier = None).or_insert(value);
    }
    (0..source.tokens.len()).flat_map(|at| source.commands_at(at, lines[at])).collect()
}

/// The comma-separated items up to the bracket that closes around them, and what follows that.
fn items<'t, 'a>(tokens: &'t [Token<'a>]) -> (Vec<&'t [Token<'a>]>, &'t [Token<'a>]) {
    let tokens = &tokens[..tokens.len().min(MAX_TOKENS)];
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0u32);
    for (at, token) in tokens.iter().enumerate() {
        match token {
            Mark('(' | '[' | '{') => depth += 1,
            Mark(')' | ']' | '}') if depth > 0 => depth -= 1,
            Mark(mark @ (',' | ';' | ')' | ']' | '}')) if depth == 0 => {
                if start < at {
                    items.push(&tokens[start..at]);
                }
                start = at + 1;
                if *mark != ',' {
                    return (items, &tokens[start..]);
                }
            }
            _ => {}
        }
    }
    if start < tokens.len() {
        items.push(&tokens[start..]);
    }
    (items, &[])
}

impl Source<'_> {
    /// A name, or an expression with a literal fallback such as `given || "agent"`.
    fn simple_value(&self, tokens: &[Token<'_>]) -> String {
        match tokens {
            [Name(name)] => self.constants.get(*name).cloned().flatten(),
            [.., Mark('|'), Mark('|'), Text(text)] | [.., Name("or"), Text(text)] => Some(text.clone()),
            [.., Mark('?'), Mark('?'), Text(text)] => Some(text.clone()),
            [.., Name("get" | "getenv"), Mark('('), Text(_), Mark(','), Text(text), Mark(')')] => Some(text.clone()),
            _ => None,
        }
        .filter(|value| value.len() <= 4096)
        .unwrap_or(UNKNOWN.into())
    }

    fn filled(&self, text: &str) -> String {
        let part = |(index, part): (usize, &str)| match index % 2 {
            0 => part.to_owned(),
            _ => self.simple_value(&tokens(part, self.language).0),
        };
        text.split(UNKNOWN).enumerate().map(part).collect()
    }

    fn word(&self, item: &[Token<'_>]) -> String {
        let term = |term: &[Token<'_>]| {
            let texts: Vec<_> =
                term.iter().map_while(|it| if let Text(text) = it { Some(text) } else { None }).collect();
            let text: String = texts.iter().map(|text| self.filled(text)).collect();
            match &term[texts.len()..] {
                [] | [Mark('.'), Name("split"), ..] => text,
                // These are Python's `"…" % name` and `"…".format(name)`.
                [Mark('%'), ..] | [Mark('.'), Name("format"), ..] if !texts.is_empty() => {
                    let is_field = |word: &str| word.find(['%', '{']);
                    let word =
                        |word: &str| is_field(word).map_or(word.into(), |at| format!("{}{UNKNOWN}", &word[..at]));
                    text.split(' ').map(word).collect::<Vec<String>>().join(" ")
                }
                _ => self.simple_value(term),
            }
        };
        item.split(|token| *token == Mark('+')).map(term).collect()
    }

    fn commands_at(&self, at: usize, line: usize) -> Vec<Command> {
        let (before, here) = self.tokens.split_at(at);
        let text = match &here[0] {
            Text(text) => Some(text),
            Name(name) => self.constants.get(*name).and_then(Option::as_ref),
            Mark(_) => None,
        };
        let Some(text) = text.filter(|text| text.contains(RUNNER)) else { return Vec::new() };
        if base_name(text) == RUNNER && matches!(before.last(), Some(Mark('[' | '(' | ','))) {
            return Vec::from_iter(self.argument_list(before, here).map(|command| Command { line, ..command }));
        }
        match before {
            [.., Name("$")] => shell::commands(&self.filled(text), line),
            [.., Name(function), Mark('(')] if TAKING_A_LINE.contains(function) => self.shell_line(here, line),
            [.., Text(flag), Mark(',')] if flag == "-c" || flag == "-lc" => self.shell_line(here, line),
            // A line that is assigned once is judged where it is used.
            [.., Name(name), Mark('=')] if text.starts_with(RUNNER) && self.constants.get(*name) == Some(&None) => {
                let commands = shell::commands(&self.filled(text), line).into_iter();
                let commands = commands.filter(|command| command.words.len() > 1 || command.unread);
                commands.map(|it| Command { stored: true, ..it }).collect()
            }
            _ => Vec::new(),
        }
    }

    fn shell_line(&self, here: &[Token<'_>], line: usize) -> Vec<Command> {
        items(here).0.first().map(|item| shell::commands(&self.word(item), line)).unwrap_or_default()
    }

    /// `["systemd-run", …]`, `("systemd-run", […])` or `("systemd-run", …)`.
    fn argument_list(&self, before: &[Token<'_>], here: &[Token<'_>]) -> Option<Command> {
        let (outer, after) = items(here);
        let (arguments, after) = match outer.get(1)? {
            [Mark('['), inner @ ..] => items(inner),
            // What follows a variable there is the options of the call.
            [Name(_)] if self.language == Language::JavaScript && before.last() == Some(&Mark('(')) => {
                (outer[1..2].to_vec(), &[][..])
            }
            _ => (outer[1..].to_vec(), after),
        };
        let mut words = vec![RUNNER.to_owned()];
        words.extend(arguments.iter().map(|item| self.word(item)));
        let is_joined = matches!(after, [Mark('+'), ..] | [Mark('.'), Name("concat"), ..]);
        let stored = is_joined || matches!(before, [.., Mark('=') | Name("return"), Mark('[')]);
        if is_joined {
            words.push(UNKNOWN.to_string());
        }
        if !words.get(1)?.starts_with(['-', UNKNOWN]) {
            return None;
        }
        Some(Command { line: 0, words, stored, unread: false })
    }
}
