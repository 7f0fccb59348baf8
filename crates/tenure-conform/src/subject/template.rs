//! An adapter's command lines, with `{name}` for what the observer fills in.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

/// These stand for any number of arguments, so each must be an argument by itself.
const LISTS: [&str; 2] = ["command", "options"];
/// These have a value in every command.
const EVERYWHERE: [&str; 4] = ["self", "here", "home", "label"];

/// A mistake in an adapter, and its offset in the file.
pub type Mistake = (usize, String);

#[derive(Deserialize)]
#[serde(transparent)]
pub struct Template(Spanned<Vec<Spanned<String>>>);

#[derive(Clone, Default)]
pub struct Values(BTreeMap<&'static str, Vec<String>>);

impl Values {
    pub fn with(self, name: &'static str, value: impl ToString) -> Self {
        self.with_list(name, vec![value.to_string()])
    }

    pub fn with_list(mut self, name: &'static str, list: Vec<String>) -> Self {
        self.0.insert(name, list);
        self
    }

    /// Fills in one word. What goes in is never searched for placeholders again.
    pub fn fill(&self, word: &str) -> String {
        let mut filled = String::new();
        let mut copied = 0;
        for (range, name) in placeholders(word) {
            filled += &word[copied..range.start];
            filled.extend(self.0.get(name).into_iter().flatten().map(String::as_str));
            copied = range.end;
        }
        filled + &word[copied..]
    }
}

impl Template {
    pub fn fill(&self, values: &Values) -> Vec<String> {
        let expand = |word: &str| match list_named(word) {
            Some(name) => values.0.get(name).cloned().unwrap_or_default(),
            None => vec![values.fill(word)],
        };
        self.words().flat_map(expand).collect()
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.get_ref().iter().map(|word| word.get_ref().as_str())
    }

    pub fn check(&self, allowed: &[&str]) -> Result<(), Mistake> {
        if self.0.get_ref().is_empty() {
            return Err((self.0.span().start, "this list is empty".into()));
        }
        self.0.get_ref().iter().try_for_each(|word| check_word(word, allowed))
    }

    pub fn must_have(&self, list: &str) -> Result<(), Mistake> {
        if self.words().any(|word| list_named(word) == Some(list)) {
            return Ok(());
        }
        let problem = format!("add \"{{{list}}}\" to this command, where the {list} should go");
        Err((self.0.span().start, problem))
    }
}

pub fn check_word(word: &Spanned<String>, allowed: &[&str]) -> Result<(), Mistake> {
    let known = [allowed, &EVERYWHERE].concat();
    let text = word.get_ref();
    for (_, name) in placeholders(text) {
        let problem = if !known.contains(&name) {
            format!("has no value here; use one of {{{}}}", known.join("}, {"))
        } else if LISTS.contains(&name) && list_named(text).is_none() {
            "must be an argument by itself; a script gets it as \"$@\"".to_owned()
        } else {
            continue;
        };
        return Err((word.span().start, format!("{{{name}}} {problem}")));
    }
    Ok(())
}

fn list_named(word: &str) -> Option<&str> {
    let name = word.strip_prefix('{')?.strip_suffix('}')?;
    LISTS.contains(&name).then_some(name)
}

/// Each `{lower_case}`. Other braces, and a shell's `${name}`, are plain text.
fn placeholders(word: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    word.match_indices('{').filter_map(|(start, _)| {
        let (name, _) = word[start + 1..].split_once('}')?;
        let is_name = !name.is_empty() && name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
        (is_name && !word[..start].ends_with('$')).then(|| (start..start + name.len() + 2, name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_foreign_braces_stay_text() {
        let values = Values::default().with("name", "{port}").with("port", 80);
        assert_eq!(
            values.fill(r#"{"n": "{name}", "p": {port}} ${port} {} {"#),
            r#"{"n": "{port}", "p": 80} ${port} {} {"#
        );
    }
}
