//! The restarts, as a browser lives through them.

use std::fs;

use serde::Deserialize;

use super::seen::{Edit, Load, OpenTab, Page, Plan, Record, Remedy, ServerLog, View};
use crate::evidence::Halt;
use crate::fixture::web::{App, Caching, DevServer, SERVER_LOG, project_folder};
use crate::scenarios::checks::Verdict;
use crate::stage::{Browser, Lease, Service, Stage, Tab};
use crate::subject::Ability;
use crate::text::Context;
use crate::{http, wire};

pub const A: &str = "a/web";
pub const B: &str = "b/web";
pub const BARE: &str = "a/bare";
/// Seconds for a server to listen, or a page to show what is awaited.
const PATIENCE: f64 = 20.0;

/// Gives a [`Page`], or null while there is nothing to read yet.
const READ_PAGE: &str = "
    const text = (id) => document.getElementById(id)?.textContent ?? null;
    if (text('result')) return {app: {view: JSON.parse(text('result')), label: text('label')}};
    if (text('result') === '' || document.readyState !== 'complete') return null;
    const status = performance.getEntriesByType('navigation')[0]?.responseStatus ?? null;
    return {other: {title: document.title, status}};";

/// What `Clear-Site-Data` may leave to a script: not every browser takes it for the workers too.
const CLEAR_WORKERS: &str = "return (async () => {
    for (const worker of await navigator.serviceWorker.getRegistrations()) await worker.unregister();
    for (const name of await caches.keys()) await caches.delete(name);
})();";

struct Client<'a> {
    stage: &'a Stage,
    plan: Plan,
    browser: Browser<'a>,
    /// The tabs that stay open throughout.
    watching: Vec<(Lease, Tab)>,
}

pub fn restarts(stage: &Stage, plan: Plan) -> Result<(), Halt> {
    let mut client = Client::new(stage, plan)?;
    let [first, second] = stage.ports();

    let (a1, b1) = (client.serve(A, first)?, client.serve(B, second)?);
    client.validate(&[&a1, &b1], &[&a1, &b1])?;
    let tabs = [client.watch(&a1)?, client.watch(&b1)?];
    client.reload_hot([&a1, &b1], &tabs)?;
    client.expect_memory(&a1, &[&a1, &b1])?;

    stage.mark("swap");
    stage.stop(A)?;
    stage.stop(B)?;
    let (a2, b2) = (client.serve(A, second)?, client.serve(B, first)?);
    client.lease_changed(&[&a2, &b2])?;
    client.validate(&[&a1, &b1, &a2, &b2], &[&a2, &b2])?;

    stage.mark("restart");
    let a3 = client.record(stage.restart(client.service(A, second))?)?;
    client.lease_changed(&[&a3])?;
    client.validate(&[&a2, &a3], &[&a3, &b2])?;

    stage.mark("control");
    client.validate(&[&a3, &b2], &[&a3, &b2])?;
    client.look_at_open_tabs()?;
    match plan.app {
        App::Site(_) => client.copy_server_log()?,
        App::Dev(_) => {
            let tabs = [client.open(&a3)?.0, client.open(&b2)?.0];
            client.reload_hot([&a3, &b2], &tabs)?;
        }
    }

    if plan.remedy == Remedy::Bypass {
        stage.mark("bare");
        stage.stop(B)?;
        let lease = stage.serve(Service { bare: true, ..client.service(BARE, first) })?;
        // Another name for the address is an origin of which the profile remembers nothing.
        let bare = Record { origin: format!("http://localhost:{first}"), ..client.record(lease)? };
        client.validate(&[&bare], &[&bare])?;
    }
    Ok(())
}

/// A server gives up its port and goes on answering the connections that it has.
pub fn drain(stage: &Stage) -> Result<(), Halt> {
    let plan = Plan { app: App::Site(Caching::Plain), remedy: Remedy::Nothing };
    let mut client = Client::new(stage, plan)?;
    let [port, _] = stage.ports();
    let old = client.serve(A, port)?;
    client.watch(&old)?;
    client.browser.open(&format!("{}/drain", old.origin))?;
    client.serve(B, port)?;
    // Its first request puts the new server in the log.
    http::fetch(port, std::time::Duration::from_millis(stage.ms(PATIENCE))).cannot("reach the new server")?;
    client.look_at_open_tabs()?;
    client.copy_server_log()
}

impl<'a> Client<'a> {
    fn new(stage: &'a Stage, plan: Plan) -> Result<Self, Halt> {
        stage.needs(&[Ability::Serve, Ability::Marker, Ability::Stop])?;
        if plan.remedy == Remedy::Pin {
            stage.needs(&[Ability::Pinned])?;
        }
        if let App::Dev(dev) = plan.app {
            let missing = || Halt::NotRun(format!("no {} from a node_modules folder is on PATH", dev.program()));
            let modules = dev.modules().ok_or_else(missing)?;
            for role in [A, B] {
                dev.create(&project_folder(&stage.home, role), &modules).cannot("write a project")?;
            }
        }
        stage.log.note(&plan);
        Ok(Self { stage, plan, browser: stage.browser()?, watching: Vec::new() })
    }

    fn service(&self, role: &'static str, port: u16) -> Service {
        Service { app: Some(self.plan.app), ..Service::new(role, port) }
    }

    fn serve(&self, role: &'static str, port: u16) -> Result<Record, Halt> {
        self.record(self.stage.serve(self.service(role, port))?)
    }

    fn record(&self, lease: Lease) -> Result<Record, Halt> {
        let stage = self.stage;
        let holders = || stage.holders_in_trees(lease.port).ok().filter(|all| !all.is_empty());
        let listener = stage.wait_until(stage.after(PATIENCE), holders)?;
        let listener = listener.ok_or_else(|| format!("{} does not listen", lease.role))?;
        let origin = match self.plan.remedy {
            Remedy::Pin => stage.pinned_origin(&lease)?,
            _ => format!("http://{}", wire::loopback(lease.port)),
        };
        Ok(Record { lease, origin, listener })
    }

    /// The current tab, once it is `ready` or patience has run out.
    fn read(&mut self, ready: impl Fn(&View, &Page) -> bool) -> Result<Page, Halt> {
        let (stage, mut last) = (self.stage, None);
        let outcome = stage.wait_until(stage.after(PATIENCE), || {
            let page = match self.browser.evaluate(READ_PAGE) {
                Ok(value) => last.insert(Page::deserialize(value?).ok()?),
                Err(halt) => return Some(Err(halt)),
            };
            page.view().is_none_or(|view| ready(view, page)).then_some(Ok(()))
        })?;
        outcome.transpose()?;
        last.ok_or_else(|| "the page rendered nothing".into())
    }

    fn open(&mut self, record: &Record) -> Result<(Tab, Page), Halt> {
        let path = if matches!(self.plan.app, App::Site(_)) { "/app/" } else { "/" };
        let tab = self.browser.open(&format!("{}{path}", record.origin))?;
        Ok((tab, self.read(|_, _| true)?))
    }

    fn watch(&mut self, record: &Record) -> Result<Tab, Halt> {
        let (tab, _) = self.open(record)?;
        self.watching.push((record.lease.clone(), tab.clone()));
        Ok(tab)
    }

    fn validate(&mut self, records: &[&Record], live: &[&Record]) -> Result<(), Halt> {
        for record in records {
            self.load(record, live)?;
        }
        Ok(())
    }

    fn load(&mut self, record: &Record, live: &[&Record]) -> Result<Load, Halt> {
        let (_, first) = self.open(record)?;
        self.browser.close_tab()?;
        let mut load = Load {
            record: record.clone(),
            live: live.iter().map(|record| record.lease.instance).collect(),
            holders: self.stage.holders_in_trees(record.lease.port).into(),
            first,
            second: None,
        };
        if self.plan.remedy == Remedy::Bypass && load.verdict(&load.first) != Verdict::Accepted {
            self.browser.open(&format!("{}/bypass", record.origin))?;
            load.second = Some(self.read(|_, _| true)?);
            self.browser.close_tab()?;
        }
        self.stage.log.note(&load);
        Ok(load)
    }

    /// Loads a page again. Unless the browser has kept it, a count of 0 stale loads would mean nothing.
    fn expect_memory(&mut self, record: &Record, live: &[&Record]) -> Result<(), Halt> {
        let page = self.load(record, live)?.first;
        let should_be_kept = matches!(self.plan.app, App::Site(Caching::MaxAge | Caching::ServiceWorker));
        if should_be_kept && page.result().is_some() && !page.is_from_a_cache() {
            return Err(Halt::NotRun("this browser kept no response from one tab to the next".into()));
        }
        Ok(())
    }

    fn lease_changed(&mut self, records: &[&Record]) -> Result<(), Halt> {
        if self.plan.remedy == Remedy::Clear {
            for record in records {
                self.browser.open(&format!("{}/clear", record.origin))?;
                self.browser.evaluate(CLEAR_WORKERS)?.ok_or("cannot clear the site's data")?;
                self.browser.close_tab()?;
            }
        }
        self.look_at_open_tabs()
    }

    /// Two more polls include one that began after the restart.
    fn look_at_open_tabs(&mut self) -> Result<(), Halt> {
        for (lease, tab) in self.watching.clone() {
            self.browser.switch_to(&tab)?;
            let mut page = self.read(|_, _| true)?;
            if let Some(before) = page.view().cloned() {
                let polled = |view: &View| view.document != before.document || view.polls >= before.polls + 2;
                page = self.read(|view, _| polled(view))?;
                if !page.view().is_none_or(polled) {
                    return Err("an open tab has stopped polling".into());
                }
            }
            self.stage.log.note(&OpenTab { lease, page });
        }
        Ok(())
    }

    /// Saves a file in each session's project in turn, and looks at the tabs of both.
    fn reload_hot(&mut self, records: [&Record; 2], tabs: &[Tab; 2]) -> Result<(), Halt> {
        let App::Dev(dev) = self.plan.app else {
            return Ok(());
        };
        self.edit(dev, records[0], &tabs[0], &tabs[1])?;
        self.edit(dev, records[1], &tabs[1], &tabs[0])
    }

    fn edit(&mut self, dev: DevServer, record: &Record, tab: &Tab, neighbour: &Tab) -> Result<(), Halt> {
        let label = format!("edited for build {}", record.lease.instance);
        self.browser.switch_to(tab)?;
        let before = self.read(|view, _| !view.sockets.is_empty())?;
        dev.edit(&project_folder(&self.stage.home, &record.lease.role), &label).cannot("edit a project")?;
        let after = self.read(|_, page| page.label() == Some(&label))?;
        self.browser.switch_to(neighbour)?;
        let neighbour = self.read(|_, _| true)?;
        self.stage.log.note(&Edit { record: record.clone(), label, before, after, neighbour });
        Ok(())
    }

    fn copy_server_log(&self) -> Result<(), Halt> {
        let text = fs::read_to_string(self.stage.home.join(SERVER_LOG)).cannot("read the servers' log")?;
        // An open tab may be adding a line right now.
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let requests = lines.map(serde_json::from_str).collect::<Result<_, _>>();
        self.stage.log.note(&ServerLog { requests: requests.cannot("read the servers' log")? });
        Ok(())
    }
}
