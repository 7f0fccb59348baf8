//! The pages that the proxy itself serves: its front page and its refusals.

use std::collections::BTreeMap;
use std::fmt::Display;

use hyper::body::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Response, StatusCode};
use tenure_core::api::list::Listed;
use tenure_core::api::routes::{ConnectError, Routes};
use tenure_core::model::record::Record;
use tenure_core::model::route::Route;
use tenure_core::model::text::{clip, printable, shell_line};

const MAX_COMMAND: usize = 200;

pub(super) struct Page {
    status: StatusCode,
    /// Text.
    title: String,
    /// HTML.
    body: String,
}

impl Page {
    fn new(status: StatusCode, title: impl Display, body: impl Into<String>) -> Self {
        Self { status, title: title.to_string(), body: body.into() }
    }

    fn with_front_page_link(mut self, port: u16) -> Self {
        self.body += &format!("<footer>{}</footer>\n", link(&format!("http://localhost:{port}/"), "All services"));
        self
    }

    pub fn into_response(self) -> Response<Bytes> {
        let Self { status, title, body } = self;
        let (title, style) = (escape(title), include_str!("page.css"));
        let code = if status.is_success() { String::new() } else { format!(" · {status}") };
        let mut response = Response::new(Bytes::from(format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n<style>\n{style}</style>\n\
             <header>Tenure{code}</header>\n<h1>{title}</h1>\n{body}</html>\n"
        )));
        *response.status_mut() = status;
        let headers = [
            (CONTENT_TYPE, "text/html; charset=utf-8"),
            // A browser may keep a 410 for good, and a port that was taken can be given back.
            (CACHE_CONTROL, "no-store"),
            (CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

fn escape(text: impl Display) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(printable(&text.to_string()).into_owned(), |text, (raw, entity)| text.replace(*raw, entity))
}

fn paragraph(text: impl Display) -> String {
    format!("<p>{}</p>\n", escape(text))
}

fn link(url: &str, text: impl Display) -> String {
    format!("<a href=\"{}\">{}</a>", escape(url), escape(text))
}

/// Publishes the route, so that the link works. Where that fails there is only the text.
fn link_to(routes: &Routes, port: u16, route: Option<Route>, text: impl Display) -> String {
    match route.filter(|route| routes.publish(route).is_ok()) {
        Some(route) => link(&route.url(port), text),
        None => escape(text),
    }
}

pub(super) fn front(routes: &Routes, port: u16) -> Page {
    let services = match routes.services() {
        Ok(services) => services,
        Err(error) => return Page::new(StatusCode::INTERNAL_SERVER_ERROR, "Services", paragraph(error)),
    };
    let mut sessions: BTreeMap<_, Vec<&Listed>> = BTreeMap::new();
    for service in &services {
        sessions.entry(&service.record.session).or_default().push(service);
    }
    let mut body = String::from(if sessions.is_empty() {
        "<p>No service is running. Start one with <code>tenure serve NAME -- COMMAND</code>.</p>\n"
    } else {
        "<p class=\"dim\">A stable link follows its service through restarts. A pinned link reaches one generation and nothing else.</p>\n"
    });
    for (session, mut services) in sessions {
        services.sort_by_key(|service| &service.record.name);
        let rows: String = services.iter().map(|service| row(routes, port, service)).collect();
        body += &format!(
            "<h2>Session {}</h2>\n<table>\n<tr><th>Stable<th>Pinned<th>Direct<th>Command\n{rows}</table>\n",
            escape(session)
        );
    }
    Page::new(StatusCode::OK, "Services", body)
}

fn row(routes: &Routes, port: u16, service: &Listed) -> String {
    let record = &service.record;
    let direct = match record.lease.as_ref().and_then(|lease| lease.url.as_ref()) {
        _ if !service.is_ready => "<span class=\"dim\">not ready</span>".into(),
        Some(url) => link(url, url.trim_start_matches("http://")),
        None => String::new(),
    };
    format!(
        "<tr><td>{}<td>{}<td>{direct}<td><code>{}</code>\n",
        link_to(routes, port, Route::stable(record), record.title()),
        link_to(routes, port, Route::pinned(record), generation(record)),
        escape(clip(&shell_line(&record.command), MAX_COMMAND)),
    )
}

fn generation(record: &Record) -> String {
    format!("generation {}", record.lease.as_ref().map_or(0, |lease| lease.generation))
}

fn subject(route: &Route) -> String {
    match &route.pin {
        Some(pin) => format!("Generation {} of {}", pin.generation, route.name),
        None => route.name.to_string(),
    }
}

pub(super) fn refusal(routes: &Routes, port: u16, route: &Route, error: ConnectError) -> Page {
    let (subject, name, session) = (subject(route), &route.name, &route.session);
    let stable = || link_to(routes, port, Some(Route { pin: None, ..route.clone() }), "stable address");
    let gone = if route.pin.is_some() { StatusCode::GONE } else { StatusCode::SERVICE_UNAVAILABLE };
    let page = match error {
        ConnectError::Ended(Some(successor)) => {
            let next = link_to(routes, port, Route::pinned(&successor), generation(&successor));
            let body = format!(
                "<p>In session {} it was replaced by {next}.</p>\n\
                 <p>This address is pinned, and reaches no other. The {} follows restarts.</p>\n",
                escape(session),
                stable()
            );
            Page::new(gone, format_args!("{subject} has ended"), body)
        }
        ConnectError::Ended(None) if route.pin.is_some() => {
            let body = format!(
                "<p>Nothing has replaced it in session {} yet. The {} will reach what does.</p>\n",
                escape(session),
                stable()
            );
            Page::new(gone, format_args!("{subject} has ended"), body)
        }
        ConnectError::Ended(_) => Page::new(
            gone,
            format_args!("{name} is not running"),
            paragraph(format_args!("Start it in session {session}, and this address will work again.")),
        ),
        ConnectError::Taken(taken, holder) => Page::new(
            gone,
            format_args!("{subject} has lost its port"),
            paragraph(format_args!("Port {taken} now has a listener of {holder}. The request was not sent there.")),
        ),
        ConnectError::NotListening => Page::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format_args!("{subject} is not listening"),
            format!("<p>See <code>tenure logs {} --session {}</code>.</p>\n", escape(name), escape(session)),
        ),
        ConnectError::Unproven(why) => Page::new(
            StatusCode::BAD_GATEWAY,
            format_args!("{subject} can't be reached"),
            paragraph(format_args!("The request was not sent: {why}.")),
        ),
    };
    page.with_front_page_link(port)
}

pub(super) fn no_answer(port: u16, route: &Route, cause: impl Display) -> Page {
    let body = paragraph(format_args!("The request was sent to it in session {}: {cause}.", route.session));
    Page::new(StatusCode::BAD_GATEWAY, format_args!("{} gave no answer", subject(route)), body)
        .with_front_page_link(port)
}

pub(super) fn unknown_host(port: u16) -> Page {
    let body = "<p><code>tenure url NAME --stable</code> prints the address of a service.</p>\n";
    Page::new(StatusCode::NOT_FOUND, "No service has this address", body).with_front_page_link(port)
}

/// This page names no service, because another site can point its own host name at loopback and read it.
pub(super) fn foreign_host() -> Page {
    let body = paragraph("This proxy answers only to its own names under localhost.");
    Page::new(StatusCode::MISDIRECTED_REQUEST, "This is not that host", body)
}

pub(super) fn malformed(why: &str) -> Page {
    Page::new(StatusCode::BAD_REQUEST, "The request is malformed", paragraph(why))
}

pub(super) fn stalled() -> Page {
    Page::new(StatusCode::REQUEST_TIMEOUT, "The request stalled", paragraph("The rest of its body did not come."))
}
