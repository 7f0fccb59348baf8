//! Copies the functions that quote and split a Windows command line, so that they can be fuzzed on Linux.

use std::path::Path;
use std::{env, fs};

const SOURCE: &str = "../crates/tenure-sys/src/windows/command_line.rs";
/// How each of the wanted items starts, and how it ends.
const ITEMS: [(&str, &str); 6] = [
    ("const QUOTE:", ";\n"),
    ("const BACKSLASH:", ";\n"),
    ("const PERCENT:", ";\n"),
    ("const AFTER_PERCENT:", ";\n"),
    ("fn quote(", "\n}\n"),
    ("fn split(", "\n}\n"),
];

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    if env::var_os("CARGO_FEATURE_LIBFUZZER").is_none() {
        return;
    }
    let source = fs::read_to_string(SOURCE).unwrap();
    let mut copy = String::new();
    for (start, end) in ITEMS {
        let (_, rest) = source.split_once(start).unwrap_or_else(|| panic!("{SOURCE} has no `{start}`"));
        copy.extend([start, rest.split_once(end).unwrap().0, end]);
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join("command_line.rs"), copy).unwrap();
}
