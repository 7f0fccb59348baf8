//! Links the optimised `tenure` executable statically where the C library allows it.
//!
//! Loading shared libraries and relocating a position-independent executable together cost more
//! than all the rest of a `tenure run`. `-C target-feature=+crt-static` would do the same, but it
//! can't be set for one executable, and `cargo install` reads no configuration from a crate.
//! `hot-functions.ld` then puts the code of a run on as few pages as possible.
//! Set `TENURE_LINK=dynamic` to turn this off.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=hot-functions.ld");
    println!("cargo::rerun-if-env-changed=TENURE_LINK");
    let is = |name: &str, value: &str| env::var(name).is_ok_and(|found| found == value);
    let native_glibc = is("CARGO_CFG_TARGET_OS", "linux")
        && is("CARGO_CFG_TARGET_ENV", "gnu")
        && env::var("HOST") == env::var("TARGET");
    let already_static = env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    if native_glibc && is("PROFILE", "release") && !already_static && !is("TENURE_LINK", "dynamic") {
        for argument in static_link_arguments().unwrap_or_default() {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
}

/// `None` where an archive is missing, as on Fedora without `glibc-static`, or a trial does not run.
fn static_link_arguments() -> Option<Vec<String>> {
    let folder = PathBuf::from(env::var_os("OUT_DIR")?).join("static");
    fs::create_dir_all(&folder).ok()?;
    // The standard library asks for these as shared libraries. A linker script of the same name,
    // earlier on the search path, answers with the archives.
    for (library, archives) in [
        ("c", &["c", "gcc", "gcc_eh"][..]),
        ("gcc_s", &["gcc_eh"]),
        ("m", &["m"]),
        ("dl", &["dl"]),
        ("pthread", &["pthread"]),
        ("rt", &["rt"]),
        ("util", &["util"]),
    ] {
        let paths: Option<Vec<String>> = archives.iter().map(|name| archive(name)).collect();
        fs::write(folder.join(format!("lib{library}.so")), format!("GROUP({})\n", paths?.join(" "))).ok()?;
    }
    let arguments = vec![format!("-L{}", folder.to_str()?), "-static".into(), "-no-pie".into()];
    // Not every linker takes a script that only adds to its own.
    let layout = format!("-Wl,-T,{}/hot-functions.ld", env::var("CARGO_MANIFEST_DIR").ok()?);
    [[&arguments[..], &[layout]].concat(), arguments].into_iter().find(|arguments| trial_runs(&folder, arguments))
}

fn archive(name: &str) -> Option<String> {
    let output = Command::new("cc").arg(format!("-print-file-name=lib{name}.a")).output().ok()?;
    let path = String::from_utf8(output.stdout).ok()?;
    Path::new(path.trim()).is_absolute().then(|| format!("\"{}\"", path.trim()))
}

fn trial_runs(folder: &Path, arguments: &[String]) -> bool {
    let (source, program) = (folder.join("trial.rs"), folder.join("trial"));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.arg(&source).arg("-o").arg(&program).args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().split_terminator('\x1f'));
    fs::write(&source, "fn main() { std::thread::spawn(|| ()).join().unwrap() }").is_ok()
        && succeeds(&mut rustc)
        && succeeds(&mut Command::new(&program))
}
