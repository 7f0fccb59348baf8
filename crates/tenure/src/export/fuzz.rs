//! The fuzz targets for turning records into spans, for a collector's answer, and for OpenTelemetry's variables.

use std::time::SystemTime;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tenure_core::model::record::Record;
use tenure_sys::testing::Target;

use super::answer::Answer;
use super::settings::Variable;
use super::{collector, otlp};
use crate::proxy::fuzz::response_in;

pub(crate) const SPANS: Target = Target {
    name: "records",
    seeds: &[include_str!("../../tests/samples/format-1/journal/current.jsonl")],
    check: |input, _| {
        for record in serde_json::Deserializer::from_slice(input).into_iter::<Record>().map_while(Result::ok) {
            assert!(otlp::request(&Default::default(), &[record]).is_object());
        }
    },
};

pub(crate) const ANSWER: Target = Target {
    name: "http",
    seeds: &[
        "HTTP/1.1 200 OK\r\n\r\n{\"partialSuccess\":{\"rejectedSpans\":\"2\",\"errorMessage\":\"old\"}}",
        "HTTP/1.1 429 Busy\r\nRetry-After: Tue, 05 Jan 2027 10:00:00 GMT\r\n\r\nlater",
        "HTTP/1.1 503 Down\r\nRetry-After: 30\r\n\r\n",
    ],
    check: |input, _| {
        let response = response_in(input);
        match Answer::of(&response, SystemTime::UNIX_EPOCH) {
            Answer::Taken { .. } => {
                let body = String::from_utf8_lossy(response.body());
                let is_otlp =
                    body.trim().is_empty() || matches!(serde_json::from_str(body.trim()), Ok(Value::Object(_)));
                assert!(response.status().is_success() && is_otlp, "spans would be lost");
            }
            Answer::Unavailable { retry_after, .. } => assert!(retry_after.unwrap_or_default().as_secs() <= 3600),
            Answer::TooLarge(_) | Answer::Refused(_) => assert!(!response.status().is_success()),
        }
    },
};

pub(crate) const SETTINGS: Target = Target {
    name: "values",
    seeds: &["https://[::1]:4318/v1/traces", "a=b%20c, d = e=f,"],
    check: |input, _| {
        let text = &String::from_utf8_lossy(input);
        assert!(collector::parse_url(text).is_err() || !text.contains('@'), "a message could show a credential");
        let pairs = |value: String| Variable { name: "V".into(), value }.pairs();
        _ = pairs(text.to_string());
        let encoded = format!("a={}", utf8_percent_encode(text, NON_ALPHANUMERIC));
        assert_eq!(pairs(encoded).unwrap(), [("a".into(), text.to_string())]);
    },
};

#[test]
fn the_seeds_pass() {
    SPANS.check_seeds();
    ANSWER.check_seeds();
    SETTINGS.check_seeds();
}
