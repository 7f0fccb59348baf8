//! The fuzz target for the output that `--ready log:` searches.

use tenure_sys::testing::Target;

use super::readiness::LogMatcher;
use crate::model::spec::Ready;

pub(crate) const READY_LINE: Target = Target {
    name: "logs",
    seeds: &["starting\r\nready \x1b[1mé\x1b[0m\nlater"],
    check: |input, _| {
        let has_matched = |read_size| {
            let mut matcher = LogMatcher::new(&Ready::Log("^ready é".into())).unwrap();
            for read in input.chunks(read_size) {
                matcher.take_output(read);
            }
            matcher.has_matched
        };
        assert!(!has_matched(usize::MAX) || has_matched(input.len() / 5 + 1), "the end of a read hid the line");
    },
};

#[test]
fn the_seeds_pass() {
    READY_LINE.check_seeds();
}
