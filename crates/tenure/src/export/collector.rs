//! A client for OTLP over plain HTTP.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::{Command, Stdio};
use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use http::{HeaderMap, StatusCode, Uri};
use serde_json::Value;
use tenure_core::api::export::Request;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::text::{clip, printable};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: u64 = 64 * 1024;

type Cause = Box<dyn std::error::Error>;

pub(crate) struct Collector {
    url: Uri,
    headers: HeaderMap,
}

/// Spans that a collector took and then discarded. OTLP forbids sending them again.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Rejected {
    pub spans: u64,
    pub reason: String,
}

impl Collector {
    /// `url` has the whole path.
    pub fn new(url: &str, headers: Vec<(String, String)>) -> Result<Self> {
        let refuse = |why| Error::usage(format!("cannot export to '{}': {why}", printable(url)));
        if url.contains('@') {
            return Err(Error::usage("the endpoint holds a credential: give it in OTEL_EXPORTER_OTLP_HEADERS"));
        }
        let parsed: Uri = url.parse().map_err(|_| refuse("write it as http://HOST:PORT"))?;
        let has_bad_port = parsed.port().is_none() && parsed.authority().map(|it| it.as_str()) != parsed.host();
        match parsed.scheme_str() {
            Some("http") if !has_bad_port && parsed.host().is_some_and(|host| !host.is_empty()) => {}
            Some("https") => return Err(refuse("Tenure has no TLS; send to a collector nearby, which can forward")),
            _ => return Err(refuse("write it as http://HOST:PORT")),
        }
        let header = |(name, value): (String, String)| {
            let unfit = || Error::usage(format!("'{}' or its value does not fit an HTTP header", printable(&name)));
            HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok()).ok_or_else(unfit)
        };
        Ok(Self { url: parsed, headers: headers.into_iter().map(header).collect::<Result<_>>()? })
    }

    /// An error means that the collector may not have the spans.
    pub fn send(&self, request: &Value) -> Result<Rejected> {
        self.post(&request.to_string())
            .map_err(|cause| Error::failed(format!("cannot export to {}: {}", self.url, printable(&cause.to_string()))))
    }

    fn post(&self, body: &str) -> Result<Rejected, Cause> {
        let port = self.url.port_u16().unwrap_or(80);
        let addresses = resolve(self.url.host().unwrap_or_default())?;
        let addresses: Vec<_> = addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect();
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        headers.extend(self.headers.clone());
        let request = Request {
            addresses: &addresses,
            host: self.url.authority().map_or("", |authority| authority.as_str()),
            path: self.url.path_and_query().map_or("/", |path| path.as_str()),
            headers,
            connect_timeout: TIMEOUT,
            timeout: TIMEOUT,
        };
        let answer = request.post(body, MAX_ANSWER)?;
        read_answer(answer.status(), answer.body())
    }
}

/// A static executable can't load the system's name services, so `getent` asks them.
fn resolve(host: &str) -> Result<Vec<IpAddr>, Cause> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse() {
        return Ok(vec![address]);
    }
    if host.eq_ignore_ascii_case("localhost") {
        return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    }
    let found = Command::new("getent").args(["ahosts", "--", host]).stdin(Stdio::null()).output();
    let found = found.map_err(|error| format!("looking up a name takes `getent` ({error}); give an address"))?;
    let lines = String::from_utf8_lossy(&found.stdout);
    let mut addresses: Vec<IpAddr> =
        lines.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    addresses.dedup();
    if addresses.is_empty() { Err(format!("{host} has no address").into()) } else { Ok(addresses) }
}

fn read_answer(status: StatusCode, body: &[u8]) -> Result<Rejected, Cause> {
    let text = String::from_utf8_lossy(body);
    if !status.is_success() {
        return Err(format!("it answered {status} {}", clip(text.trim(), 200)).trim_end().into());
    }
    // Any web server can say 200, and the cursor must not move for that.
    let answer: Value = serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })
        .ok()
        .filter(Value::is_object)
        .ok_or("its answer is not that of an OTLP collector")?;
    let partial = &answer["partialSuccess"];
    let count = &partial["rejectedSpans"];
    Ok(Rejected {
        spans: count.as_u64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0),
        reason: clip(partial["errorMessage"].as_str().unwrap_or_default(), 200).into(),
    })
}
