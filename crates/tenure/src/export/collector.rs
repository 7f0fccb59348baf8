//! A client for OTLP over HTTP.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName, HeaderValue, USER_AGENT};
use http::{HeaderMap, Response, Uri};
use serde_json::Value;
use tenure_core::api::export::{Request, Tls};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::text::printable;

use super::answer::Answer;
use super::settings;

const MAX_ANSWER: u64 = 64 * 1024;

pub(super) struct Collector {
    pub url: Uri,
    tls: Option<Tls>,
    headers: HeaderMap,
    timeout: Duration,
    compresses: bool,
}

impl Collector {
    /// All but `endpoint` comes from OpenTelemetry's variables.
    pub fn new(endpoint: Option<String>) -> Result<Self> {
        let url = parse_url(&settings::url(endpoint))?;
        let tls = if url.scheme_str() == Some("https") { Some(settings::tls()?) } else { None };
        let mut own = HeaderMap::new();
        for (name, value) in settings::headers()? {
            let (Ok(header), Ok(value)) = (HeaderName::try_from(&name), HeaderValue::try_from(value)) else {
                return Err(Error::usage(format!("'{}' or its value does not fit an HTTP header", printable(&name))));
            };
            own.append(header, value);
        }
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("tenure/", env!("CARGO_PKG_VERSION"))));
        let compresses = settings::wants_gzip();
        if compresses {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        headers.extend(own);
        Ok(Self { url, tls, headers, timeout: settings::timeout(), compresses })
    }

    pub fn send(&self, request: &Value) -> Answer {
        match self.post(request.to_string().into_bytes()) {
            Ok(response) => Answer::of(&response, SystemTime::now()),
            Err(why) if why.to_string().contains("CaUsedAsEndEntity") => Answer::unavailable(
                "its certificate is an authority's; make it with `-addext basicConstraints=critical,CA:FALSE`".into(),
            ),
            Err(why) if settings::wants_grpc() => Answer::unavailable(format!(
                "{why} (Tenure has no gRPC: give --endpoint the port for HTTP, often 4318)"
            )),
            Err(why) => Answer::unavailable(why.to_string()),
        }
    }

    fn post(&self, mut body: Vec<u8>) -> io::Result<Response<Vec<u8>>> {
        if self.compresses {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&body)?;
            body = encoder.finish()?;
        }
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let request = Request {
            addresses: &resolve(self.url.host().unwrap_or_default(), port)?,
            host: self.url.authority().map_or("", |authority| authority.as_str()),
            path: self.url.path_and_query().map_or("/", |path| path.as_str()),
            headers: self.headers.clone(),
            connect_timeout: self.timeout,
            timeout: self.timeout,
        };
        match &self.tls {
            Some(tls) => request.post_over_tls(tls, &body, MAX_ANSWER),
            None => request.post(&body, MAX_ANSWER),
        }
    }
}

pub(super) fn parse_url(text: &str) -> Result<Uri> {
    if text.contains('@') {
        return Err(Error::usage("the endpoint holds a credential: give it in OTEL_EXPORTER_OTLP_HEADERS"));
    }
    if let Ok(url) = text.parse::<Uri>()
        && matches!(url.scheme_str(), Some("http" | "https"))
        && url.host().is_some_and(|host| !host.is_empty())
        // A port that is no number is parsed as none.
        && (url.port().is_some() || url.authority().map(|authority| authority.as_str()) == url.host())
    {
        return Ok(url);
    }
    Err(Error::usage(format!("cannot export to '{}': write it as http://HOST:PORT, or with https", printable(text))))
}

fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if host.eq_ignore_ascii_case("localhost") {
        return Ok(vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]);
    }
    let why = match (host.trim_matches(['[', ']']), port).to_socket_addrs() {
        Ok(found) => return Ok(found.collect()),
        Err(why) => why,
    };
    // A static executable knows only DNS and /etc/hosts. `getent` also asks the system's other name services.
    let Ok(found) = Command::new("getent").args(["ahosts", "--", host]).stdin(Stdio::null()).output() else {
        return Err(why);
    };
    let mut addresses = Vec::new();
    for line in String::from_utf8_lossy(&found.stdout).lines() {
        if let Some(Ok(address)) = line.split_whitespace().next().map(str::parse) {
            addresses.push(SocketAddr::new(address, port));
        }
    }
    addresses.dedup();
    if addresses.is_empty() { Err(why) } else { Ok(addresses) }
}
