//! The fuzz target for a line of output as `logs` shows it.

use tenure_core::model::text::without_colours;
use tenure_sys::testing::Target;

use super::line::safe;

pub(crate) const SHOWN_LINE: Target = Target {
    name: "logs",
    seeds: &["10%\r\x1b[2K\x1b[1G\x1b[1;32mdone\x1b[0m\t\x1b]8;;file:///a\x1b\\a\x1b]0;title\x07\x1b(B"],
    check: |input, _| {
        for line in String::from_utf8_lossy(input).lines() {
            let plain = safe(line, false);
            assert!(!plain.contains(|c: char| c.is_control() && c != '\t'), "it could move the cursor");
            assert_eq!(without_colours(&safe(line, true)), plain);
        }
    },
};

#[test]
fn the_seeds_pass() {
    SHOWN_LINE.check_seeds();
}
