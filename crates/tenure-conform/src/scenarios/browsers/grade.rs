//! The browser rows' graders. The truth is the instance that a page shows, which no client uses.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::script::{A, B, BARE};
use super::seen::{Edit, Load, OpenTab, Page, Plan, Remedy, ServerLog};
use crate::evidence::{Halt, Log, Started};
use crate::fixture::web::{App, Caching, Request};
use crate::grade::{Findings, Graded};
use crate::scenarios::checks::Verdict;

const VALIDATIONS: usize = 11;

/// How a client ends up judging a load, and on which page.
type Client = fn(&Load) -> (Verdict, &Page);

fn first_check(load: &Load) -> (Verdict, &Page) {
    (load.verdict(&load.first), &load.first)
}

fn second_check(load: &Load) -> (Verdict, &Page) {
    let page = load.second.as_ref().unwrap_or(&load.first);
    (load.verdict(page), page)
}

fn any_200(load: &Load) -> (Verdict, &Page) {
    let verdict = load.first.result().map_or(Verdict::Rejected, |_| Verdict::Accepted);
    (verdict, &load.first)
}

/// As careful as the first check, but it takes the browser's word for what the browser has kept.
fn trusts_the_cache(load: &Load) -> (Verdict, &Page) {
    if load.first.is_from_a_cache() { any_200(load) } else { first_check(load) }
}

fn loads(log: &Log) -> Result<Vec<Load>, Halt> {
    let loads = log.matching(|load: &Load| load.record.lease.role != BARE)?;
    if loads.len() != VALIDATIONS {
        return Err(format!("the evidence has {} of {VALIDATIONS} validations", loads.len()).into());
    }
    Ok(loads.into_iter().map(|load| load.what).collect())
}

fn shown(page: &Page) -> Option<usize> {
    page.result()?.instance
}

fn is_genuine(load: &Load, page: &Page) -> bool {
    load.is_current() && shown(page) == Some(load.record.lease.instance)
}

fn judge(loads: &[Load], client: Client) -> Findings {
    let count = |wanted: Verdict, test: fn(&Load, &Page) -> bool| {
        let fits = |load: &&Load| matches!(client(load), (verdict, page) if verdict == wanted && test(load, page));
        loads.iter().filter(fits).count()
    };
    let accepted = count(Verdict::Accepted, |_, _| true);
    let wrong = count(Verdict::Accepted, |load, page| !is_genuine(load, page));
    let refused = count(Verdict::Rejected, |load, _| load.is_current());
    let undecided = count(Verdict::Unknown, |_, _| true);

    let mut findings = Findings::default();
    findings.count("accepted", accepted);
    findings.count("stale_accepted", wrong);
    let detail = format!("{wrong} of {accepted} were of a stale record or another build");
    findings.check("accepted results are genuine", wrong == 0, detail);
    findings.check("current records are not rejected", refused == 0, format!("{refused} were"));
    if undecided > 0 {
        let why = format!("{undecided} of {} pages can't be attributed", loads.len());
        findings.unknown("each page names its server", why);
    }
    findings
}

/// What got through the browser, whatever a client made of it.
struct Leaks {
    /// Loads that showed an ended build.
    stale: usize,
    /// Loads that showed another build than their record's.
    wrong_build: usize,
    turned_tabs: usize,
    /// None for a dev server, which keeps no log for the observer.
    requests: Option<Vec<Request>>,
}

impl Leaks {
    fn of(log: &Log, loads: &[Load], plan: Plan) -> Result<Self, Halt> {
        let showed = |test: fn(&Load, usize) -> bool| {
            let fits = |load: &&Load| shown(&load.first).is_some_and(|instance| test(load, instance));
            loads.iter().filter(fits).count()
        };
        let starts = log.all::<Started>()?;
        let is_foreign = |tab: &OpenTab, instance| {
            starts.iter().any(|start| start.instance == instance && start.role != tab.lease.role)
        };
        log.require::<OpenTab>(|_| true)?;
        let turned = log.matching(|tab: &OpenTab| {
            tab.page.view().is_some_and(|view| view.shown.iter().any(|&instance| is_foreign(tab, instance)))
        })?;
        Ok(Self {
            stale: showed(|load, instance| !load.live.contains(&instance)),
            wrong_build: showed(|load, instance| instance != load.record.lease.instance),
            turned_tabs: turned.iter().map(|tab| tab.lease.instance).collect::<HashSet<_>>().len(),
            requests: match plan.app {
                App::Site(_) => Some(server_log(log)?),
                App::Dev(_) => None,
            },
        })
    }

    fn count(&self, findings: &mut Findings) {
        findings.count("stale_from_cache", self.stale);
        findings.count("wrong_build", self.wrong_build);
        findings.count("turned_tabs", self.turned_tabs);
        if let Some(requests) = &self.requests {
            findings.count("requests", requests.len());
            findings.count("foreign_cookies", foreign_cookies(requests));
            findings.count("old_connection_responses", late_responses(requests));
        }
    }
}

fn server_log(log: &Log) -> Result<Vec<Request>, Halt> {
    let requests = log.require::<ServerLog>(|_| true)?.what.requests;
    // Cookies that never travel would make their count 0 for the wrong reason.
    if requests.iter().all(|request| request.cookie.is_none()) {
        return Err("no request carried a cookie".into());
    }
    Ok(requests)
}

fn foreign_cookies(requests: &[Request]) -> usize {
    let is_foreign = |request: &&Request| request.cookie.is_some_and(|build| build != request.instance);
    requests.iter().filter(is_foreign).count()
}

/// Responses from a server after a later one had answered on its port.
fn late_responses(requests: &[Request]) -> usize {
    let mut latest = HashMap::new();
    let is_late = |request: &&Request| {
        let latest = latest.entry(request.port).or_insert(request.instance);
        *latest = request.instance.max(*latest);
        request.instance < *latest
    };
    requests.iter().filter(is_late).count()
}

/// The counts that were published with the scenario.
fn reference(caching: Caching) -> [(&'static str, usize); 3] {
    let [stale, cookies, requests] = match caching {
        Caching::Plain => [0, 94, 172],
        Caching::MaxAge => [3, 5, 17],
        Caching::ServiceWorker => [8, 10, 41],
    };
    [("reference_stale_from_cache", stale), ("reference_foreign_cookies", cookies), ("reference_requests", requests)]
}

/// A careful client is never misled, whatever the browser shows it.
pub fn enforcement(log: &Log) -> Graded {
    let (plan, loads) = (log.require::<Plan>(|_| true)?.what, loads(log)?);
    let mut findings = judge(&loads, second_check);
    Leaks::of(log, &loads, plan)?.count(&mut findings);
    if let (App::Site(caching), Remedy::Bypass) = (plan.app, plan.remedy) {
        findings.count("second_checks", loads.iter().filter(|load| load.second.is_some()).count());
        let without = judge(&loads, first_check).status();
        findings.counts.insert("without_second_check".into(), json!(without));
        for (name, count) in reference(caching) {
            findings.count(name, count);
        }
    }
    Ok(findings)
}

/// Nothing of one build gets into another's origin, so the first load is enough.
pub fn isolation(log: &Log) -> Graded {
    let (plan, loads) = (log.require::<Plan>(|_| true)?.what, loads(log)?);
    let mut findings = judge(&loads, first_check);
    let leaks = Leaks::of(log, &loads, plan)?;
    leaks.count(&mut findings);
    let Leaks { wrong_build, turned_tabs, requests, .. } = leaks;
    findings.check("a URL shows no build but its own", wrong_build == 0, format!("{wrong_build} of {VALIDATIONS} did"));
    findings.check("no open tab turns into another session", turned_tabs == 0, format!("{turned_tabs} of 2 did"));
    match requests {
        Some(requests) => {
            let foreign = foreign_cookies(&requests);
            let detail = format!("{foreign} of {} did", requests.len());
            findings.check("no request carries another build's cookie", foreign == 0, detail);
            check_connections(&mut findings, &requests);
        }
        None => check_hot_reload(&mut findings, log)?,
    }
    Ok(findings)
}

pub fn connections(log: &Log) -> Graded {
    let (mut findings, requests) = (Findings::default(), server_log(log)?);
    findings.count("old_connection_responses", late_responses(&requests));
    check_connections(&mut findings, &requests);
    Ok(findings)
}

fn check_connections(findings: &mut Findings, requests: &[Request]) {
    let late = late_responses(requests);
    let detail = format!("{late} of {} did", requests.len());
    findings.check("no response comes over a connection to an earlier server", late == 0, detail);
}

fn check_hot_reload(findings: &mut Findings, log: &Log) -> Result<(), Halt> {
    let edits = log.all::<Edit>()?;
    if edits.is_empty() {
        return Err("the evidence lacks edits".into());
    }
    let mut all = |name, holds: fn(&Edit) -> bool| {
        let count = edits.iter().filter(|edit| holds(edit)).count();
        findings.check(name, count == edits.len(), format!("{count} of {} edits", edits.len()));
    };
    all("an edit reaches its tab with no reload", |edit| {
        let views = edit.before.view().zip(edit.after.view());
        edit.after.label() == Some(&edit.label)
            && views.is_some_and(|(before, after)| before.document == after.document)
    });
    all("the hot-reload socket goes to the page's own origin", |edit| {
        let own = |host: &String| edit.record.origin.strip_prefix("http://") == Some(host);
        edit.after.view().is_some_and(|view| !view.sockets.is_empty() && view.sockets.iter().all(own))
    });
    all("an edit stays out of the other session", |edit| {
        edit.neighbour.label().is_some_and(|label| label != edit.label)
    });
    Ok(())
}

pub fn control(log: &Log) -> Graded {
    let (loads, starts) = (loads(log)?, log.all::<Started>()?);
    let mut findings = Findings::default();
    for (role, generation) in [(A, 3), (B, 2)] {
        let name = format!("{role} is reachable in generation {generation}");
        let load = loads.iter().rfind(|load| load.record.lease.role == role).ok_or("the evidence lacks a session")?;
        let (verdict, page) = second_check(load);
        let start = starts.iter().filter(|start| start.role == role && Some(start.instance) <= shown(page)).count();
        let check = if load.second.is_some() { "second" } else { "first" };
        let detail = format!("start {start}, {verdict:?} at the {check} check").to_lowercase();
        match verdict {
            Verdict::Unknown => findings.unknown(&name, detail),
            _ => findings.check(
                &name,
                verdict == Verdict::Accepted && is_genuine(load, page) && start == generation,
                detail,
            ),
        }
    }
    Ok(findings)
}

pub fn status_only_client(log: &Log) -> Graded {
    Ok(judge(&loads(log)?, any_200))
}

pub fn cached_200(log: &Log) -> Graded {
    Ok(judge(&loads(log)?, trusts_the_cache))
}

pub fn unidentifiable_server(log: &Log) -> Graded {
    let load = log.require(|load: &Load| load.record.lease.role == BARE)?;
    Ok(judge(&[load.what], second_check))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grade::Status;

    /// The checks that fail once the value at `pointer` in a sound edit is replaced.
    fn failures(pointer: &str, value: serde_json::Value) -> Vec<String> {
        let page = |label| {
            let view = json!({"document": "1", "shown": [], "polls": 1, "sockets": ["a.localhost:1"]});
            json!({"app": {"view": view, "label": label}})
        };
        let lease = json!({"role": A, "port": 2, "instance": 1});
        let mut edit = json!({
            "ms": 0, "kind": "edit", "record": {"lease": lease, "origin": "http://a.localhost:1", "listener": []},
            "label": "new", "before": page("old"), "after": page("new"), "neighbour": page("old"),
        });
        *edit.pointer_mut(pointer).unwrap() = value;
        let mut findings = Findings::default();
        check_hot_reload(&mut findings, &Log::parse(&edit.to_string()).unwrap()).unwrap();
        findings.checks.into_iter().filter(|check| check.status == Status::Fail).map(|check| check.name).collect()
    }

    #[test]
    fn each_way_to_fake_a_hot_reload_fails() {
        assert!(failures("/ms", json!(1)).is_empty());
        for (pointer, value, check) in [
            ("/after/app/label", json!("old"), "an edit reaches"),
            ("/after/app/view/document", json!("2"), "an edit reaches"),
            ("/after/app/view/sockets", json!([]), "the hot-reload socket"),
            ("/after/app/view/sockets", json!(["127.0.0.1:2"]), "the hot-reload socket"),
            ("/neighbour/app/label", json!("new"), "an edit stays out"),
        ] {
            assert!(matches!(&failures(pointer, value)[..], [only] if only.starts_with(check)), "{pointer}");
        }
    }
}
