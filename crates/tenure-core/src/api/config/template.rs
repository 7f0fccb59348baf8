//! Text with references to services: `{port}`, `{db.port}`, `{db.url}` and `{web.stable_url}`.

use std::collections::BTreeMap;

use super::item::suggest;
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::model::url::UrlTemplate;

const FIELDS: [&str; 3] = ["port", "url", "stable_url"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Template(Vec<Part>);

#[derive(Debug, Clone, PartialEq)]
enum Part {
    Text(String),
    Port(Name),
    Url(Name),
    StableUrl(Name),
}

/// Where a service listens, or is expected to.
#[derive(Clone, PartialEq)]
pub(crate) struct Address {
    pub url: String,
    /// The URL without its password, for a record or a message.
    pub shown: String,
    pub port: u16,
}

impl Address {
    pub(crate) fn new(url: &UrlTemplate, port: u16) -> Self {
        Self { url: url.fill(port), shown: url.without_secrets().fill(port), port }
    }
}

/// The names in the file, which tell a reference from braces that belong to the command.
pub(super) struct Names<'a> {
    pub services: Vec<&'a str>,
    pub steps: Vec<&'a str>,
    /// The `url` of each service that has one.
    pub urls: BTreeMap<&'a str, UrlTemplate>,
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
            (true, "stable_url") => match self.urls.get(name) {
                Some(url) if !url.is_http() => {
                    wrong(format!("the proxy speaks only plain HTTP, not {}; use {{{name}.url}}", url.scheme()))
                }
                _ => Some(Ok(Part::StableUrl(parsed))),
            },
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

    /// The same as `{NAME.port}`.
    pub(crate) fn port_of(service: &Name) -> Self {
        Self(vec![Part::Port(service.clone())])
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

    /// The services whose ports it depends on.
    pub(crate) fn references(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(_) | Part::StableUrl(_) => None,
            Part::Port(name) | Part::Url(name) => Some(name),
        })
    }

    pub(super) fn url_references(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().filter_map(|part| if let Part::Url(name) = part { Some(name) } else { None })
    }

    pub(crate) fn stable_references(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().filter_map(|part| if let Part::StableUrl(name) = part { Some(name) } else { None })
    }

    /// Refuses a line for the shell in which a URL would be read as more than a word.
    pub(super) fn check_for_shell(&self, names: &Names<'_>) -> Result<()> {
        let mut quote = None;
        for part in &self.0 {
            match part {
                Part::Text(text) => quote = shell_quote_after(text, quote),
                Part::Url(name) => {
                    let Some(url) = names.urls.get(name.as_str()).map(UrlTemplate::to_text) else { continue };
                    let special = match quote {
                        None => "$&;()",
                        Some('"') => "$",
                        Some(_) => "",
                    };
                    if let Some(found) = url.chars().find(|c| special.contains(*c)) {
                        let kind = if url.contains('$') { "single " } else { "" };
                        return Err(Error::usage(format!(
                            "{{{name}.url}} holds a {found}, which the shell would act on: put it in {kind}quotes"
                        )));
                    }
                }
                Part::Port(_) | Part::StableUrl(_) => {}
            }
        }
        Ok(())
    }

    pub(crate) fn with_stable_urls(&self, urls: &BTreeMap<Name, String>) -> Self {
        let mut parts = self.0.clone();
        for part in &mut parts {
            if let Part::StableUrl(name) = part
                && let Some(url) = urls.get(name)
            {
                *part = Part::Text(url.clone());
            }
        }
        Self(parts)
    }

    /// Fills in each `${NAME}` that is among `variables`. A value is not searched for more.
    pub(super) fn with_variables(&self, variables: &BTreeMap<String, String>) -> Self {
        let mut parts = self.0.clone();
        for part in &mut parts {
            let Part::Text(text) = part else { continue };
            let mut pieces = text.split("${");
            let mut filled = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                match piece.split_once('}').and_then(|(name, rest)| Some((variables.get(name)?, rest))) {
                    Some((value, rest)) => filled.extend([value, rest]),
                    None => filled.extend(["${", piece]),
                }
            }
            *text = filled;
        }
        Self(parts)
    }

    /// A reference for which `address` has no answer stays as it was written.
    pub(crate) fn fill<'a>(&self, address: impl Fn(&Name) -> Option<&'a Address>) -> String {
        self.fill_with(address, |at| &at.url)
    }

    /// Like [`Self::fill`], but a URL has no password.
    pub(crate) fn fill_for_record<'a>(&self, address: impl Fn(&Name) -> Option<&'a Address>) -> String {
        self.fill_with(address, |at| &at.shown)
    }

    fn fill_with<'a>(&self, address: impl Fn(&Name) -> Option<&'a Address>, url: fn(&Address) -> &String) -> String {
        let text = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Port(name) => address(name).map_or_else(|| format!("{{{name}.port}}"), |at| at.port.to_string()),
            Part::Url(name) => address(name).map_or_else(|| format!("{{{name}.url}}"), |at| url(at).clone()),
            Part::StableUrl(name) => format!("{{{name}.stable_url}}"),
        };
        self.0.iter().map(text).collect()
    }
}

/// The quote that is open after `text`, given the one that was open before it.
fn shell_quote_after(text: &str, mut quote: Option<char>) -> Option<char> {
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None | Some('"'), '\\') => _ = chars.next(),
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    quote
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fill(text: &str) -> Result<String> {
        let names = Names { services: vec!["db", "api.v2"], steps: vec!["seed"], urls: BTreeMap::new() };
        let address = Address::new(&UrlTemplate::plain([127, 0, 0, 1].into()), 5432);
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
            ("{bd.stable_url}", "mean 'db'"),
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
