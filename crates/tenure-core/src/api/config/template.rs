//! Text with references to services: `{port}`, `{db.port}` and `{db.url}`.

use std::net::Ipv4Addr;

use super::item::suggest;
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::net::address;

const FIELDS: [&str; 2] = ["port", "url"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Template(Vec<Part>);

#[derive(Debug, Clone, PartialEq)]
enum Part {
    Text(String),
    Port(Name),
    Url(Name),
}

/// Where a service listens, or is expected to.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Address {
    pub url: String,
    pub port: u16,
}

impl Address {
    pub(crate) fn expected(port: u16) -> Self {
        Self { url: address::url((Ipv4Addr::LOCALHOST, port).into()), port }
    }
}

/// The names in the file, which tell a reference from braces that belong to the command.
pub(super) struct Names<'a> {
    pub services: Vec<&'a str>,
    pub steps: Vec<&'a str>,
}

impl Names<'_> {
    /// `None` for text that is not meant as a reference.
    fn reference(&self, inner: &str) -> Option<Result<Part>> {
        let (name, field) = inner.rsplit_once('.')?;
        let parsed: Name = name.parse().ok()?;
        if !field.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
            return None;
        }
        let wrong = |why: String| Some(Err(Error::usage(format!("{{{inner}}}: {why}"))));
        match (self.services.contains(&name), field) {
            (true, "port") => Some(Ok(Part::Port(parsed))),
            (true, "url") => Some(Ok(Part::Url(parsed))),
            (true, _) => wrong(format!(
                "a service has no '{field}'; {} (for the text itself, write {{{{{inner}}}}})",
                suggest(field, &FIELDS)
            )),
            _ if !FIELDS.contains(&field) => None,
            _ if self.steps.contains(&name) => wrong(format!("{name} is a one-shot step, which has no {field}")),
            _ => wrong(format!(
                "there is no service '{name}'; {} (for the text itself, write {{{{{inner}}}}})",
                suggest(name, &self.services)
            )),
        }
    }
}

impl Template {
    pub(crate) fn literal(text: &str) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    /// `{port}` stays as it is, because the keeper fills that in when it starts the command.
    pub(super) fn parse(text: &str, names: &Names<'_>) -> Result<Self> {
        let (mut parts, mut taken, mut open) = (Vec::new(), 0, None);
        for (at, brace) in text.match_indices(['{', '}']) {
            if brace == "{" {
                open = Some(at);
                continue;
            }
            let Some(start) = open.take() else { continue };
            let (before, after) = (&text[taken..start], &text[at + 1..]);
            // Text such as `${server.port}` is meant for the shell, Spring or JavaScript.
            if before.ends_with('$') {
                continue;
            }
            let Some(reference) = names.reference(&text[start + 1..at]) else { continue };
            if before.ends_with('{') && after.starts_with('}') {
                parts.push(Part::Text([before, &text[start + 1..=at]].concat()));
                taken = at + 2;
            } else {
                parts.extend([Part::Text(before.into()), reference?]);
                taken = at + 1;
            }
        }
        parts.push(Part::Text(text[taken..].into()));
        Ok(Self(parts))
    }

    pub(crate) fn references(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Port(name) | Part::Url(name) => Some(name),
        })
    }

    /// A reference for which `address` has no answer stays as it was written.
    pub(crate) fn fill<'a>(&self, address: impl Fn(&Name) -> Option<&'a Address>) -> String {
        let text = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Port(name) => address(name).map_or_else(|| format!("{{{name}.port}}"), |at| at.port.to_string()),
            Part::Url(name) => address(name).map_or_else(|| format!("{{{name}.url}}"), |at| at.url.clone()),
        };
        self.0.iter().map(text).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fill(text: &str) -> Result<String> {
        let names = Names { services: vec!["db", "api.v2"], steps: vec!["seed"] };
        let address = Address::expected(5432);
        Template::parse(text, &names).map(|template| template.fill(|_| Some(&address)))
    }

    #[test]
    fn references_are_filled_in() {
        assert_eq!(fill("{db.url}/x:{api.v2.port}").unwrap(), "http://127.0.0.1:5432/x:5432");
        assert_eq!(fill(r#"{"a":{"p":{db.port}}}"#).unwrap(), r#"{"a":{"p":5432}}"#);
        assert_eq!(fill("{{db.port}}{{other.url}}").unwrap(), "{db.port}{other.url}");
    }

    #[test]
    fn braces_that_belong_to_the_command_stay() {
        for text in ["{port}", "find -exec x {} +", "${server.port}", "{{.State.url}}", "f'{os.name}'", "{a,b}.{c"] {
            assert_eq!(fill(text).unwrap(), text);
        }
    }

    #[test]
    fn a_near_miss_is_an_error() {
        for (text, hint) in [
            ("{bd.port}", "mean 'db'"),
            ("{db.prot}", "mean 'port'"),
            ("{seed.url}", "one-shot"),
            ("{db.base_url}", "no 'base_url'"),
        ] {
            assert!(fill(text).unwrap_err().to_string().contains(hint), "{text}");
        }
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(512))]

        #[test]
        fn any_mix_of_braces_is_filled_or_refused(text in r"(\{|\}|\$|é|db\.port|\{db\.url\}){0,10}") {
            let is_unchanged = fill(&text).is_ok_and(|filled| filled == text);
            prop_assert!(is_unchanged || text.contains("db."));
        }
    }
}
