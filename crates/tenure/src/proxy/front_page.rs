//! The proxy's front page: the services, by worktree.

use std::collections::BTreeMap;
use std::path::Path;

use hyper::StatusCode;
use tenure_core::api::network::listeners::PrivateListener;
use tenure_core::api::routes::{Routes, Service};
use tenure_core::model::error::Error;
use tenure_core::model::route::{self, Route};
use tenure_core::model::status::{Level, Status};
use tenure_core::model::text::clip;
use tenure_sys::log::LogFailure;
use tokio::sync::Semaphore;

use super::pages::{Page, escape, generation, link, link_to, paragraph};
use crate::cli::output;

const TITLE: &str = "Services";
const MAX_COMMAND: usize = 200;

/// This inspects other processes, so it runs off the thread that carries the traffic.
pub(super) async fn make(routes: Routes, port: u16) -> Page {
    // Pages are made one at a time. A flood of them would take all the threads on which connections are checked.
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let made = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Ok::<_, Error>(body(&routes, port, routes.services()?, &routes.private_listeners()?))
    });
    match made.await {
        Ok(Ok(body)) => Page::new(StatusCode::OK, TITLE, body),
        Ok(Err(error)) => Page::new(StatusCode::INTERNAL_SERVER_ERROR, TITLE, paragraph(error)),
        Err(error) => Page::new(StatusCode::INTERNAL_SERVER_ERROR, TITLE, paragraph(error)),
    }
}

fn body(routes: &Routes, port: u16, services: Vec<Service>, private: &[PrivateListener]) -> String {
    if services.is_empty() && private.is_empty() {
        return "<p>No service is running. Start some with <code>tenure up</code>, or one with \
                <code>tenure serve NAME -- COMMAND</code>.</p>\n"
            .into();
    }
    let mut worktrees: BTreeMap<Option<String>, Vec<Service>> = BTreeMap::new();
    for service in services {
        worktrees.entry(service.worktree.clone()).or_default().push(service);
    }
    let mut body = String::new();
    for services in worktrees.values_mut() {
        services.sort_by_key(|it| (!it.is_in_stack, it.listed.record.session.clone(), it.listed.record.name.clone()));
        body += &format!("<section>\n{}", heading(&services[0]));
        let owner = |service: &Service| (service.is_in_stack, service.listed.record.session.clone());
        for owned in services.chunk_by(|one, other| owner(one) == owner(other)) {
            if !owned[0].is_in_stack {
                body += &format!("<h3>Session {}</h3>\n", escape(&owned[0].listed.record.session));
            }
            let rows: String = owned.iter().map(|service| row(routes, port, service)).collect();
            body += &format!("<ul>\n{rows}</ul>\n");
        }
        body += "</section>\n";
    }
    if !private.is_empty() {
        let rows: String = private.iter().map(|listener| private_row(routes, port, listener)).collect();
        body += &format!("<section>\n<h2>Other listeners on private ports</h2>\n<ul>\n{rows}</ul>\n</section>\n");
    }
    body + "<footer>A service's first link follows its restarts. A pinned link reaches one generation, and a direct \
            one skips the proxy.</footer>\n"
}

fn heading(service: &Service) -> String {
    let Some(path) = &service.worktree else { return "<h2>In no folder</h2>\n".into() };
    let name = Path::new(path).file_name().map_or(path.into(), |name| name.to_string_lossy());
    let branch = service.branch.as_ref().map(|branch| format!(" <span class=\"branch\">{}</span>", escape(branch)));
    format!("<h2>{}{} <span class=\"path\">{}</span></h2>\n", escape(name), branch.unwrap_or_default(), escape(path))
}

fn row(routes: &Routes, port: u16, service: &Service) -> String {
    let record = &service.listed.record;
    let direct = if record.ended.is_none() { record.lease.as_ref().and_then(|it| it.url.as_deref()) } else { None };
    let (address, other_links) = match direct {
        Some(direct) if service.speaks_http => {
            let pinned = link_to(routes, port, Route::pinned(record), generation(record));
            let direct = if record.containment.private_ports { "private".into() } else { link(direct, "direct") };
            let stable = address_link(routes, port, Route::stable(record).as_ref(), service.is_in_stack);
            (stable, format!("pinned: {pinned} · {direct}"))
        }
        // Without a `url`, a database's address has the scheme of HTTP too.
        Some(_) if record.containment.private_ports => {
            (escape(output::address(record, false).unwrap_or_default()), generation(record))
        }
        _ => (escape(direct.unwrap_or_default().trim_start_matches("http://")), generation(record)),
    };
    let command = escape(clip(&output::command(record), MAX_COMMAND));
    format!(
        "<li><b>{}</b> {} <span>{address}</span> <small>{other_links}</small> \
         <code title=\"{command}\">{command}</code>\n",
        escape(record.title()),
        state(&service.listed.status),
    )
}

fn private_row(routes: &Routes, proxy_port: u16, listener: &PrivateListener) -> String {
    let PrivateListener { port, workload, program, route } = listener;
    let address = address_link(routes, proxy_port, route.as_ref(), true);
    format!(
        "<li><b>{port}</b> <span class=\"state plain\">listening</span> <span>{address}</span> \
         <small>session {}</small> <code>{}</code>\n",
        escape(&workload.session),
        escape(program),
    )
}

fn state(status: &Status) -> String {
    let level = match status.level {
        Level::Plain => "plain",
        Level::Good => "good",
        Level::Doubt => "doubt",
        Level::Bad => "bad",
    };
    format!("<span class=\"state {level}\">{}</span>", escape(&status.text))
}

/// Publishes the route, and links to it with its address as the text. It is empty if that fails.
fn address_link(routes: &Routes, port: u16, route: Option<&Route>, is_in_stack: bool) -> String {
    let Some(host) = route.and_then(|route| routes.publish(route, is_in_stack).log_failure()) else {
        return String::new();
    };
    let url = route::url(&host, port);
    link(&url, url.trim_start_matches("http://"))
}
