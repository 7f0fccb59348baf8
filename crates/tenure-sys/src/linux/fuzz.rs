//! The fuzz target for what the kernel says about processes, mounts and sockets.

use super::mounts::parse_mount;
use super::procfs::parse_stat;
use super::sockets::{parse_row, read_batch};
use crate::testing::Target;

pub const PROC: Target = Target {
    name: "system",
    seeds: &[
        "7 (a) b) Z 5 7 7 0 -1 4194308 0 0 0 0 0 0 0 0 20 0 1 0 991 0 0 0 0 0 0 0 0 256 0 0 0 0 0 0 17 0 0 0 0 0 0 0 0 8 9",
        r"46 36 0:42 /sub /mnt/a\040b rw shared:9 - cgroup2 none rw",
        "0: 0100007F:0BB8 00000000:0000 0A 00000000:00000000 00:00000000 00000000 1000 0 4242 1",
        "0: 0000000000000000FFFF00000100007F:0BB8 00000000000000000000000000000000:0000 0A 0:0 0:0 0 0 0 7 1",
        concat!(
            "\x64\0\0\0\x14\0\0\0\0\0\0\0\0\0\0\0\x02\x0a\0\0\x0b\x38\0\0\x7f\0\0\x01",
            "................................................................",
            "\0\0\0\0\x14\0\0\0\x03\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
        ),
    ],
    check: |input, _| {
        parse_stat(input);
        parse_mount(input);
        parse_row(&String::from_utf8_lossy(input));
        read_batch(input, &mut Vec::new());
        as_a_process_name(input);
        as_a_mount_point(input);
    },
};

/// A process chooses its own name, which must not change what is read beside it.
fn as_a_process_name(name: &[u8]) {
    let rest = format!(") S 5 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 991{}\n", " 0".repeat(30));
    let stat = parse_stat(&[b"7 (", name, rest.as_bytes()].concat()).unwrap();
    assert_eq!((stat.identity.pid, stat.identity.start, stat.parent, stat.dying), (7, 991, 5, false));
    assert_eq!(stat.name, String::from_utf8_lossy(name));
}

fn as_a_mount_point(path: &[u8]) {
    let escaped = path.iter().flat_map(|byte| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    });
    let mount =
        parse_mount(&[b"46 36 0:42 / ", &Vec::from_iter(escaped)[..], b" rw - tmpfs none rw"].concat()).unwrap();
    assert_eq!((mount.point.as_os_str().as_encoded_bytes(), &mount.kind[..]), (path, "tmpfs"));
}

#[test]
fn the_seeds_pass() {
    PROC.check_seeds();
}
