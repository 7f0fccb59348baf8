//! What a caller asks of a service, beyond what it asks of any workload.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::not_one_of;
use crate::model::error::{Error, Result};
use crate::model::lease::DEFAULT_TTL;
use crate::model::origin::Tracked;
use crate::model::text::printable;
use crate::model::url::UrlTemplate;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServiceSpec {
    /// `None` lasts as long as the session.
    pub ttl: Option<Duration>,
    /// This is the preferred port, until `serve` has reserved the one that the command is offered.
    pub port: Option<u16>,
    pub strict_port: bool,
    pub ready: Ready,
    pub ready_timeout: Option<Duration>,
    pub restart: Restart,
    #[serde(default)]
    pub tracked: Tracked,
    /// The test that a ready generation must keep passing.
    #[serde(default)]
    pub health: Option<Ready>,
    /// A change of its `sources` restarts it.
    #[serde(default)]
    pub watch: bool,
    /// It keeps its caller's descriptors and process group, and the caller waits for it.
    #[serde(default)]
    pub foreground: bool,
    /// The URL to give out. `None` is plain HTTP at the address that it listens on.
    #[serde(default)]
    pub url: Option<UrlTemplate>,
}

/// The test of whether a generation has started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ready {
    Tcp,
    Http(String),
    Log(String),
    Command(String),
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restart {
    Never,
    OnFailure,
    Always,
}

impl Default for ServiceSpec {
    fn default() -> Self {
        Self {
            ttl: Some(DEFAULT_TTL),
            port: None,
            strict_port: false,
            ready: Ready::Tcp,
            ready_timeout: Some(Duration::from_secs(60)),
            restart: Restart::Never,
            tracked: Tracked::default(),
            health: None,
            watch: false,
            foreground: false,
            url: None,
        }
    }
}

impl ServiceSpec {
    /// What a generation that timed out was being waited for, in brackets after a space. A test's
    /// own text is left out, since it may hold a secret.
    pub fn unmet(&self) -> String {
        let port = match self.port {
            Some(port) if self.strict_port => format!("port {port}"),
            _ => "a TCP port".into(),
        };
        match &self.ready {
            Ready::Tcp => format!(" (none of its processes was seen to listen on {port}; --ready sets another test)"),
            Ready::Http(_) if self.url.as_ref().is_some_and(|url| !url.is_http()) => {
                " (it gave no answer in plain HTTP, which is not what its URL has; use a tcp or cmd: test)".into()
            }
            Ready::Http(_) => " (it gave no answer to an HTTP request)".into(),
            Ready::Log(_) => " (no line of its output matched; it may buffer what it writes to a pipe)".into(),
            Ready::Command(_) => " (the --ready command did not succeed against it)".into(),
            Ready::None => String::new(),
        }
    }
}

impl FromStr for Restart {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match text {
            "never" => Ok(Self::Never),
            "on-failure" => Ok(Self::OnFailure),
            "always" => Ok(Self::Always),
            _ => Err(not_one_of(text, "never, on-failure, always")),
        }
    }
}

/// A path for an HTTP request line, where a space or a line break would start something else.
pub fn parse_http_path(text: &str) -> Result<String> {
    if text.starts_with('/') && text.len() <= 2048 && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(text.to_owned());
    }
    Err(Error::usage(format!("'{}' is not a URL path: start it with / and percent-encode spaces", printable(text))))
}

/// A test that can be repeated. `none` is `None`.
pub fn parse_health(text: &str) -> Result<Option<Ready>> {
    const CHOICES: &str = "tcp, http:PATH, cmd:LINE, none";
    match text.split_once(':').map_or(text, |(kind, _)| kind) {
        "log" => Err(Error::usage(format!("a line of the log can't show that it is still healthy: use {CHOICES}"))),
        "tcp" | "http" | "cmd" | "none" => match text.parse()? {
            Ready::None => Ok(None),
            test => Ok(Some(test)),
        },
        _ => Err(not_one_of(text, CHOICES)),
    }
}

impl FromStr for Ready {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("tcp", "") => Ok(Self::Tcp),
            ("none", "") => Ok(Self::None),
            ("http", "") => Ok(Self::Http("/".into())),
            ("http", path) if !path.starts_with("//") => parse_http_path(path).map(Self::Http),
            ("log", pattern) if !pattern.is_empty() => match regex_lite::Regex::new(pattern) {
                Ok(_) => Ok(Self::Log(pattern.into())),
                Err(why) => Err(Error::usage(format!("'{}' is not a regular expression: {why}", printable(pattern)))),
            },
            ("cmd", line) if !line.is_empty() => Ok(Self::Command(line.into())),
            _ => Err(not_one_of(text, "tcp, http:PATH, log:REGEX, cmd:LINE, none")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_readiness_test_is_checked_before_anything_starts() {
        assert_eq!("cmd:a:b".parse::<Ready>().unwrap(), Ready::Command("a:b".into()));
        for bad in
            ["http:/a b", "http:/\r\nX: y", "http://example.test/", "http:health", "log:(", "log:", "cmd:", "udp"]
        {
            assert!(bad.parse::<Ready>().is_err(), "{bad}");
        }
    }
}
