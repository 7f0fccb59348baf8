//! The pages that the proxy itself serves, and among them its refusals.

use std::fmt::Display;

use hyper::body::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Response, StatusCode};
use tenure_core::api::routes::{ConnectError, Routes};
use tenure_core::model::place::Place;
use tenure_core::model::record::Record;
use tenure_core::model::route::{self, Route};
use tenure_core::model::text::printable;
use tenure_sys::log::LogFailure;

pub(super) struct Page {
    status: StatusCode,
    /// Text.
    title: String,
    /// HTML.
    body: String,
}

impl Page {
    pub fn new(status: StatusCode, title: impl Display, body: impl Into<String>) -> Self {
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

pub(super) fn escape(text: impl Display) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(printable(&text.to_string()).into_owned(), |text, (raw, entity)| text.replace(*raw, entity))
}

pub(super) fn paragraph(text: impl Display) -> String {
    format!("<p>{}</p>\n", escape(text))
}

pub(super) fn link(url: &str, text: impl Display) -> String {
    format!("<a href=\"{}\">{}</a>", escape(url), escape(text))
}

/// Publishes the route, so that the link works. Where that fails there is only the text.
pub(super) fn link_to(routes: &Routes, port: u16, route: Option<Route>, text: impl Display) -> String {
    match route.and_then(|route| routes.publish(&route, routes.is_in_stack(&route)).log_failure()) {
        Some(host) => link(&route::url(&host, port), text),
        None => escape(text),
    }
}

pub(super) fn generation(record: &Record) -> String {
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
        ConnectError::Ended(_) if routes.is_in_stack(route) => {
            let folder = escape(route.place.as_ref().map_or("", Place::path));
            let body = format!(
                "<p>Run <code>tenure up</code> in <code>{folder}</code>, and this address will work again.</p>\n"
            );
            Page::new(gone, format_args!("{name} is not running"), body)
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

/// `name` is `SERVICE.SITE`.
pub(super) fn unknown_in_stack(routes: &Routes, port: u16, name: &str) -> Page {
    let site = name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    if routes.is_site(&site) { unknown_host(port) } else { foreign_host() }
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
