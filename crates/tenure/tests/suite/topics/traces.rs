//! `TRACEPARENT` and `export`. `scripts/check-traces` holds the spans to OTLP's own definitions.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        nested_workloads_are_nested_spans,
        without_a_valid_parent_the_environment_is_untouched,
        nothing_is_lost_while_the_collector_is_down,
        what_the_collector_discards_is_told_and_not_sent_again,
        a_follower_sends_the_rest_when_it_is_terminated,
        a_refused_batch_does_not_block_later_ones,
        a_batch_that_is_too_large_is_sent_in_halves,
        a_collector_that_asks_for_a_wait_gets_it,
        a_wrong_endpoint_is_refused,
    ]);
}

const TRACE: &str = "5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e";
const CALLER: &str = "00000000000000c1";
const TAKEN: &str = "200 OK\r\ncontent-length: 2\r\n\r\n{}";

/// Its head and its spans.
type Request = (String, Vec<Value>);

/// Takes one request for each answer.
fn collector(answers: &[&str]) -> (String, JoinHandle<Vec<Request>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let export = format!("tenure export --endpoint http://{}", listener.local_addr().unwrap());
    let answers: Vec<String> = answers.iter().map(|answer| format!("HTTP/1.1 {answer}")).collect();
    listener.set_nonblocking(true).unwrap();
    let serve = move |answer: String| {
        let mut stream = None;
        eventually("a request comes", || {
            stream = listener.accept().ok();
            stream.is_some()
        });
        let (mut stream, mut head) = (BufReader::new(stream.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).unwrap() > 0);
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        let request: Value = serde_json::from_reader(stream.by_ref().take(length)).unwrap();
        stream.get_mut().write_all(answer.as_bytes()).unwrap();
        (head, request["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone())
    };
    (export, thread::spawn(move || answers.into_iter().map(serve).collect()))
}

fn names(spans: &[Value]) -> Vec<&str> {
    spans.iter().map(|span| span["name"].as_str().unwrap()).collect()
}

fn nested_workloads_are_nested_spans(world: &World) {
    let nested = world.command("tenure run --name outer -- tenure run --name inner --attempts 2 --backoff 0 --");
    let run =
        nested.sh("echo $TRACEPARENT; exit 7 # secret").env("TRACEPARENT", format!("00-{TRACE}-{CALLER}-01")).run();
    let (export, heard) = collector(&[TAKEN]);
    world.command(export).env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b").run().exits(0).prints("Sent 2 records.\n");

    let (head, spans) = heard.join().unwrap().remove(0);
    assert!(head.starts_with("POST /v1/traces ") && head.contains("x-team: a b\r\n"), "{head}");
    assert_eq!(names(&spans), ["inner", "attempt", "attempt", "outer"]);
    let (inner, outer) = (&spans[0]["spanId"], &spans[3]["spanId"]);
    for (span, parent) in spans.iter().zip([outer, inner, inner, &json!(CALLER)]) {
        assert_includes(span, json!({"traceId": TRACE, "parentSpanId": parent}));
    }
    assert_eq!(run.exits(7).count(&format!("00-{TRACE}-{}-01", inner.as_str().unwrap())), 2);
    assert_eq!(spans[0]["status"]["code"], 2);
    assert!(!json!(spans).to_string().contains("secret"));
}

fn without_a_valid_parent_the_environment_is_untouched(world: &World) {
    let show = || world.command("tenure run --").sh("echo ${TRACEPARENT-unset}");
    show().run().exits(0).prints("unset\n");
    show().env("TRACEPARENT", "00-nonsense").run().exits(0).prints("00-nonsense\n").is_quiet();
    assert_eq!(world.last_record().get("trace"), None);
}

fn nothing_is_lost_while_the_collector_is_down(world: &World) {
    let outages =
        ["503 Busy\r\n\r\n", "401 Who\r\n\r\n", "200 OK\r\n\r\n<html>", "200 OK\r\ncontent-length: 9\r\n\r\n", ""];
    let (export, heard) = collector(&[&outages[..], &[TAKEN, TAKEN]].concat());
    for number in 0..outages.len() {
        world.run(format!("tenure run --name n{number} -- true")).exits(0);
        world.run(&export).exits(1).mentions("kept for the next export");
    }
    assert_eq!(world.run(format!("{export} --json")).exits(0).json()["sent"], 5);
    world.run(&export).exits(0).prints("Sent 0 records.\n");
    world.run("tenure run --name later -- true").exits(0);
    world.run(&export).exits(0);

    let heard = heard.join().unwrap();
    assert_eq!(names(&heard[5].1), ["n0", "n1", "n2", "n3", "n4"]);
    assert_eq!(heard[0].1[0], heard[5].1[0]);
    assert_eq!(names(&heard[6].1), ["later"]);
}

fn what_the_collector_discards_is_told_and_not_sent_again(world: &World) {
    let partial = "200 OK\r\n\r\n{\"partialSuccess\": {\"rejectedSpans\": \"1\", \"errorMessage\": \"too old\"}}";
    let (export, _) = collector(&[partial]);
    world.run("tenure run -- true").exits(0);
    world.run(&export).exits(1).mentions("discarded 1 of the spans: too old");
    world.run(&export).exits(0).prints("Sent 0 records.\n");
}

fn a_follower_sends_the_rest_when_it_is_terminated(world: &World) {
    let (export, heard) = collector(&[TAKEN, TAKEN]);
    world.run("tenure run --name first -- true").exits(0);
    let follower = world.command(format!("{export} --follow")).start();
    eventually("the first is sent", || world.state().join("journal/export.json").exists());
    world.run("tenure run --name last -- true").exits(0);
    follower.signal(Signal::TERM);
    follower.finish().exits(0).prints("Sent 2 records.\n");
    assert_eq!(names(&heard.join().unwrap()[1].1), ["last"]);
}

fn a_refused_batch_does_not_block_later_ones(world: &World) {
    let (export, heard) = collector(&["400 Bad\r\n\r\nno such span", TAKEN]);
    world.run("tenure run --name bad -- true").exits(0);
    let refused = world.run(format!("{export} --json"));
    assert_includes(&refused.exits(1).mentions("no such span").json(), json!({"sent": 0, "rejected_spans": 1}));
    world.run("tenure run --name good -- true").exits(0);
    world.run(&export).exits(0);
    assert_eq!(names(&heard.join().unwrap()[1].1), ["good"]);
}

fn a_batch_that_is_too_large_is_sent_in_halves(world: &World) {
    let large = "413 Large\r\n\r\n";
    let (export, heard) = collector(&[large, TAKEN, "429 Busy\r\nretry-after: 0\r\n\r\n", large, TAKEN]);
    for name in ["a", "huge", "c"] {
        world.run(format!("tenure run --name {name} -- true")).exits(0);
    }
    assert_includes(&world.run(format!("{export} --json")).exits(1).json(), json!({"sent": 2, "rejected_spans": 1}));
    let sent: Vec<_> = heard.join().unwrap().iter().map(|(_, spans)| names(spans).join(" ")).collect();
    assert_eq!(sent, ["a huge c", "a", "huge", "huge", "c"]);
    world.run(&export).exits(0).prints("Sent 0 records.\n");
}

fn a_collector_that_asks_for_a_wait_gets_it(world: &World) {
    let busy = |seconds| format!("429 Busy\r\nretry-after: {seconds}\r\n\r\n");
    let (export, _) = collector(&[&busy(600), &busy(2), TAKEN]);
    world.run("tenure run -- true").exits(0);
    world.run(&export).exits(1).mentions("a wait of 600 s").mentions("kept for the next export");
    let began = Instant::now();
    world.run(&export).exits(0).prints("Sent 1 record.\n");
    assert!(began.elapsed() >= Duration::from_secs(2));
}

/// With no records, so that nothing could be sent.
fn a_wrong_endpoint_is_refused(world: &World) {
    for endpoint in ["127.0.0.1:1", "ftp://127.0.0.1", "http://127.0.0.1:65536", "http://"] {
        world.run(format!("tenure export --endpoint {endpoint}")).exits(125).mentions("http://HOST:PORT");
    }
    let export = world.command("tenure export --endpoint http://127.0.0.1:1");
    let refused = export.env("OTEL_EXPORTER_OTLP_HEADERS", "key=secret%0d%0a").run();
    assert!(!refused.exits(125).mentions("HTTP header").stderr.contains("secret"));
}
