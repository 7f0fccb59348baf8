//! `${NAME}` and its other forms, in a value of an env file.

use super::is_name;

/// Linux refuses a longer variable, and `${A}${A}` doubles with each line.
const MAX_VALUE: usize = 128 * 1024;
const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// A `${…}` becomes its value.
    Resolve,
    /// It becomes a text that changes with any edit that could change its value, whichever variables a caller has.
    Describe,
}

/// Expands one value, and notes what it has used.
pub(super) struct Expander<'a> {
    mode: Mode,
    lookup: &'a dyn Fn(&str) -> Option<String>,
    depth: usize,
    pub has_used_unset: bool,
    pub has_used_port: bool,
}

impl<'a> Expander<'a> {
    pub fn new(mode: Mode, lookup: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { mode, lookup, depth: 0, has_used_unset: false, has_used_port: false }
    }

    /// Replaces each `${…}`, and with `escapes` each backslash escape. A `$` without braces stays, since passwords hold
    /// them.
    pub fn expand(&mut self, mut text: &str, escapes: bool) -> Result<String, String> {
        let mut value = String::new();
        while let Some(first) = text.chars().next() {
            let escape = match text.strip_prefix('\\') {
                Some(rest) if escapes => rest.chars().next().and_then(unescape),
                _ => None,
            };
            if let Some(meant) = escape {
                value.push(meant);
                text = &text[2..];
            } else if let Some(rest) = text.strip_prefix("${") {
                let (inner, after) = split_at_closing_brace(rest)?;
                value += &match self.mode {
                    Mode::Resolve => self.substitute(inner)?,
                    Mode::Describe => self.describe(inner)?,
                };
                text = after;
            } else {
                value.push(first);
                text = &text[first.len_utf8()..];
            }
            if value.len() > MAX_VALUE {
                return Err("the value is longer than 128 KiB".into());
            }
        }
        Ok(value)
    }

    /// What `${inner}` stands for.
    fn substitute(&mut self, inner: &str) -> Result<String, String> {
        // A name may hold a `-`, so `${a-b}` has a default only if no variable has that name.
        if is_name(inner)
            && let Some(value) = self.get(inner)
        {
            return Ok(value);
        }
        let (name, operator, operand) = split_form(inner)?;
        // With a colon, an empty variable counts as one that is not set.
        let value = self.get(name).filter(|value| !(operator.starts_with(':') && value.is_empty()));
        match (operator.trim_start_matches(':'), value) {
            ("+", Some(_)) | ("-", None) => self.expand_operand(operand),
            ("+", None) => Ok(String::new()),
            (_, Some(value)) => Ok(value),
            ("?", None) if operand.is_empty() => Err(format!("{name} must be set")),
            ("?", None) => Err(format!("{name} must be set: {operand}")),
            (_, None) => {
                self.has_used_unset = true;
                Ok(String::new())
            }
        }
    }

    /// The name, the file's own value for it, the operator and the operand. NULs divide them, since no file holds one.
    fn describe(&mut self, inner: &str) -> Result<String, String> {
        if is_name(inner)
            && let Some(value) = self.get(inner)
        {
            return Ok(value);
        }
        let (name, operator, operand) = split_form(inner)?;
        let value = self.get(name).map(|value| format!("={value}")).unwrap_or_default();
        Ok(format!("\0{name}{value}\0{operator}{}\0", self.expand_operand(operand)?))
    }

    fn get(&mut self, name: &str) -> Option<String> {
        self.has_used_port |= name == "PORT";
        (self.lookup)(name)
    }

    fn expand_operand(&mut self, operand: &str) -> Result<String, String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("it has more than {MAX_DEPTH} ${{…}} inside one another"));
        }
        self.depth += 1;
        let value = self.expand(operand, false);
        self.depth -= 1;
        value
    }
}

/// Divides the text after a `${` at the brace that closes it.
fn split_at_closing_brace(text: &str) -> Result<(&str, &str), String> {
    let mut open = 0;
    for (at, brace) in text.match_indices(['{', '}']) {
        if brace == "{" {
            open += usize::from(text[..at].ends_with('$'));
        } else if open > 0 {
            open -= 1;
        } else {
            return Ok((&text[..at], &text[at + 1..]));
        }
    }
    Err("a ${ is never closed; single quotes keep it as text".into())
}

/// The name, the operator and its operand. The last two are empty for a plain name.
fn split_form(inner: &str) -> Result<(&str, &str, &str), String> {
    for operator in [":-", ":?", ":+", "-", "?", "+"] {
        if let Some((name, operand)) = inner.split_once(operator)
            && is_name(name)
        {
            return Ok((name, operator, operand));
        }
    }
    if is_name(inner) {
        Ok((inner, "", ""))
    } else {
        Err("a ${…} in it holds no name; single quotes keep it as text".into())
    }
}

fn unescape(letter: char) -> Option<char> {
    match letter {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '"' | '\\' | '$' => Some(letter),
        _ => None,
    }
}
