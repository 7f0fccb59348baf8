//! The fuzz target for the values of flags.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::str::FromStr;

use tenure_sys::testing::Target;

use super::caps::{format_size, parse_cpus, parse_pids, parse_size};
use super::container::{Mount, Network, Publish};
use super::error::{ErrorKind, Result};
use super::names::{Id, Name, SessionName};
use super::record::Record;
use super::report::Grade;
use super::signal::Signal;
use super::slice::SliceName;
use super::slot::Slot;
use super::spec::Ready;
use super::text::{self, printable};
use super::time::{MAX_DURATION, Timestamp, format_duration, parse_duration};
use super::trace::Trace;
use super::{keep, lease, shorten};

pub(crate) const VALUES: Target = Target {
    name: "values",
    seeds: &[
        "1d2h30m5.5s 20ms",
        "3650d",
        "1.5GiB",
        "SIGTERM",
        "build=3",
        "agent-web.slice",
        "7jt2sagg1y7w",
        "@daemons,node=5m",
        "log:^(ready|up) in [0-9]{1,3}",
        "http:/health?x=1",
        "./a:b:/src:rw",
        "[::1]:8080:{port}",
        "service:db",
        "2027-01-05T10:00:00.120+01:00",
        "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "\x1b[1;31mred\x1b[0m\r\n\u{202e}",
    ],
    check: |input, _| {
        let text = &text::decode(input).0;
        quantities(text);
        names(text);
        rules(text);
        assert!(!text::printable_output(text).contains(['\0', '\x07', '\x08', '\u{9b}', '\u{202e}']));
    },
};

/// A refusal is the user's to mend, and is safe to print.
fn accepted<T>(parsed: Result<T>) -> Option<T> {
    let check = |error: &super::error::Error| {
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert_eq!(printable(&error.to_string()), error.to_string());
    };
    parsed.inspect_err(check).ok()
}

fn reads_back<T: FromStr<Err = super::error::Error> + Display + PartialEq + Debug>(text: &str) -> Option<T> {
    accepted(text.parse::<T>()).inspect(|value| assert_eq!(&value.to_string().parse::<T>().unwrap(), value))
}

fn quantities(text: &str) {
    if let Some(duration) = accepted(parse_duration(text)) {
        assert!(duration <= MAX_DURATION);
        let shown = parse_duration(&format_duration(duration)).unwrap();
        assert!(duration.abs_diff(shown).as_millis() <= duration.as_millis() / 10 + 1);
    }
    assert!(accepted(lease::parse_ttl(text)).flatten().is_none_or(|ttl| !ttl.is_zero()));
    if let Some(bytes) = accepted(parse_size(text)) {
        assert!(parse_size(&format_size(bytes)).unwrap().abs_diff(bytes) <= bytes / 10);
    }
    assert!(accepted(parse_cpus(text)).flatten().is_none_or(|cpus| cpus >= 0.0));
    accepted(parse_pids(text));
    if let Some(time) = accepted(Timestamp::try_from(text.to_owned())) {
        assert_eq!(Timestamp::try_from(time.to_string()).unwrap(), time);
    }
}

fn names(text: &str) {
    let (id, name) = (reads_back::<Id>(text), reads_back::<Name>(text));
    assert!(id.is_none() || name.is_none());
    if id.is_some()
        | name.is_some()
        | reads_back::<SessionName>(text).is_some()
        | reads_back::<SliceName>(text).is_some()
    {
        assert_eq!(Path::new(text).file_name(), Some(text.as_ref()), "it would leave its folder");
    }
    let conversation = SessionName::for_conversation("claude", text);
    assert!(conversation.as_str().parse::<SessionName>().is_ok() && !conversation.is_single_use());
    assert!(reads_back::<Signal>(text).is_none_or(|signal| signal.number() > 0));
    assert!(reads_back::<Slot>(text).is_none_or(|slot| slot.places > 0));
}

fn rules(text: &str) {
    accepted(keep::parse_rules(text));
    accepted(text.parse::<Mount>());
    accepted(text.parse::<Publish>());
    accepted(text.parse::<Network>());
    if let Some(Ready::Http(path)) = accepted(text.parse()) {
        assert!(!path.contains([' ', '\r', '\n']), "it would end the request line");
    }
    assert!(Trace::join(text, &Id::from_random(0)).is_none_or(|trace| trace.is_valid()));
}

/// What must hold of a record that was read, however odd it is.
pub(crate) fn check_record(record: &Record) {
    let written: Record = serde_json::from_slice(&shorten::json_within(record, shorten::ONE_WRITE)).unwrap();
    assert_eq!((&written.id, written.outcome, written.exit), (&record.id, record.outcome, record.exit));
    assert_eq!(Grade::of(&written), Grade::of(record));
}

#[test]
fn the_seeds_pass() {
    VALUES.check_seeds();
}
