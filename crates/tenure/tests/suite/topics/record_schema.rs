//! Real records against `docs/record.schema.json`. A unit test holds that file to the types.

use crate::support::*;

// They are built in, since the suite also runs where the checkout is not.
const SCHEMA: &str = include_str!("../../../../../docs/record.schema.json");
const FORMAT_1: &str = include_str!("../../samples/format-1/journal/current.jsonl");
const MANUAL: &str = include_str!("../../../../../docs/reference/record.md");

pub fn register(suite: &mut Suite) {
    suite.add(tests![new_records_are_valid, released_and_documented_records_are_valid, a_wrong_record_is_invalid]);
}

fn validate(record: &Value) -> Result<(), String> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:record", serde_json::from_str(SCHEMA).unwrap()).unwrap();
    let schema = compiler.compile("urn:record", &mut schemas).unwrap();
    schemas.validate(record, schema).map_err(|error| format!("{error:#}\nin {record}"))
}

fn example_in_the_manual() -> Value {
    serde_json::from_str(MANUAL.split("```").nth(1).unwrap().strip_prefix("json").unwrap()).unwrap()
}

fn new_records_are_valid(world: &World) {
    let mut records = vec![world.run("tenure serve web --json -- fixture site marked").exits(0).json()];
    world.run("tenure with web -- true").exits(0);
    world.run("tenure stop web").exits(0);
    world
        .command("tenure run --name unit --label key=value --slot one --best-effort --memory 4G --")
        .sh("tenure serve db --ready none -- fixture idle; sleep $FOREVER & kill $$")
        .env("TRACEPARENT", "00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-00000000000000c1-01")
        .run()
        .dies_of(Signal::TERM);
    world.run("tenure stop db").exits(0);
    world.run("tenure run -- no-such-program").exits(127);
    world.command("tenure run -- true secret").env("TENURE_RECORD_ARGUMENTS", "0").run().exits(0);
    records.push(world.command("tenure run --record /dev/stdout -- true").arg("x".repeat(5000)).run().json());
    records.extend(world.run("tenure history --json").exits(0).list());

    for field in ["attribution", "slot", "trace", "shortened", "arguments_omitted", "place"] {
        assert!(records.iter().any(|record| record.get(field).is_some()), "no record has {field}");
    }
    for record in &records {
        validate(record).unwrap();
    }
}

fn released_and_documented_records_are_valid(_: &World) {
    let samples: Vec<&str> = FORMAT_1.lines().filter(|line| !line.is_empty()).collect();
    assert_eq!(samples.len(), 5);
    for sample in samples {
        validate(&serde_json::from_str(sample).unwrap()).unwrap();
    }
    validate(&example_in_the_manual()).unwrap();
}

fn a_wrong_record_is_invalid(_: &World) {
    for (field, value) in [
        ("/id", Value::Null),
        ("/outcome", json!("fine")),
        ("/started", json!("yesterday")),
        ("/exit/signal", json!(15)),
        ("/cleanup", json!({})),
    ] {
        let mut record = example_in_the_manual();
        *record.pointer_mut(field).unwrap() = value;
        assert!(validate(&record).is_err(), "{field}");
    }
}
