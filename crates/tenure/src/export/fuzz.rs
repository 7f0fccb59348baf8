//! The fuzz target for turning records into spans.

use tenure_core::model::record::Record;
use tenure_sys::testing::Target;

use super::otlp;

pub(crate) const SPANS: Target = Target {
    name: "spans",
    seeds: &[include_str!("../../tests/samples/format-1/journal/current.jsonl")],
    check: |input, _| {
        for line in input.split(|byte| *byte == b'\n') {
            if let Ok(record) = serde_json::from_slice::<Record>(line) {
                assert!(otlp::request(&Default::default(), &[record]).is_object());
            }
        }
    },
};

#[test]
fn the_seeds_pass() {
    SPANS.check_seeds();
}
