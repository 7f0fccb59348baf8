//! The mount table of this process.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Debug, PartialEq)]
pub struct Mount {
    /// The folder of the file system that is shown at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
}

pub fn mounts() -> Vec<Mount> {
    fs::read("/proc/self/mountinfo").unwrap_or_default().split(|byte| *byte == b'\n').filter_map(parse_mount).collect()
}

pub(super) fn parse_mount(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ').skip(3);
    let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
    let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
    Some(Mount { root, point, kind: String::from_utf8_lossy(kind).into_owned() })
}

/// The kernel writes a space, a tab, a newline and a backslash as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let [first, rest @ ..] = field {
        if *first == b'\\'
            && let Some(digits) = rest.get(..3)
            && let Ok(digits) = std::str::from_utf8(digits)
            && let Ok(byte) = u8::from_str_radix(digits, 8)
        {
            path.push(byte);
            field = &rest[3..];
        } else {
            path.push(*first);
            field = rest;
        }
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces() {
        let mount = parse_mount(br"46 36 0:42 /sub /mnt/a\040b rw shared:9 - cgroup2 none rw").unwrap();
        assert_eq!(mount, Mount { root: "/sub".into(), point: "/mnt/a b".into(), kind: "cgroup2".into() });
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn no_text_panics_the_parser(text in r"[0-9() \\SZ-]{0,120}") {
            prop_assert!(parse_mount(text.as_bytes()).is_none_or(|_| text.contains(" - ")));
        }
    }
}
