//! An `env_file`. Its values may be secrets, so no error quotes one.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::source::Source;
use crate::model::error::Result;

/// Linux refuses a longer variable, and `${A}${A}` doubles with each line.
const MAX_VALUE: usize = 128 * 1024;
const MAX_VARIABLES: usize = 4096;

pub(super) type Variables = BTreeMap<String, String>;

/// Adds the file's variables. `inherited` is the environment, for a `${NAME}` that they don't hold.
pub(super) fn read(source: &Source, into: &mut Variables, inherited: impl Fn(&str) -> Option<OsString>) -> Result<()> {
    let mut rest = source.text.trim_start();
    while !rest.is_empty() {
        let offset = source.text.len() - rest.len();
        let (line, after_line) = rest.split_once('\n').unwrap_or((rest, ""));
        if line.starts_with('#') {
            rest = after_line.trim_start();
            continue;
        }
        let (name, value_at) = name_of(line).ok_or_else(|| source.location(offset, "").error("expected NAME=VALUE"))?;
        let lookup = |name: &str| into.get(name).cloned().or_else(|| inherited(name)?.into_string().ok());
        let (value, after) =
            value(&rest[value_at..], &lookup).map_err(|why| source.location(offset, name).error(why))?;
        into.insert(name.into(), value);
        if into.len() > MAX_VARIABLES {
            return Err(source.location(offset, name).error(format_args!("the most is {MAX_VARIABLES} variables")));
        }
        rest = after.trim_start();
    }
    Ok(())
}

/// The name, and where its value starts.
fn name_of(line: &str) -> Option<(&str, usize)> {
    let (left, _) = line.split_once('=')?;
    let name = left.trim().strip_prefix("export").filter(|name| name.starts_with([' ', '\t'])).unwrap_or(left).trim();
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    is_name.then_some((name, left.len() + 1))
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The value at the start of `text`, and the text after it.
fn value<'a>(text: &'a str, lookup: Lookup<'_>) -> Result<(String, &'a str), String> {
    let trimmed = text.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    if trimmed.starts_with(['“', '‘']) {
        return Err("the value has curly quotes: use straight ones".into());
    }
    let Some(quote) = trimmed.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let (line, after) = text.split_once('\n').unwrap_or((text, ""));
        let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min().unwrap_or(line.len());
        return Ok((expand(line[..comment].trim(), false, lookup)?, after));
    };
    let (body, mut escaped) = (&trimmed[1..], false);
    let closes = |c: char| {
        let was_escaped = std::mem::take(&mut escaped);
        escaped = quote == '"' && c == '\\' && !was_escaped;
        c == quote && !was_escaped
    };
    let end = body.find(closes).ok_or_else(|| format!("the opening {quote} is never closed"))?;
    let (trailer, after) = body[end + 1..].split_once('\n').unwrap_or((&body[end + 1..], ""));
    if !trailer.trim().is_empty() && !trailer.trim().starts_with('#') {
        return Err(format!("there is text after the closing {quote}: put the whole value in one pair of quotes"));
    }
    Ok((if quote == '"' { expand(&body[..end], true, lookup)? } else { body[..end].into() }, after))
}

/// Replaces each `${NAME}`, and with `escapes` each backslash escape. A `$` without braces stays, since passwords hold
/// them.
fn expand(mut text: &str, escapes: bool, lookup: Lookup<'_>) -> Result<String, String> {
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
            let (inner, after) = rest.split_once('}').ok_or("a ${ is never closed; single quotes keep it as text")?;
            let found = match inner.split_once(":-") {
                Some((name, fallback)) => lookup(name).filter(|found| !found.is_empty()).or(Some(fallback.into())),
                None => lookup(inner),
            };
            value += &found.ok_or("a ${NAME} in it is not set: write ${NAME:-DEFAULT}, or use single quotes")?;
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

fn unescape(letter: char) -> Option<char> {
    match letter {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '"' | '\\' | '$' => Some(letter),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Variables> {
        let mut variables = Variables::new();
        let inherited = |name: &str| (name == "HOME").then(|| "/h".into());
        read(&Source::decode(".env".as_ref(), text.as_bytes())?, &mut variables, inherited).map(|()| variables)
    }

    #[test]
    fn the_usual_forms_are_read() {
        for (text, value) in [
            ("A=1", "1"),
            ("\u{feff}# note\r\n\r\n  export A = b c  # why\r\n", "b c"),
            ("A=", ""),
            ("A= # empty\nB=2", ""),
            ("A=#fff", "#fff"),
            ("A=pa$$w#rd=it's", "pa$$w#rd=it's"),
            (r"A=C:\new", r"C:\new"),
            (r"A='${B} \n\'", r"${B} \n\"),
            (r#"A="a\n\"b\" \${B} \q\\" # note"#, "a\n\"b\" ${B} \\q\\"),
            ("A=\"one\r\ntwo\"", "one\ntwo"),
            ("B=x\nA=${HOME}/${B}/${C:-d}", "/h/x/d"),
            ("A=1\nA=2", "2"),
        ] {
            assert_eq!(parse(text).unwrap()["A"], value, "{text}");
        }
    }

    #[test]
    fn an_error_names_the_line_and_never_the_value() {
        for line in ["secret", "B: secret", "B=\"secret", "B='a' secret", "B=${secret}", "B=${secret", "B=“secret”"]
        {
            let error = parse(&format!("A=1\n{line}\n")).unwrap_err().to_string();
            assert!(error.starts_with(".env:2: ") && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn a_value_that_doubles_is_refused() {
        assert!(parse(&format!("A=x\n{}", "A=${A}${A}\n".repeat(64))).unwrap_err().to_string().contains("128 KiB"));
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(512))]

        #[test]
        fn any_value_can_be_quoted(value in "[a\"'\\\\${}#=é \n]{0,12}") {
            let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
            prop_assert_eq!(&parse(&format!("A=\"{quoted}\"\n")).unwrap()["A"], &value);
            // Unquoted it may be refused, but not with a panic.
            let _ = parse(&format!("A={value}"));
        }
    }
}
