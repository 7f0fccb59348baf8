//! The fuzz targets for state files, and for requests to a keeper.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use tenure_sys::testing::Target;
use tenure_sys::uptime::Uptime;

use super::Store;
use super::mailbox::{Envelope, Reply, Request};
use crate::model::authority::MAX_DEPTH;
use crate::model::fuzz::check_record;
use crate::model::lease::Term;
use crate::model::names::SessionName;
use crate::model::record::{Outcome, Record};
use crate::wire::{MAX_SHORT_MESSAGE, take_messages};

const SOME_UPTIME: Duration = Duration::from_secs(3600);

pub(crate) const LIVE: Target = Target {
    name: "live",
    seeds: &[
        include_str!("../../../tenure/tests/samples/format-1/live/7jt2sagg1y7w"),
        include_str!("../../../tenure/tests/samples/format-1/sessions/child/session.json"),
    ],
    check: |input, folder| {
        let store = Store::open_at(folder).unwrap();
        as_a_live_file(input, &store);
        as_a_session_file(input, &store);
    },
};

/// Damage affects its own workload alone, and reads as unknown.
fn as_a_live_file(input: &[u8], store: &Store) {
    let id = "7jt2sagg1y7w";
    fs::write(store.live_folder().join(id), input).unwrap();
    let [entry] = store.entries().unwrap().try_into().unwrap();
    let record = entry.record();
    assert_eq!((record.id.as_str(), record.outcome, entry.guarded), (id, Outcome::Unknown, false));
    assert!(!entry.damaged || entry.live.guards().next().is_none(), "damage named a process");
    assert!(SOME_UPTIME.checked_add(entry.live.grace).is_some());
    check_record(&record);
}

fn as_a_session_file(input: &[u8], store: &Store) {
    let name: SessionName = "a".parse().unwrap();
    fs::create_dir_all(store.session_folder(&name)).unwrap();
    fs::write(store.session_folder(&name).join("session.json"), input).unwrap();
    let (parent, lineage) = (store.session(&name).unwrap().parent, store.lineage(&name));
    assert!(lineage.ancestors.len() <= MAX_DEPTH && lineage.ancestors.first() == parent.as_ref());
    assert!(
        parent.is_none() || serde_json::from_slice::<serde::de::IgnoredAny>(input).is_ok(),
        "damage gave authority"
    );
}

pub(crate) const JOURNAL: Target = Target {
    name: "journal",
    seeds: &[include_str!("../../../tenure/tests/samples/format-1/journal/current.jsonl")],
    check: as_a_journal,
};

/// Both readers agree with a plain one, and no garbage spoils the record after it.
fn as_a_journal(input: &[u8], folder: &Path) {
    let store = Store::open_at(folder).unwrap();
    let path = store.journal_folder().join("current.jsonl");
    fs::write(&path, input).unwrap();
    let id = "0000000000zz".parse().unwrap();
    let last = Record::blank(id, SessionName::shared(), "2027-01-05T10:00:00Z".to_owned().try_into().unwrap());
    store.append(&last).unwrap();
    let lines = input.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let expected: Vec<Record> = lines.chain([last]).collect();

    let mut backwards = Vec::new();
    let scanned = store.scan(0, |row| {
        // These must not panic on garbage.
        _ = (row.id(), row.session());
        backwards.extend(row.record());
        ControlFlow::<()>::Continue(())
    });
    assert!(scanned.is_ok() && backwards.iter().rev().eq(&expected));
    assert_eq!(store.cursor().unwrap().next_batch(usize::MAX).unwrap().unwrap().records, expected);
    for record in expected.iter().take(2) {
        check_record(record);
    }
}

pub(crate) const REQUESTS: Target = Target {
    name: "messages",
    seeds: &[
        r#"{"request":{"Stop":{"within":{"secs":5,"nanos":0}}},"reply_to":null}"#,
        r#"{"request":{"Renew":{"ttl":{"secs":3600,"nanos":0}}},"reply_to":"7jt2sagg1y7w"}"#,
        r#"{"request":{"Lease":{"id":"7jt2sagg1y7w","guards":[{"pid":7,"start":9}],"binding":true}},"reply_to":null}"#,
        r#"{"request":{"Signal":{"targets":[{"pid":7,"start":9}],"signals":["TERM","40"]}},"reply_to":null}"#,
        "{\"request\":\"Restart\"}\n{\"request\":{\"Holders\":{\"inodes\":[1,2]}}}\n{\"request\":\"Await",
        "\"Done\"\n{\"Refused\":\"no\"}\n{\"Holders\":{\"found\":[[1,2]],\"hidden\":false}}",
    ],
    check: |input, _| as_requests(&[input, b"\n"].concat()),
};

fn as_requests(input: &[u8]) {
    let mut unfinished = Vec::new();
    for read in input.chunks(MAX_SHORT_MESSAGE) {
        take_messages::<Reply>(&mut unfinished.clone(), read);
        for envelope in take_messages(&mut unfinished, read) {
            check_envelope(&envelope);
        }
        assert!(unfinished.len() < MAX_SHORT_MESSAGE);
    }
    let next: Vec<Envelope> = take_messages(&mut unfinished, b"{\"request\":\"Restart\"}\n");
    assert!(matches!(next[..], [Envelope { request: Some(Request::Restart), .. }]), "garbage spoilt the next request");
}

fn check_envelope(envelope: &Envelope) {
    let written = serde_json::to_string(envelope).unwrap();
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Envelope>(&written).unwrap()).unwrap(), written);
    if let Some(Request::Renew { ttl: Some(ttl) }) = envelope.request {
        assert!(Term::starting(Uptime { total: SOME_UPTIME, awake: SOME_UPTIME }, ttl).end >= SOME_UPTIME);
    }
}

#[test]
fn the_seeds_pass() {
    for target in [LIVE, JOURNAL, REQUESTS] {
        target.check_seeds();
    }
}
