//! The observer's collector of spans: OTLP over HTTP, in its JSON encoding.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Stage;
use crate::evidence::{Halt, Writer, observations};
use crate::subject::Ability;
use crate::text::Context;
use crate::{http, wire};

const REQUEST_LIMIT: usize = 100;
const SIZE_LIMIT: u64 = 1 << 20;
const STATUS_ERROR: u8 = 2;

/// A span that the collector accepted.
#[derive(Serialize, Deserialize)]
pub struct Span {
    pub trace: String,
    pub parent: String,
    pub is_error: bool,
    /// What the attributes that the adapter names say, if the span has them.
    pub failed: Option<bool>,
    pub attempts: Option<usize>,
}

observations!(Span = "span");

pub struct Collector {
    url: String,
    is_up: Arc<AtomicBool>,
}

impl Stage {
    /// It answers 503 until [`Collector::come_up`].
    pub fn start_collector(&self) -> Result<Collector, Halt> {
        let export = self.adapter.export.as_ref().ok_or(Ability::Export.not_run())?;
        let address = wire::loopback(self.ports()[0]);
        let listener = TcpListener::bind(address).cannot("listen")?;
        let is_up = Arc::new(AtomicBool::new(false));
        let sink = Sink {
            log: self.log.clone(),
            is_up: is_up.clone(),
            outcome: export.outcome.clone(),
            attempts: export.attempts.clone(),
            failed: export.failed.clone(),
        };
        thread::spawn(move || {
            for stream in listener.incoming().take(REQUEST_LIMIT).flatten() {
                // The grader notices what a broken request did not deliver.
                let _ = sink.answer(&stream);
            }
        });
        Ok(Collector { url: format!("http://{address}"), is_up })
    }

    pub fn export(&self, step: &str, collector: &Collector) -> Result<(), Halt> {
        let export = self.adapter.export.as_ref().ok_or(Ability::Export.not_run())?;
        self.call(step, export.command.fill(&self.values().with("url", &collector.url))).map(drop)
    }
}

impl Collector {
    pub fn come_up(&self) {
        self.is_up.store(true, Ordering::Relaxed);
    }
}

struct Sink {
    log: Arc<Writer>,
    is_up: Arc<AtomicBool>,
    outcome: String,
    attempts: String,
    failed: Vec<String>,
}

impl Sink {
    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        let body: Value = serde_json::from_slice(&http::read_body(stream, SIZE_LIMIT)?)?;
        let status = if self.is_up.load(Ordering::Relaxed) {
            for resource in items(&body["resourceSpans"]) {
                for span in items(&resource["scopeSpans"]).flat_map(|scope| items(&scope["spans"])) {
                    self.log.note(&self.read(span));
                }
            }
            "200 OK"
        } else {
            "503 Service Unavailable"
        };
        write!(
            stream,
            "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{{}}"
        )
    }

    fn read(&self, span: &Value) -> Span {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let pair = |it: &Value| Some((text(&it["key"]), text(it["value"].as_object()?.values().next()?)));
        let attributes: BTreeMap<String, String> = items(&span["attributes"]).filter_map(pair).collect();
        Span {
            trace: text(&span["traceId"]),
            parent: text(&span["parentSpanId"]),
            is_error: span["status"]["code"] == STATUS_ERROR,
            failed: attributes.get(&self.outcome).map(|outcome| self.failed.contains(outcome)),
            attempts: attributes.get(&self.attempts).and_then(|count| count.parse().ok()),
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
