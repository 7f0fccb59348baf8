//! Notes which commit the observer is built from, for `report.json`.

use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

fn main() {
    for input in ["src", "adapters", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // An export may sit inside some other repository, whose commit says nothing about it.
    if git(&["ls-files", "--error-unmatch", "Cargo.toml"]).is_none() {
        return;
    }
    let moves = git(&["rev-parse", "--git-path", "logs/HEAD"]);
    if let Some(moves) = moves.filter(|path| std::path::Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={moves}");
    }
    if let Some(commit) = git(&["rev-parse", "HEAD"]) {
        println!("cargo::rustc-env=CONFORM_COMMIT={commit}");
    }
    if let Some(changes) = git(&["--no-optional-locks", "status", "--porcelain", "--", "."]) {
        println!("cargo::rustc-env=CONFORM_DIRTY={}", !changes.is_empty());
    }
}
