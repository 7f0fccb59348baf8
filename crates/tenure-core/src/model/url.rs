//! The `url` of a service, such as `postgres://127.0.0.1:{port}/shop`.
//!
//! Its host must be this machine and its port must be `{port}`. With any other, a test could pass against a server
//! that Tenure is not watching, and be accepted as the service's.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

const MAX_BYTES: usize = 2048;
const PORT: &str = "{port}";
const HIDDEN: &str = "***";
/// A parameter whose name holds one of these is taken for a secret.
const SECRET_WORDS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "auth", "sig"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct UrlTemplate {
    scheme: String,
    /// What comes before an `@`.
    login: Option<String>,
    host: String,
    /// What comes after the port.
    rest: String,
}

impl UrlTemplate {
    /// What a service has if it is given no `url`.
    pub(crate) fn plain(ip: IpAddr) -> Self {
        Self { scheme: "http".into(), login: None, host: String::new(), rest: String::new() }.at(ip)
    }

    /// Whether the service speaks plain HTTP, which is all that the proxy and `probe` do.
    pub fn is_http(&self) -> bool {
        self.scheme.eq_ignore_ascii_case("http")
    }

    pub(crate) fn scheme(&self) -> &str {
        &self.scheme
    }

    pub(crate) fn host(&self) -> &str {
        &self.host
    }

    /// Every address that a client may connect to when it is given this URL.
    pub(crate) fn addresses(&self, port: u16) -> Vec<SocketAddr> {
        loopback_addresses(&self.host).into_iter().map(|ip| SocketAddr::new(ip, port)).collect()
    }

    pub(crate) fn fill(&self, port: u16) -> String {
        self.to_text().replace(PORT, &port.to_string())
    }

    /// The same URL with a literal address as its host.
    pub(crate) fn at(&self, ip: IpAddr) -> Self {
        Self { host: if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }, ..self.clone() }
    }

    /// The same URL with stars for its password, for records and messages.
    pub(crate) fn without_secrets(&self) -> Self {
        let login = self.login.as_ref().map(|login| match login.split_once(':') {
            Some((user, _)) => format!("{user}:{HIDDEN}"),
            None => login.clone(),
        });
        let (mut rest, mut is_secret) = (String::new(), false);
        // A secret runs to the next `&`, since it may itself hold any of the other separators.
        for piece in self.rest.split_inclusive(['?', '&', ';', '#']) {
            if !is_secret {
                match piece.split_once('=') {
                    Some((name, _)) if SECRET_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word)) => {
                        rest += &format!("{name}={HIDDEN}");
                        is_secret = true;
                    }
                    _ => rest += piece,
                }
            }
            if is_secret && piece.ends_with('&') {
                rest.push('&');
                is_secret = false;
            }
        }
        Self { login, rest, ..self.clone() }
    }

    /// The text with stars for the secrets of this URL, wherever it has them.
    pub(crate) fn hide_secrets_in(&self, text: &str) -> String {
        let hidden = self.without_secrets();
        let mut text = text.to_owned();
        if let Some((login, shown)) = self.login.as_ref().zip(hidden.login) {
            text = text.replace(&format!("://{login}@"), &format!("://{shown}@"));
        }
        // The port is not known here, so the parts around it are replaced one by one.
        for (rest, shown) in self.rest.split(PORT).zip(hidden.rest.split(PORT)) {
            if rest != shown {
                text = text.replace(rest, shown);
            }
        }
        text
    }

    pub(crate) fn to_text(&self) -> String {
        let login = self.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default();
        format!("{}://{login}{}:{PORT}{}", self.scheme, self.host, self.rest)
    }
}

/// The addresses that a URL's host stands for, if it is this machine's and needs no resolver. Otherwise there are none.
pub(crate) fn loopback_addresses(host: &str) -> Vec<IpAddr> {
    let name = host.to_ascii_lowercase();
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if is_name && (name == "localhost" || name.ends_with(".localhost")) {
        return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    }
    match format!("{name}:0").parse::<SocketAddr>() {
        Ok(address) if address.ip().is_loopback() => vec![address.ip()],
        _ => Vec::new(),
    }
}

/// No error quotes the text, since it may hold a password.
impl FromStr for UrlTemplate {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| Err(Error::usage(why));
        if text.len() > MAX_BYTES {
            return refuse("the URL is longer than 2,048 bytes");
        }
        if text.replace("${port}", "{").replace(PORT, "").contains(['{', '}']) {
            return refuse("only {port} is filled in to a URL, and no variable or other reference");
        }
        if text.contains(|c: char| !c.is_ascii_graphic() || "\"'`\\<>|^".contains(c)) {
            return refuse("the URL holds a space, a quote or the like: percent-encode it");
        }
        // A JDBC URL has a colon in its scheme.
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:_".contains(c))
        };
        let Some((scheme, after)) = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
            return refuse("the URL has no scheme: write it as in http://localhost:{port}");
        };
        let (authority, path) = after.split_at(after.find(['/', '?', '#']).unwrap_or(after.len()));
        let (login, server) = match authority.rsplit_once('@') {
            Some((login, server)) => (Some(login.to_owned()), server),
            None => (None, authority),
        };
        // SQL Server's parameters follow the port after a semicolon.
        let port = server.split_once(":{port}").filter(|(_, more)| more.is_empty() || more.starts_with(';'));
        let Some((host, parameters)) = port else {
            return refuse(if path.contains('@') {
                "the URL's password seems to hold a /, ? or #: percent-encode it"
            } else {
                "the URL's port must be {port}, which becomes the one that the service listens on"
            });
        };
        if loopback_addresses(host).is_empty() {
            return refuse("the URL's host must be localhost, a name under it, or a loopback address");
        }
        Ok(Self { scheme: scheme.into(), login, host: host.into(), rest: [parameters, path].concat() })
    }
}

impl TryFrom<String> for UrlTemplate {
    type Error = Error;
    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<UrlTemplate> for String {
    fn from(template: UrlTemplate) -> Self {
        template.to_text()
    }
}

impl fmt::Debug for UrlTemplate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.without_secrets().to_text())
    }
}

/// A command line with stars for the password of each URL in it, as in `psql postgres://me:***@localhost`.
pub(crate) fn hide_passwords(line: &str) -> String {
    let mut parts: Vec<String> = line.split("://").map(String::from).collect();
    for part in parts.iter_mut().skip(1) {
        let authority = part.split([' ', '/']).next().unwrap_or_default();
        if let (Some(colon), Some(at)) = (authority.find(':'), authority.rfind('@'))
            && colon < at
        {
            part.replace_range(colon + 1..at, HIDDEN);
        }
    }
    parts.join("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> UrlTemplate {
        text.parse().unwrap()
    }

    #[test]
    fn a_url_is_given_out_as_it_was_written() {
        for text in [
            "http://localhost:{port}",
            "https://Shop.localhost:{port}/a?next=http://localhost:{port}/#b",
            "postgresql+asyncpg://me:p@$$@127.0.0.1:{port}/shop",
            "jdbc:sqlserver://[::1]:{port};database=shop",
        ] {
            assert_eq!(parse(text).fill(80), text.replace("{port}", "80"));
        }
    }

    #[test]
    fn a_url_that_could_lead_elsewhere_is_refused_without_its_password() {
        for text in [
            "http://u:hunter2@example.test:{port}",
            "http://localhost:{port}@example.test/",
            "http://localhost:3000/?hunter2={port}",
            "http://localhost:{port}1",
            "http://example.test\\.localhost:{port}",
            "mongodb://example.test,a.localhost:{port}",
            "mongodb://localhost:{port},example.test",
            "http://0.0.0.0:{port}",
            "http://localhost:${port}",
            "http://u:hunter2/x@localhost:{port}",
            "localhost:{port}",
            "",
        ] {
            assert!(!text.parse::<UrlTemplate>().unwrap_err().to_string().contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn only_a_urls_password_is_hidden_in_a_line() {
        assert_eq!(hide_passwords("psql pg://me:p@ss@db:5/x redis://:é@c"), "psql pg://me:***@db:5/x redis://:***@c");
        for line in ["curl http://host:80/a@b", "ssh://git@host:22 a:b@c"] {
            assert_eq!(hide_passwords(line), line);
        }
    }

    #[test]
    fn secrets_are_hidden() {
        for (text, shown) in [
            ("redis://:a:b@c@localhost:{port}/0", "redis://:***@localhost:1/0"),
            ("pg://me@localhost:{port}?a=1&Password=x;y#z&b=2", "pg://me@localhost:1?a=1&Password=***&b=2"),
            ("http://localhost:{port}/lab?token=x", "http://localhost:1/lab?token=***"),
            ("jdbc:sqlserver://localhost:{port};user=a;pwd=x", "jdbc:sqlserver://localhost:1;user=a;pwd=***"),
        ] {
            assert_eq!(parse(text).without_secrets().fill(1), shown);
        }
    }
}
