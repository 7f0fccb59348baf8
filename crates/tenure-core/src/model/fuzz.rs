//! The fuzz targets for the values of flags, a sandbox policy, and the report on some records.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::str::FromStr;

use serde_json::Value;
use tenure_sys::testing::Target;

use super::attribution::check_markers;
use super::caps::{format_size, parse_cpus, parse_memory, parse_pids, parse_size};
use super::container::{self, Mount, Network, Publish};
use super::error::{ErrorKind, Result};
use super::glob::Glob;
use super::names::{Id, Name, SessionName};
use super::place::Place;
use super::policy::{self, Policy, Surroundings};
use super::record::Record;
use super::report::{self, Filter, Grade, junit};
use super::route::{self, Host};
use super::shell::interactive::is_interactive;
use super::signal::Signal;
use super::slice::SliceName;
use super::slot::Slot;
use super::spec::{Ready, parse_backend, parse_health};
use super::text::{self, printable};
use super::time::{MAX_DURATION, Timestamp, format_duration, parse_duration};
use super::trace::Trace;
use super::url::{UrlTemplate, hide_passwords};
use super::{keep, lease, network, pod, shorten};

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
        "1000:1000",
        "-bash -o vi -i",
        "a:web:3:5k2p",
        "#!/bin/sh\n# Written by `tenure shim install`: {\"slice\":\"build\",\"slot\":null}\n",
        "7:1:0:cargo",
        "\x1b[1;31mred\x1b[0m\r\n\u{202e}",
    ],
    check: |input, _| {
        let text = &text::decode(input).0;
        quantities(text);
        names(text);
        rules(text);
        plain_text(text);
        #[cfg(unix)]
        shims(text);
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
    accepted(parse_memory(text));
    assert_ne!(accepted(network::parse_port(text)), Some(0));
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
    if let Some(namespace) = accepted(pod::parse_namespace(text)) {
        assert!(!namespace.contains(['/', '.', '?', '%']), "it would change a request's path");
    }
    assert!(reads_back::<Signal>(text).is_none_or(|signal| signal.number() > 0));
    assert!(reads_back::<Slot>(text).is_none_or(|slot| slot.places > 0));
}

fn rules(text: &str) {
    accepted(keep::parse_rules(text));
    accepted(text.parse::<Mount>());
    accepted(text.parse::<Publish>());
    accepted(text.parse::<Network>());
    accepted(container::parse_reference(text));
    accepted(container::parse_variable(text));
    accepted(pod::parse_user(text));
    accepted(parse_backend(text));
    assert!(!matches!(accepted(parse_health(text)), Some(Some(Ready::Log(_) | Ready::None))), "it can't be repeated");
    if let Some(Ready::Http(path)) = accepted(text.parse()) {
        assert!(!path.contains([' ', '\r', '\n']), "it would end the request line");
    }
    assert!(Trace::join(text, &Id::from_random(0)).is_none_or(|trace| trace.is_valid()));
}

fn plain_text(text: &str) {
    assert!(!text::printable_output(text).contains(['\0', '\x07', '\x08', '\u{9b}', '\u{202e}']));
    assert_eq!(text::fill_port(text, "{port}"), text);
    assert_eq!(text::fill_port(text, "80") != text, text::has_port(text));
    assert_eq!(check_markers("a:web:3:5k2p", &[text.into()]).is_none(), text == "a:web:3:5k2p");
    is_interactive(&Vec::from_iter(text.split(' ').map(String::from)), false);
}

#[cfg(unix)]
fn shims(text: &str) {
    use super::shim::{self, Program, Trail};

    if let Some(program) = reads_back::<Program>(text) {
        assert_eq!(text::shell_word(program.as_str()), text, "a shim's shell would act on it");
    }
    shim::terms_in(text);
    if let Some(trail) = Trail::read(text, "cargo") {
        assert_eq!(Trail::read(&trail.write("cargo"), "cargo"), Some(trail));
        assert!(Trail::next(Some(trail), 7, 2).is_none_or(|next| next.candidate < 2));
    }
}

pub(crate) const URLS: Target = Target {
    name: "values",
    seeds: &[
        "postgres://me:secret@127.0.0.1:{port}/shop?sslmode=off&password=a;b#c",
        "jdbc:sqlserver://localhost:{port};user=a;pwd=b",
        "http://[::1]:{port}/a",
        "http://localhost:3128",
        "api.shop-fix.localhost:80",
        "/home/zoë/shop.git",
    ],
    check: |input, _| {
        let text = &String::from_utf8_lossy(input);
        as_a_url(text);
        as_a_password(text);
        if let Host::Label(name) | Host::InStack(name) = Host::parse(text, 80) {
            let is_label = |label: &str| !label.is_empty() && !label.contains(['/', '\\', ':', '\0']);
            assert!(name.split('.').all(is_label), "it would leave its folder");
        }
        for site in route::stack::site_labels(&Place::unseen(text)) {
            assert_eq!(Host::parse(&format!("a.{site}.localhost"), 80), Host::InStack(&format!("a.{site}")));
        }
        assert!(!network::ports_in_environment(|name| (name == "HTTP_PROXY").then(|| text.to_string())).contains(&0));
    },
};

fn as_a_url(text: &str) {
    let Some(url) = accepted(text.parse::<UrlTemplate>()) else { return };
    assert_eq!(url.to_text(), text);
    assert!(!url.addresses(80).is_empty() && url.addresses(80).iter().all(|address| address.ip().is_loopback()));
    if let Ok(uri) = url.fill(80).parse::<http::Uri>()
        && url.is_http()
    {
        assert_eq!(uri.host(), Some(url.host()), "a client would go to another host");
    }
    assert_eq!(url.without_secrets().without_secrets().to_text(), url.without_secrets().to_text());
    url.hide_secrets_in(&url.fill(80));
}

fn as_a_password(text: &str) {
    if text.contains(['/', '?', '#', ' ']) {
        return;
    }
    assert_eq!(hide_passwords(&format!("psql pg://me:{text}@db/shop")), "psql pg://me:***@db/shop");
    if let Ok(url) = format!("pg://me:{text}@localhost:{{port}}").parse::<UrlTemplate>() {
        assert_eq!(url.without_secrets().fill(80), "pg://me:***@localhost:80");
    }
}

/// The input is a glob, a space and a path.
pub(crate) const GLOBS: Target = Target {
    name: "flags",
    seeds: &["src/**/*.{js,ts} src/a/b.js", "!./a?/*/c ab/b/c/d", "{a/b,c}/[*d] a/b/d", "a/b a/b/c", "[z-\x1b]"],
    check: |input, _| {
        let text = String::from_utf8_lossy(input);
        let (pattern, path) = text.split_once(' ').unwrap_or((&text, "a"));
        let Some(glob) = accepted(Glob::parse(pattern)) else { return };
        let is_plain = path.split('/').all(|part| !["", ".", ".."].contains(&part));
        // A class such as `[!a]` also matches a slash, where a walk sees one name at a time.
        if glob.covers(Path::new(path)) && is_plain && !pattern.contains('[') {
            for (index, name) in Path::new(path).strip_prefix(&glob.base).unwrap().iter().enumerate() {
                assert!(glob.may_cover(name, index + 1), "a walk would miss a covered file");
            }
        }
    },
};

pub(crate) const POLICY: Target = Target {
    name: "hook",
    seeds: &[
        r#"{"codex/sandbox-state-meta":{"permissionProfile":{"type":"disabled"}}}"#,
        r#"{"codex/sandbox-launcher":{"codexExecutable":"/bin/codex"},"codex/sandbox-state-meta":{"permissionProfile":
            {"type":"managed","network":"enabled","file_system":{"entries":[{"access":"write","path":{"path":"/bi"}},
            {"access":"write","path":{"value":{"kind":"tmpdir"}}}]}}}}"#,
    ],
    check: |input, _| {
        let Ok(Value::Object(meta)) = serde_json::from_slice(input) else { return };
        let [program, folder, temporary_folder, state_folder] = ["/t", "/shop", "/tmp", "/state"].map(Into::into);
        let server = Surroundings { program, folder, temporary_folder, state_folder };
        let Ok(policy) = Policy::of_call(&meta, &server) else { return };
        let profile = &meta[policy::CAPABILITY]["permissionProfile"];
        assert_eq!(policy.is_none(), profile["type"] == "disabled", "a command would run outside the sandbox");
        if let Some(policy) = policy {
            assert_eq!(policy.require_network().is_ok(), profile["network"] == "enabled");
        }
    },
};

pub(crate) const REPORT: Target = Target {
    name: "records",
    seeds: &[
        r#"{"schema":1,"id":"58b3mygsxb9p","session":"a","kind":"task","reported_by":"claude","cwd":"/shop",
            "command":["sh","-c","cd a && npm test | tail; tenure run --name unit -- true"],"reason":"<&>",
            "started":"2026-12-25T10:49:46Z","ended":"2026-12-25T10:49:49Z","outcome":"failed","exit":{"code":1},
            "labels":{},"attempts":[],"retained":[],"usage":{},"open_files_limit":[null,null],
            "containment":{"backend":"subreaper","fence":false,"limits":{},"sampled":[],"unenforced":[]}}"#,
        r#"{"schema":1,"id":"0j9gvprw81z4","session":"a","kind":"task","name":"unit","command":["true"],
            "started":"2026-12-25T10:49:47Z","ended":"2026-12-25T10:49:48Z","outcome":"succeeded","exit":{"code":0},
            "tenure_exit":0,"cleanup":{"state":"clean","ended":[],"ended_count":0,"survivors":[]},
            "labels":{},"attempts":[],"retained":[],"usage":{},"open_files_limit":[null,null],
            "containment":{"backend":"subreaper","fence":false,"limits":{},"sampled":[],"unenforced":[]}}"#,
    ],
    check: |input, _| {
        let records: Vec<Record> =
            serde_json::Deserializer::from_slice(input).into_iter().map_while(|record| record.ok()).collect();
        let find_place = |folder: &str, _: Option<&Name>| Place::unseen(folder);
        let report = report::judge(
            SessionName::shared(),
            Vec::new(),
            &records,
            Vec::new(),
            &Filter::default(),
            &find_place,
            &mut |_| None,
        );
        if let [only] = &records[..]
            && report.verdict == Grade::Pass
        {
            assert!(only.reported_by.is_some() || Grade::of(only) == Grade::Pass, "a false pass");
        }

        let xml = String::from_utf8(junit::document(&report).unwrap()).unwrap();
        let mut reader = quick_xml::Reader::from_str(&xml);
        while reader.read_event().unwrap() != quick_xml::events::Event::Eof {}
        assert!(!xml.contains(|c: char| c.is_control() && c != '\n'), "XML can't hold it");
        assert_eq!(xml.matches("<failure ").count(), report.failed.len());
        assert_eq!(!xml.contains("<failure ") && !xml.contains("<error "), report.verdict == Grade::Pass);
    },
};

/// What must hold of a record that was read, however odd it is.
pub(crate) fn check_record(record: &Record) {
    let written: Record = serde_json::from_slice(&shorten::json_within(record, shorten::ONE_WRITE)).unwrap();
    assert_eq!((&written.id, written.outcome, written.exit), (&record.id, record.outcome, record.exit));
    assert_eq!(Grade::of(&written), Grade::of(record));
}

#[test]
fn the_seeds_pass() {
    for target in [VALUES, URLS, GLOBS, POLICY, REPORT] {
        target.check_seeds();
    }
    assert!(REPORT.seeds.iter().all(|seed| serde_json::from_str::<Record>(seed).is_ok()));
}
