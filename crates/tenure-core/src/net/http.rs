//! The HTTP client for readiness tests, markers and the export of spans.
//!
//! It sends one request on a connection of its own. It uses no proxy and follows no redirect.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::time::Duration;

use http::header::{CONNECTION, HOST};
use http::response::Parts;
use http::{HeaderMap, Method, Response, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ureq::config::{AutoHeaderValue, Config, ConfigBuilder};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{NextTimeout, TcpConnector};
use ureq::{Agent, AsSendBody, Body};

use crate::model::time::format_duration;

#[cfg(test)]
mod tests;

/// Without TLS, the host in a request's URI is neither looked up nor sent.
const PLAIN_ORIGIN: &str = "http://localhost";
const MAX_HEAD: usize = 64 * 1024;
/// The most that a `ResolvedSocketAddrs` holds.
const MAX_ADDRESSES: usize = 16;
/// A body that nobody needs is read only this far, and only for this long.
const MAX_UNUSED_BODY: u64 = 2 << 20;
const UNUSED_BODY_TIMEOUT: Duration = Duration::from_millis(20);
/// A user's path may have these characters, but a `Uri` may not.
const NOT_IN_URI: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`');

pub struct Request<'a> {
    /// They are tried in this order.
    pub addresses: &'a [SocketAddr],
    /// The value of the `Host` header. It is never looked up.
    pub host: &'a str,
    /// The path, with its query.
    pub path: &'a str,
    /// Each replaces a header of the same name that would be sent otherwise.
    pub headers: HeaderMap,
    pub connect_timeout: Duration,
    /// The limit for the whole exchange.
    pub timeout: Duration,
}

impl Request<'_> {
    /// Sends a GET, and returns the head of the final response.
    pub(crate) fn get(&self) -> io::Result<Parts> {
        let sent = self.send(&self.plain_agent(UNUSED_BODY_TIMEOUT), PLAIN_ORIGIN, Method::GET, ());
        let (head, body) = sent.map_err(|error| self.explain(error))?.into_parts();
        // Closing on an unread body would reset the connection, which many servers log as an error.
        // The head is the answer, so a body that is slow or cut short is no failure.
        let _ = io::copy(&mut body.into_reader().take(MAX_UNUSED_BODY), &mut io::sink());
        Ok(head)
    }

    /// Sends a POST, and returns the response with the first `max_answer` bytes of its body.
    pub fn post(&self, body: &[u8], max_answer: u64) -> io::Result<Response<Vec<u8>>> {
        let sent = self.send(&self.plain_agent(self.timeout), PLAIN_ORIGIN, Method::POST, body);
        self.read_answer(sent, max_answer)
    }

    /// Like [`Self::post`]. The server's certificate must be for `host`.
    #[cfg(feature = "tls")]
    pub fn post_over_tls(&self, tls: &super::tls::Tls, body: &[u8], max_answer: u64) -> io::Result<Response<Vec<u8>>> {
        use ureq::unversioned::transport::{Connector, RustlsConnector};
        let connector = ().chain(TcpConnector::default()).chain(RustlsConnector::default());
        let config = self.config(self.timeout).tls_config(tls.config()).build();
        let agent = Agent::with_parts(config, connector, GivenAddresses(self.addresses.to_vec()));
        self.read_answer(self.send(&agent, &format!("https://{}", self.host), Method::POST, body), max_answer)
    }

    fn read_answer(&self, sent: Result<Response<Body>, ureq::Error>, max_answer: u64) -> io::Result<Response<Vec<u8>>> {
        let (head, body) = sent.map_err(|error| self.explain(error))?.into_parts();
        let mut answer = Vec::new();
        body.into_reader().take(max_answer).read_to_end(&mut answer).map_err(|error| self.explain(error.into()))?;
        Ok(Response::from_parts(head, answer))
    }

    fn config(&self, body_timeout: Duration) -> ConfigBuilder<AgentScope> {
        Config::builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(AutoHeaderValue::None)
            .accept(AutoHeaderValue::None)
            .accept_encoding(AutoHeaderValue::None)
            .max_response_header_size(MAX_HEAD)
            .timeout_connect(Some(self.connect_timeout))
            .timeout_recv_body(Some(body_timeout))
            .timeout_global(Some(self.timeout))
    }

    fn plain_agent(&self, body_timeout: Duration) -> Agent {
        let config = self.config(body_timeout).build();
        Agent::with_parts(config, TcpConnector::default(), GivenAddresses(self.addresses.to_vec()))
    }

    fn send(
        &self,
        agent: &Agent,
        origin: &str,
        method: Method,
        body: impl AsSendBody,
    ) -> Result<Response<Body>, ureq::Error> {
        let uri = format!("{origin}{}", utf8_percent_encode(self.path, NOT_IN_URI));
        let request = http::Request::builder().method(method).uri(uri);
        let mut request = request.header(HOST, self.host).header(CONNECTION, "close").body(body)?;
        request.headers_mut().extend(self.headers.clone());
        agent.run(request)
    }

    /// An error of the operating system keeps its kind, so that a caller can tell a refused connection.
    fn explain(&self, error: ureq::Error) -> io::Error {
        match error {
            ureq::Error::Timeout(which) => {
                let limit = if which == ureq::Timeout::Connect { self.connect_timeout } else { self.timeout };
                io::Error::new(io::ErrorKind::TimedOut, format!("it took over {}", format_duration(limit)))
            }
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                io::Error::other("it closed the connection")
            }
            ureq::Error::LargeResponseHeader(..) => io::Error::other("its headers are larger than 64 KiB"),
            ureq::Error::Protocol(cause) => io::Error::other(format!("it is not HTTP ({cause})")),
            other => other.into_io(),
        }
    }
}

/// Takes the place of ureq's resolver, which starts a thread for each request and calls the system's name
/// services. A static executable can't load those.
#[derive(Debug)]
pub(crate) struct GivenAddresses(pub Vec<SocketAddr>);

impl Resolver for GivenAddresses {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut resolved = self.empty();
        for address in self.0.iter().take(MAX_ADDRESSES) {
            resolved.push(*address);
        }
        Ok(resolved)
    }
}
