//! `report.html`: one page with no script and no other file.

use super::{Played, Report, timeline};
use crate::grade::{RowResult, Status};

pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => escaped += &format!("&#{};", u32::from(character)),
            _ if character.is_control() => escaped.push(' '),
            _ => escaped.push(character),
        }
    }
    escaped
}

pub fn render(report: &Report, played: &[Played]) -> String {
    let rows = || played.iter().flat_map(|played| &played.rows);
    let (matching, total) = (rows().filter(|row| row.matches()).count(), rows().count());
    let subject = escape(&report.subject.name);
    let style = include_str!("page.css");
    let facts = facts(report);
    let table: String = played.iter().map(table_rows).collect();
    let legend = timeline::LEGEND;
    let sections: String = played.iter().map(section).collect();
    format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta name=viewport content='width=device-width, initial-scale=1'>\n\
         <title>{subject}: lifecycle conformance</title>\n<style>\n{style}</style>\n\
         <h1>{subject}: {matching} of {total} rows as expected</h1>\n<dl>{facts}</dl>\n\
         <p>A sensitivity row tests the observer, not the subject: it breaks a supervisor or a \
         client, or takes evidence away, and must then say FAIL or UNKNOWN.</p>\n\
         <table>\n<tr><th>Row<th>Expected<th>Status<th>Why\n{table}</table>\n\
         <h2>Trials</h2>\n{legend}\n{sections}</html>\n"
    )
}

fn facts(report: &Report) -> String {
    let Report { host, open_files, time_scale, .. } = report;
    let limit = |limit: Option<u64>| limit.map_or("none".to_owned(), |n| n.to_string());
    let (soft, hard) = (limit(open_files.soft_limit), limit(open_files.hard_limit));
    let (started, seconds) = (report.started, report.wall_ms as f64 / 1000.0);
    let times = if *time_scale == 1.0 {
        "as the scenarios state them".to_owned()
    } else {
        format!("scaled: {time_scale} times what the scenarios state")
    };
    let cleanup = if report.cleanup_problems.is_empty() {
        "nothing is left".to_owned()
    } else {
        format!("FAILED: {}", report.cleanup_problems.join("; "))
    };
    let facts = [
        ("Subject", report.subject.version.clone().unwrap_or("version unknown".into())),
        ("Observer", report.observer.describe()),
        ("Host", format!("{}, {}, {} CPUs, uid {}", host.kernel, host.arch, host.cpus, host.uid)),
        ("Run", format!("{}, {started:.0}, {seconds:.1} s", report.label)),
        ("Times", times),
        ("Open files", format!("peak {}, limit {soft} (hard: {hard})", open_files.peak)),
        ("Cleanup", cleanup),
    ];
    facts.map(|(name, value)| format!("<dt>{name}<dd>{}", escape(&value))).concat()
}

fn badge(status: Status) -> String {
    format!("<b class={status}>{status}</b>")
}

fn table_rows(played: &Played) -> String {
    let line = |row: &RowResult| {
        let class = if row.matches() { "" } else { " class=miss" };
        let (anchor, title, why) = (&played.trial.name, row.title(), escape(&row.summary()));
        let (expected, status) = (row.expected, badge(row.status));
        format!("<tr{class}><td><a href='#{anchor}'>{title}</a><td>{expected}<td>{status}<td>{why}\n")
    };
    played.rows.iter().map(line).collect()
}

fn section(played: &Played) -> String {
    let log = played.log.as_ref().ok();
    let began = log.and_then(|log| log.began().ok());
    let supervisor = began.map_or("nobody".to_owned(), |began| escape(&began.subject));
    let timeline = log.and_then(|log| timeline::render(log).ok()).unwrap_or_default();
    let rows: String = played.rows.iter().map(checks).collect();
    let (name, path) = (&played.trial.name, played.trial.evidence_path());
    format!(
        "<section id='{name}'>\n<h3>{name}</h3>\n\
         <p>Supervised by {supervisor}. Evidence: <code>{path}</code></p>\n{timeline}{rows}</section>\n"
    )
}

fn checks(row: &RowResult) -> String {
    let mut items = String::new();
    if let Some(reason) = &row.reason {
        items += &format!("<li>{}\n", escape(reason));
    }
    let counts = Vec::from_iter(row.observed.counts.iter().map(|(name, count)| format!("{name} {count}")));
    if !counts.is_empty() {
        items += &format!("<li><span>{}</span>\n", escape(&counts.join(", ")));
    }
    for check in &row.observed.checks {
        let (name, detail) = (escape(&check.name), escape(&check.detail));
        items += &format!("<li>{} {name}: <span>{detail}</span>\n", badge(check.status));
    }
    format!("<h4>{} {}</h4>\n<ul>\n{items}</ul>\n", row.title(), badge(row.status))
}
