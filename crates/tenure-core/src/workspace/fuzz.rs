//! The fuzz target for what git prints, and for a repository's `HEAD`.

use std::fs;

use tenure_sys::files;
use tenure_sys::testing::Target;

use super::branch;
use super::git::parse_status;

pub(crate) const GIT: Target = Target {
    name: "system",
    seeds: &[
        "# branch.oid 0af765\x001 .M N... 100644 100644 100644 a b src/a b\0? new\0! a/.env\0! target/\0",
        "u UU N... 100644 100644 100644 100644 a b c both\0",
        "ref: refs/heads/main\n",
        "0af7651916cd43dd\n",
    ],
    check: |input, folder| {
        assert!(parse_status(input).commit.is_none_or(|commit| !commit.starts_with('-')), "git would see an option");
        for path in input.split(|byte| *byte == 0).take(2) {
            as_a_file_name(path);
        }
        fs::create_dir_all(folder.join(".git")).unwrap();
        fs::write(folder.join(".git/HEAD"), input).unwrap();
        if let Some(branch) = branch::of(folder) {
            let is_named = String::from_utf8_lossy(input).contains(&format!("ref: refs/heads/{branch}"));
            assert!(is_named || branch.starts_with("detached at "), "some other file's text would be shown");
        }
    },
};

/// No name of a file is lost, or taken for anything else.
fn as_a_file_name(path: &[u8]) {
    let status = parse_status(&[b"1 .M N... 100644 100644 100644 a b ", path, b"\0? ", path, b"\0"].concat());
    let expected = vec![files::path_from(path)];
    assert_eq!((status.commit, &status.modified, &status.untracked), (None, &expected, &expected));
}

#[test]
fn the_seeds_pass() {
    GIT.check_seeds();
}
