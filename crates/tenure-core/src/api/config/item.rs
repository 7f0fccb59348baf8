//! A TOML value with its position in the file, so that each error names file, line and key.

use std::collections::BTreeMap;
use std::fmt::Display;

use toml::de::{DeTable, DeValue};

use super::source::{Location, Source};
use crate::model::error::{Error, Result};
use crate::model::text::clip;

#[derive(Clone)]
pub(super) struct Item<'a> {
    source: &'a Source,
    /// The dotted key from the top of the file.
    path: String,
    pub key: &'a str,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl Source {
    pub fn with_root<T>(&self, read: impl FnOnce(&Item<'_>) -> Result<T>) -> Result<T> {
        let table = DeTable::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        let value = DeValue::Table(table.into_inner());
        read(&Item { source: self, path: String::new(), key: "", offset: 0, value: &value })
    }

    /// The file did not parse, so the key is taken from the line's text.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let offset = self.text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let start = self.text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
        let line = self.text[start..].lines().next().unwrap_or_default().trim();
        let key = line.split_once('=').map_or(if line.starts_with('[') { line } else { "" }, |(key, _)| key.trim());
        self.location(offset, &clip(key, 64)).error(format_args!("{}{}", error.message(), hint_for(line)))
    }
}

/// The end of an error about a line that looks as if it was pasted from a web page.
pub(super) fn hint_for(line: &str) -> &'static str {
    match line.chars().find(|c| "“”‘’\u{a0}".contains(*c)) {
        Some('\u{a0}') => "; the line has a no-break space: use a plain one",
        Some(_) => "; the line has curly quotes: use straight ones",
        None if line.starts_with("```") => "; the line is a Markdown fence: remove it",
        None => "",
    }
}

impl<'a> Item<'a> {
    pub fn location(&self) -> Location {
        self.source.location(self.offset, &clip(&self.path, 200))
    }

    pub fn error(&self, why: impl Display) -> Error {
        self.location().error(why)
    }

    fn expected(&self, what: &str) -> Error {
        let found = self.value.type_str();
        self.error(format_args!(
            "expected {what}, not {} {found}",
            if found.starts_with(['a', 'i']) { "an" } else { "a" }
        ))
    }

    fn child(&self, key: &'a str, offset: usize, value: &'a DeValue<'a>) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { source: self.source, path, key, offset, value }
    }

    /// A table's entries, in the order of the file.
    pub fn entries(&self) -> Result<Vec<Self>> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let mut entries: Vec<_> =
            table.iter().map(|(key, value)| self.child(key.get_ref(), key.span().start, value.get_ref())).collect();
        entries.sort_by_key(|entry| entry.offset);
        Ok(entries)
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        let (key, value) = self.value.as_table()?.get_key_value(key)?;
        Some(self.child(key.get_ref(), key.span().start, value.get_ref()))
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// Refuses anything but a table with only these keys.
    pub fn check_keys(&self, known: &[&str]) -> Result<()> {
        match self.entries()?.iter().find(|entry| !known.contains(&entry.key)) {
            Some(entry) => Err(entry.error(format_args!("unknown key; {}", suggest(entry.key, known)))),
            None => Ok(()),
        }
    }

    pub fn is_array(&self) -> bool {
        self.value.is_array()
    }

    /// An array's elements. One value alone counts as an array of it.
    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let Some(array) = self.value.as_array() else { return Ok(vec![read(self)?]) };
        array
            .iter()
            .map(|each| read(&Self { offset: each.span().start, value: each.get_ref(), ..self.clone() }))
            .collect()
    }

    pub fn text(&self) -> Result<&'a str> {
        match self.value.as_str() {
            Some(text) if text.contains('\0') => Err(self.error("it holds a NUL character")),
            Some(text) => Ok(text),
            None => Err(self.expected("a string")),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub fn integer(&self, range: std::ops::RangeInclusive<u32>) -> Result<u32> {
        let integer = self.value.as_integer().ok_or_else(|| self.expected("an integer without quotes"))?;
        let number =
            u32::from_str_radix(integer.as_str(), integer.radix()).ok().filter(|number| range.contains(number));
        number.ok_or_else(|| self.error(format_args!("use a number from {} to {}", range.start(), range.end())))
    }

    pub fn port(&self) -> Result<u16> {
        self.integer(1..=u16::MAX.into()).map(|port| port as u16)
    }

    /// A string or a number, as it would be typed on a command line.
    pub fn word(&self) -> Result<String> {
        match self.value {
            DeValue::Integer(integer) => i64::from_str_radix(integer.as_str(), integer.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.error("the number is too large: put it in quotes")),
            DeValue::Float(float) => Ok(float.as_str().into()),
            _ => self.text().map(Into::into),
        }
    }

    /// [`Self::word`], or `true` or `false`.
    pub fn scalar(&self) -> Result<String> {
        self.value.as_bool().map_or_else(|| self.word(), |boolean| Ok(boolean.to_string()))
    }

    /// The value as a text that does not depend on how the file spells or orders it.
    pub fn canonical(&self) -> Result<String> {
        if self.is_array() {
            return Ok(format!("{:?}", self.list(Self::canonical)?));
        }
        let Ok(entries) = self.entries() else { return self.scalar() };
        let entries = entries.iter().map(|entry| Ok((entry.key, entry.canonical()?)));
        Ok(format!("{:?}", entries.collect::<Result<BTreeMap<_, _>>>()?))
    }

    /// A string, read by the parser of the flag with the same name.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(self.text()?).map_err(|why| self.error(why))
    }

    /// [`Self::parse`] for a value that may be a bare number.
    pub fn quantity<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(&self.word()?).map_err(|why| self.error(why))
    }
}

/// What other tools call the same thing.
const SYNONYMS: &[(&str, &str)] = &[
    ("cmd", "command"),
    ("run", "command"),
    ("depends_on", "needs"),
    ("depends", "needs"),
    ("requires", "needs"),
    ("after", "needs"),
    ("environment", "env"),
    ("working_dir", "cwd"),
    ("dir", "cwd"),
    ("inputs", "sources"),
    ("healthcheck", "ready"),
];

/// "did you mean 'x'?" if one of `known` is near, else all of them.
pub(super) fn suggest(given: &str, known: &[&str]) -> String {
    let given = clip(given, 80).to_lowercase();
    let distance = |known: &&&str| {
        if SYNONYMS.contains(&(&given, known)) { 0 } else { strsim::osa_distance(&given, &known.to_lowercase()) }
    };
    match known.iter().min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= (nearest.len() / 3).max(1) => format!("did you mean '{nearest}'?"),
        Some(_) => format!("use one of {}", clip(&known.join(", "), 400)),
        None => "there are none".into(),
    }
}
