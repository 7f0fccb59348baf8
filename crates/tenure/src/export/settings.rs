//! The variables that every OpenTelemetry exporter reads.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::time::Duration;

use tenure_core::api::export::Tls;
use tenure_core::api::say;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::text::{self, printable};

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// OpenTelemetry takes a timeout of 0 for none.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const MAX_PEM_FILE: u64 = 4 << 20;

pub(super) struct Variable {
    pub name: String,
    pub value: String,
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<Variable> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(Variable { name: name.into(), value: value.to_string_lossy().into_owned() })
}

/// A setting for traces comes before the one for all signals.
fn setting(name: &str) -> Option<Variable> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Variable {
    /// OpenTelemetry asks for a warning and the default, where a value is not understood.
    fn ignore(&self, expected: &str) {
        say(format_args!("{} is ignored: it takes {expected}, not '{}'", self.name, printable(&self.value)));
    }

    /// The error does not quote the value, which may be a credential.
    pub fn pairs(self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let mut pairs = Vec::new();
        for pair in self.value.split(',').filter(|text| !text.trim().is_empty()) {
            match pair.split_once('=') {
                Some((key, value)) if !key.trim().is_empty() => pairs.push((decode(key), decode(value))),
                _ => return Err(Error::usage(format!("{}: write it as KEY=VALUE,KEY=VALUE", self.name))),
            }
        }
        Ok(pairs)
    }

    fn read_file(&self) -> Result<String> {
        let mut bytes = Vec::new();
        let read = File::open(&self.value).and_then(|file| file.take(MAX_PEM_FILE + 1).read_to_end(&mut bytes));
        if read.map_err(|why| self.refusal(why))? as u64 > MAX_PEM_FILE {
            return Err(self.refusal("it is larger than 4 MiB"));
        }
        Ok(text::decode(&bytes).0)
    }

    /// The value is not quoted, since a user may have put the key itself where its path belongs.
    fn refusal(&self, why: impl std::fmt::Display) -> Error {
        Error::usage(format!("cannot use the file that {} names: {why}", self.name))
    }
}

/// The whole URL, with its path.
pub(super) fn url(flag: Option<String>) -> String {
    let base = match (flag, variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")) {
        (Some(flag), _) => flag,
        (None, Some(whole)) => return whole.value,
        (None, None) => variable("OTEL_EXPORTER_OTLP_ENDPOINT").map_or(DEFAULT_ENDPOINT.into(), |base| base.value),
    };
    format!("{}/v1/traces", base.trim_end_matches('/'))
}

pub(super) fn headers() -> Result<Vec<(String, String)>> {
    setting("HEADERS").map_or(Ok(Vec::new()), Variable::pairs)
}

pub(super) fn resource() -> Result<BTreeMap<String, String>> {
    let mut resource = BTreeMap::from([("service.name".into(), "tenure".into())]);
    if let Some(attributes) = variable("OTEL_RESOURCE_ATTRIBUTES") {
        resource.extend(attributes.pairs()?);
    }
    if let Some(name) = variable("OTEL_SERVICE_NAME") {
        resource.insert("service.name".into(), name.value);
    }
    Ok(resource)
}

pub(super) fn timeout() -> Duration {
    let Some(timeout) = setting("TIMEOUT") else { return DEFAULT_TIMEOUT };
    match timeout.value.trim().parse() {
        Ok(0) => LONGEST_TIMEOUT,
        Ok(milliseconds) => Duration::from_millis(milliseconds).min(LONGEST_TIMEOUT),
        Err(_) => {
            timeout.ignore("milliseconds");
            DEFAULT_TIMEOUT
        }
    }
}

pub(super) fn wants_gzip() -> bool {
    let Some(compression) = setting("COMPRESSION") else { return false };
    let name = compression.value.trim().to_ascii_lowercase();
    if name != "gzip" && name != "none" {
        compression.ignore("gzip or none");
    }
    name == "gzip"
}

/// A collector takes JSON wherever it takes `http/protobuf`, but gRPC has a port of its own.
pub(super) fn wants_grpc() -> bool {
    setting("PROTOCOL").is_some_and(|protocol| protocol.value.trim().eq_ignore_ascii_case("grpc"))
}

pub(super) fn tls() -> Result<Tls> {
    let mut tls = Tls::new().map_err(|why| Error::usage(format!("{why}; send to a collector nearby, over http")))?;
    if let Some(roots) = setting("CERTIFICATE").or_else(|| variable("SSL_CERT_FILE")) {
        tls.trust_only(&roots.read_file()?).map_err(|why| roots.refusal(why))?;
    }
    match (setting("CLIENT_CERTIFICATE"), setting("CLIENT_KEY")) {
        (None, None) => {}
        (Some(chain), Some(key)) => tls
            .present(&chain.read_file()?, &key.read_file()?)
            .map_err(|why| Error::usage(format!("cannot use {} and {}: {why}", chain.name, key.name)))?,
        _ => {
            return Err(Error::usage(
                "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY",
            ));
        }
    }
    Ok(tls)
}
