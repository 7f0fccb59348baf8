//! `audit` of files. What it says of a running machine is proved in the guest.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![launchers_are_found_under_a_folder, a_finding_can_be_accepted_with_a_reason]);
    suite.add(tests![what_cannot_be_read_is_unknown].by(User::Ordinary));
}

/// The findings about files, as `VERDICT KIND SUBJECT`. With systemd, the machine's own would decide the exit code.
#[track_caller]
fn audit(world: &World, paths: &str, code: i32) -> Vec<String> {
    let finished = world.run(format!("tenure audit --json {paths}"));
    if !Path::new("/run/systemd/system").exists() {
        assert_eq!(finished.exits(code).json()["verdict"], ["pass", "fail", "unknown"][code as usize]);
    }
    let findings = finished.json()["findings"].as_array().unwrap().clone();
    assert!(findings.iter().all(|it| !text(&it["reason"]).is_empty() && !text(&it["fix"]).is_empty()));
    let of_files = findings.iter().filter(|finding| text(&finding["subject"]).starts_with("./"));
    of_files.map(|finding| ["verdict", "kind", "subject"].map(|field| text(&finding[field])).join(" ")).collect()
}

fn launchers_are_found_under_a_folder(world: &World) {
    for folder in [".git/hooks", "node_modules", "ok.service.d"] {
        fs::create_dir_all(world.path(folder)).unwrap();
    }
    let escape = "#!/usr/bin/env bash\nsystemd-run --user --scope \"$@\"\n";
    world.write("node_modules/theirs.sh", escape);
    world.write("notes.md", escape);
    world.write("fine.sh", "\u{feff}systemd-run \\\r\n  --slice=agent job\r\nexec job\r\n");
    world.write("ok.service", "[Service]\nExecStart=/bin/job\n");
    world.write("ok.service.d/slice.conf", "[Service]\nSlice=agent.slice\n");
    symlink(".", world.path("circle")).unwrap();
    world.run("mkfifo pipe.sh").exits(0);
    assert_eq!(audit(world, ".", 0), [""; 0]);

    world.write("maybe.py", "run(['systemd-run', f'--slice={given}', 'job'])");
    assert_eq!(audit(world, ".", 2), ["unknown unit-without-slice ./maybe.py:1"]);

    world.write(".git/hooks/pre-push", escape);
    world.write("bot.service", "[Service]\nExecStart=/bin/job\n");
    world.write("go.mjs", "\n\nspawn('systemd-run', ['--scope', '--slice=human', 'job'])");
    let expected = [
        "escape scope-without-slice ./.git/hooks/pre-push:2",
        "escape unit-without-slice ./bot.service",
        "escape route-to-human ./go.mjs:3",
        "unknown unit-without-slice ./maybe.py:1",
    ];
    assert_eq!(audit(world, ".", 1), expected);

    world.write("\x1b[2J.sh", escape);
    assert_printable(&world.run("tenure audit .").exits(1).stdout);
}

fn a_finding_can_be_accepted_with_a_reason(world: &World) {
    world.write("a.sh", "systemd-run backup\nsystemd-run watchdog");
    world.write("tenure.toml", "[[audit.accept]]\nsubject = 'a.sh:1'");
    world
        .run("tenure audit .")
        .exits(125)
        .mentions("tenure.toml:1: audit.accept: an accepted finding needs a `reason`");
    world.write("tenure.toml", "[[audit.accept]]\nsubject = 'a.sh:1'\nreason = 'it must outlive a kill'");
    assert_eq!(audit(world, ".", 1), ["escape unit-without-slice ./a.sh:2", "by-design unit-without-slice ./a.sh:1"]);
    fs::create_dir_all(world.path("../home/.config/tenure")).unwrap();
    world.write("../home/.config/tenure/config.toml", "audit.guards = ['watchdog']");
    assert_eq!(audit(world, ".", 0), ["by-design unit-without-slice ./a.sh:1"]);
    assert!(world.run("tenure audit .").stdout.contains("accepted: it must outlive a kill"));
}

fn what_cannot_be_read_is_unknown(world: &World) {
    world.write("closed.sh", "");
    fs::set_permissions(world.path("closed.sh"), Permissions::from_mode(0o000)).unwrap();
    world.write("Makefile", "");
    // A drop-in may take the slice away again.
    world.write("a.service", "[Service]\nExecStart=/bin/job\nSlice=agent.slice\n");
    world.run("mkdir -m 000 a.service.d").exits(0);
    for path in ["./closed.sh", "./missing", "./Makefile", "./a.service"] {
        assert_eq!(audit(world, path, 2), [format!("unknown unread {path}")]);
    }
    assert_eq!(audit(world, "", 2), [""; 0]);
}
