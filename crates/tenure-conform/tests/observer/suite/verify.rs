//! What `verify` rejects. That it accepts every truthful run is checked by `Rig::run`.

use std::fs;

use sha2::{Digest, Sha256};

use super::rig::{Rig, edit};

const EVIDENCE: &str = "evidence/HB-08.sensitivity-success-summary.jsonl";

fn recorded() -> Rig {
    let rig = Rig::new();
    rig.run("--subject stand-in --scenario HB-08").exits(0);
    rig
}

/// Has `verify` reject the run with `name` holding `content`, or missing, and then restores it.
#[track_caller]
fn rejects(rig: &Rig, name: &str, content: Option<&str>, words: &str) {
    let path = rig.path("out").join(name);
    let put = |content: Option<&str>| match content {
        Some(content) => fs::write(&path, content).unwrap(),
        None => fs::remove_file(&path).unwrap(),
    };
    let original = fs::read_to_string(&path).ok();
    put(content);
    rig.conform("verify out").exits(1).says(words);
    put(original.as_deref());
}

/// The same, with the manifest updated to match.
#[track_caller]
fn rejects_forged(rig: &Rig, name: &str, content: Option<&str>, words: &str) {
    let original = rig.read("out/MANIFEST.json");
    let mut manifest = rig.json("out/MANIFEST.json");
    let hashes = manifest["sha256"].as_object_mut().unwrap();
    hashes.remove(name);
    if let Some(content) = content {
        let hash = String::from_iter(Sha256::digest(content).iter().map(|b| format!("{b:02x}")));
        hashes.insert(name.to_owned(), hash.into());
    }
    fs::write(rig.path("out/MANIFEST.json"), manifest.to_string()).unwrap();
    rejects(rig, name, content, words);
    fs::write(rig.path("out/MANIFEST.json"), original).unwrap();
}

pub fn a_changed_missing_or_added_file_is_rejected() {
    let rig = recorded();
    for name in [EVIDENCE, "results.json", "report.json", "report.html", "adapter.toml"] {
        let changed = rig.read(&format!("out/{name}")) + " ";
        rejects(&rig, name, Some(&changed), &format!("{name} was changed"));
        rejects(&rig, name, None, &format!("{name} is missing"));
    }
    rejects(&rig, "evidence/.more", Some(""), "evidence/.more was added");
    rejects(&rig, "MANIFEST.json", None, "cannot read MANIFEST.json");
    rejects(&rig, "MANIFEST.json", Some("[]"), "cannot read MANIFEST.json");
    rig.conform("verify out").exits(0);

    std::os::unix::fs::symlink("/dev/zero", rig.path("out/link")).unwrap();
    rig.conform("verify out").exits(1).says("link is not a regular file");
    rig.conform("verify nowhere").exits(1).says("cannot list nowhere");
}

pub fn a_forgery_with_matching_hashes_is_rejected() {
    let rig = recorded();
    let forge = |name: &str, from: &str, to: &str, words: &str| {
        let content = edit(&rig.read(&format!("out/{name}")), from, to);
        rejects_forged(&rig, name, Some(&content), words);
    };
    let (failed, passed) = (r#""status": "FAIL""#, r#""status": "PASS""#);
    forge("results.json", failed, passed, "recorded as PASS, but the evidence gives FAIL");
    forge("results.json", r#""attempts": 3"#, r#""attempts": 2"#, "its details are not");
    forge("results.json", r#""expected": "FAIL""#, r#""expected": "PASS""#, "its details are not");
    forge("report.html", ">FAIL</b>", ">PASS</b>", "report.html is not the page");
    forge("report.json", r#""HB-08""#, r#""HB-08.control""#, "has 4 rows, not 1");
    forge(EVIDENCE, r#""left":{"got":[]}"#, r#""left":{"got":["x"]}"#, "wrong about the cleanup");
    let control = "evidence/HB-08.control.jsonl";
    forge(control, r#""succeeded":true"#, r#""succeeded":false"#, "the evidence gives FAIL");

    let mut rows = rig.rows();
    rows.remove(2);
    let fewer = serde_json::to_string(&rows).unwrap();
    rejects_forged(&rig, "results.json", Some(&fewer), "has 3 rows, not 4");
    rejects_forged(&rig, EVIDENCE, None, "the evidence gives INCONCLUSIVE");
    rejects_forged(&rig, "notes.txt", Some(""), "notes.txt is no part of this run");
    let borrowed = recorded().read(&format!("out/{control}"));
    rejects_forged(&rig, control, Some(&borrowed), "is from another run");
    rig.conform("verify out").exits(0);
}
