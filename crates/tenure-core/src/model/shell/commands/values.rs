//! The values that a line will have, as far as they follow from where it starts.

use rable::{Node, NodeKind};

use super::{Reader, Sources, Word};
use crate::model::shell::syntax::unquote;
use crate::model::shell::{MAX_EXPANSION, MAX_NESTING, UNKNOWN, folder};

/// The limit on reading the bodies of loops and functions, which nested ones would multiply.
const MAX_REPEATS: usize = 128;
const MAX_SEQUENCE: u32 = 64;

/// What is known of the shell that will run a line.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub folder: Option<&'a str>,
    /// The root of the git worktree around that folder.
    pub worktree: Option<&'a str>,
    /// Gives the value of an environment variable.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

impl Start<'_> {
    pub const UNKNOWN: Self = Self { folder: None, worktree: None, variable: &|_| None };
}

impl Word {
    fn known(text: impl Into<String>) -> Self {
        Self { text: text.into(), sources: Sources::new() }
    }
}

impl Reader<'_> {
    /// Expands a word, and reads the commands that it substitutes.
    pub(super) fn word(&mut self, node: &Node) -> Word {
        let (mut word, mut quote) = (Word::default(), None);
        let NodeKind::Word { value, parts, .. } = &node.kind else { return word };
        if parts.is_empty() {
            unquote(value, &mut quote, &mut word.text);
        }
        for part in parts {
            match &part.kind {
                // The parser hands back a substitution as text once it is inside two others.
                NodeKind::WordLiteral { value } if quote != Some('\'') && value.starts_with("$(") => {
                    word.sources.extend(self.script(value[2..].strip_suffix(')').unwrap_or_default(), &Sources::new()));
                    word.text.push(UNKNOWN);
                }
                NodeKind::WordLiteral { value } => unquote(value, &mut quote, &mut word.text),
                NodeKind::AnsiCQuote { decoded, .. } => word.text += decoded,
                NodeKind::BraceExpansion { content } => word.text += &self.braces(content),
                NodeKind::ParamExpansion { param, op, arg } => {
                    let value = self.parameter(param, op.as_deref(), arg.as_deref());
                    self.append(&mut word, value);
                }
                NodeKind::CommandSubstitution { command, .. } => {
                    word.sources.extend(self.subshell(command, &Sources::new()));
                    let value = self.output_of(command);
                    self.append(&mut word, value);
                }
                NodeKind::ProcessSubstitution { command, .. } => {
                    word.sources.extend(self.subshell(command, &Sources::new()));
                    word.text.push(UNKNOWN);
                }
                _ => word.text.push(UNKNOWN),
            }
        }
        self.expand_tilde(value, &mut word);
        word
    }

    fn append(&mut self, word: &mut Word, value: Option<Word>) {
        match value {
            Some(value) if self.expanded + value.text.len() <= MAX_EXPANSION => {
                self.expanded += value.text.len();
                word.text += &value.text;
                word.sources.extend(&value.sources);
            }
            _ => word.text.push(UNKNOWN),
        }
    }

    pub(super) fn folder(&self) -> Option<String> {
        self.start?;
        self.variables.get("PWD").map(|word| word.text.clone()).filter(|path| !path.contains(UNKNOWN))
    }

    pub(super) fn set_folder(&mut self, folder: Option<String>) {
        if self.start.is_some() {
            self.variables.insert("PWD".into(), Word::known(folder.unwrap_or(UNKNOWN.into())));
        }
    }

    /// Follows `NAME=VALUE` and `NAME+=VALUE`.
    pub(super) fn assign(&mut self, word: &Word) {
        let Some((name, value)) = word.text.split_once('=') else { return };
        let variable = self.variables.entry(name.trim_end_matches('+').into()).or_default();
        if !name.ends_with('+') {
            variable.text.clear();
            // If this part of the line is skipped, the variable still has what an earlier command gave it.
            if self.conditions == 0 {
                variable.sources.clear();
            }
        }
        variable.text += value;
        variable.sources.extend(&word.sources);
    }

    /// Puts the home folder in place of the `~` in `~/a` and `NAME=~/a`. `raw` is the word as it was written.
    fn expand_tilde(&mut self, raw: &str, word: &mut Word) {
        let Some((before, after)) = raw.split_once('~') else { return };
        let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if (before.is_empty() || before.strip_suffix('=').is_some_and(is_name))
            && (after.is_empty() || after.starts_with('/'))
            && self.start.is_some()
        {
            let (home, mut expanded) = (self.parameter("HOME", None, None), Word::default());
            self.append(&mut expanded, home);
            word.text = word.text.replacen('~', &expanded.text, 1);
        }
    }

    /// A `cd` in it does not last.
    pub(super) fn subshell(&mut self, body: &Node, input: &Sources) -> Sources {
        let folder = self.folder();
        let output = self.node(body, input);
        self.set_folder(folder);
        output
    }

    /// Follows a command that changes what later ones mean, or that leaves a script for later.
    pub(super) fn follow_builtin(&mut self, program: &str, arguments: &[Word]) {
        if self.start.is_none() {
            return;
        }
        match (program, arguments) {
            ("cd" | "pushd", [target]) if !target.text.starts_with(['-', '~']) => {
                let from = self.folder().unwrap_or(UNKNOWN.into());
                self.set_folder(Some(folder::join(&from, &target.text)));
            }
            ("cd" | "pushd" | "popd", _) => self.set_folder(None),
            ("source" | ".", _) => self.has_sourced = true,
            ("trap", [script, _, ..]) => {
                self.perhaps(|reader| reader.script(&script.text, &Sources::new()));
            }
            _ => {}
        }
    }

    /// Reads the body of a function that the line has defined. `None` if there is none of this name.
    pub(super) fn call(&mut self, name: &str, arguments: &[Word], input: &Sources) -> Option<Sources> {
        let body = self.functions.get(name)?.clone();
        if self.nesting > MAX_NESTING || self.repeats >= MAX_REPEATS {
            return None;
        }
        self.repeats += 1;
        for (name, value) in ["1", "2", "3", "4"].into_iter().zip(arguments) {
            self.variables.insert(name.into(), value.clone());
        }
        self.variables.insert("@".into(), joined(arguments.to_vec(), " "));
        self.nesting += 1;
        let output = self.node(&body, input);
        self.nesting -= 1;
        Some(output)
    }

    /// The values for which a loop's body is read. Beyond the limit there is one, which lists them all.
    pub(super) fn loop_values(&mut self, words: Vec<Word>) -> Vec<Word> {
        if self.start.is_none() {
            return vec![joined(words, ",")];
        }
        let mut values = Vec::new();
        for word in words {
            // Whether it was quoted is not known any more, so only a list of numbers is split.
            if word.text.split_whitespace().all(|piece| piece.parse::<u32>().is_ok()) {
                let pieces = word.text.split_whitespace();
                values.extend(pieces.map(|piece| Word { text: piece.into(), sources: word.sources.clone() }));
            } else {
                values.push(word);
            }
        }
        if values.is_empty() || self.repeats + values.len() > MAX_REPEATS {
            return vec![joined(values, ",")];
        }
        self.repeats += values.len();
        values
    }

    /// The value of `${NAME}`, or of that with an operator and its argument.
    fn parameter(&self, name: &str, operator: Option<&str>, argument: Option<&str>) -> Option<Word> {
        let name = name.split('[').next().unwrap_or_default();
        if let Some(value) = self.variables.get(name) {
            return (self.expanded + value.text.len() <= MAX_EXPANSION).then(|| value.clone());
        }
        let start = self.start?;
        if self.has_sourced && !["HOME", "USER"].contains(&name) {
            return None;
        }
        let value = (start.variable)(name).filter(|value| !value.is_empty());
        match (operator, argument) {
            (None, _) => value.map(Word::known),
            (Some(":-" | "-" | ":=" | "="), Some(default)) if !default.contains(['$', '`', '"', '\'', '\\']) => {
                Some(Word::known(value.unwrap_or(default.into())))
            }
            _ => None,
        }
    }

    /// What `command` prints, if that is known. It must be the last that was read.
    fn output_of(&self, command: &Node) -> Option<Word> {
        let start = self.start?;
        let NodeKind::Command { words, .. } = &command.kind else { return None };
        let last = self.commands.last().filter(|last| last.words.len() == words.len())?;
        let words: Vec<&str> = last.words.iter().map(String::as_str).collect();
        let text = match words[..] {
            ["pwd"] => self.folder()?,
            ["git", "rev-parse", "--show-toplevel"] => {
                let root = start.worktree?;
                self.folder().filter(|folder| folder.starts_with(root))?;
                root.into()
            }
            ["seq", first, last] => sequence(first, last)?,
            _ => return None,
        };
        Some(Word::known(text))
    }

    /// Expands `{3000..3005}`. Other braces stay as they are.
    fn braces(&self, content: &str) -> String {
        let range = content.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')?.split_once(".."));
        match range {
            Some((first, last)) if self.start.is_some() => sequence(first, last).unwrap_or(UNKNOWN.into()),
            _ => content.into(),
        }
    }
}

fn joined(words: Vec<Word>, separator: &str) -> Word {
    let text = words.iter().map(|word| &word.text[..]).collect::<Vec<_>>().join(separator);
    Word { text, sources: words.into_iter().flat_map(|word| word.sources).collect() }
}

fn sequence(first: &str, last: &str) -> Option<String> {
    let (first, last) = (first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
    if last.checked_sub(first)? >= MAX_SEQUENCE {
        return None;
    }
    Some((first..=last).map(|number| number.to_string()).collect::<Vec<_>>().join(" "))
}
