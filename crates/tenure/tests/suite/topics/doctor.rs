//! What `doctor` proves by running real workloads, also where the system lacks something.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![it_proves_four_things_and_leaves_no_trace].on_each_backend().by_each_user());
    suite.add(tests![it_works_inside_a_session, a_default_that_stops_every_run_is_named]);
    let lacking = tests![each_lack_fails_what_needs_it, a_daemon_that_survives_is_reported];
    suite.add(lacking.needs(Need::Seccomp));
    suite.add(tests![without_a_state_folder_only_runs_work, the_folder_of_one_that_was_killed_is_removed]);
}

const PROOFS: [&str; 4] = ["run", "leftover", "service", "lookup"];

/// The proofs that have failed, each with its reason.
#[track_caller]
fn failures(doctor: Launch<'_>) -> Vec<(String, String)> {
    let found = doctor.arg("--json").run().exits(0).json();
    let mut failed = Vec::new();
    for name in PROOFS {
        let check = found["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).expect(name);
        if check["available"] != true {
            failed.push((name.into(), text(&check["detail"]).into()));
        }
    }
    failed
}

fn names(failures: &[(String, String)]) -> Vec<&str> {
    failures.iter().map(|(name, _)| name.as_str()).collect()
}

fn it_proves_four_things_and_leaves_no_trace(world: &World) {
    for _ in 0..2 {
        let log = world.path("log");
        let doctor = world.command(format!("tenure doctor --json --require {}", PROOFS.join(",")));
        let found = doctor.env("TENURE_LOG", &log).run().exits(0).is_quiet().json();
        assert_eq!(found["system"]["release"].as_str().map(|it| it.is_empty()), Some(false));
        let spawned = format!("has spawned the command, on the {} back end", world.backend().name);
        assert_eq!(world.read("log").matches(&spawned).count(), 3);
        std::fs::remove_file(log).unwrap();
    }
    world.assert_nothing_left();
    assert!(world.cgroups().is_empty() && world.history().is_empty());
    assert!(!world.command("ls").arg(world.state()).run().stdout.contains("doctor"));
}

fn the_folder_of_one_that_was_killed_is_removed(world: &World) {
    world.run("tenure run -- true").exits(0);
    let [old, recent] = ["doctor-0", "doctor-1"].map(|name| world.state().join(name));
    world.command("mkdir").arg(&old).arg(&recent).run().exits(0);
    world.command("touch -t 202001010000").arg(&old).run().exits(0);
    world.run("tenure doctor").exits(0);
    assert!(!old.exists() && recent.exists());
}

fn it_works_inside_a_session(world: &World) {
    assert_eq!(failures(world.command("tenure session run -- tenure run -- tenure doctor")), []);
    assert_eq!(world.history().len(), 2);
}

fn a_default_that_stops_every_run_is_named(world: &World) {
    let doctor = || world.command("tenure doctor").env("TENURE_DEFAULT_GRACE", "soon");
    let failed = failures(doctor());
    assert!(names(&failed) == PROOFS && failed[0].1.contains("TENURE_DEFAULT_GRACE"), "{failed:?}");
    assert!(doctor().run().exits(0).stdout.ends_with("No run works here.\n"));
}

/// Each verdict is held against what the verb itself does there.
fn each_lack_fails_what_needs_it(world: &World) {
    for (lack, expected) in [
        ("lack=pidfd_open lack=pidfd_send_signal", &[][..]),
        ("deny=mknodat", &["service", "lookup"]),
        ("deny=prctl", &PROOFS),
    ] {
        let within = |line: &str| world.command(format!("fixture with {lack} -- tenure {line}"));
        let failed = failures(within("doctor"));
        assert_eq!(names(&failed), expected, "{failed:?}");
        assert_eq!(within("run -- true").run().status.success(), !expected.contains(&"run"));
        let serves = within("serve web -- fixture listener").run().status.success();
        assert_eq!(serves && within("stop web").run().status.success(), !expected.contains(&"service"));
        world.wait_until_nothing_left();
    }
}

fn a_daemon_that_survives_is_reported(world: &World) {
    // Only `doctor` itself can still end the daemon, since it signals through a pidfd.
    let doctor = world.command("fixture with deny=kill deny=mknodat -- tenure doctor");
    let failed = failures(doctor.env("TENURE_DEFAULT_BACKEND", "subreaper").env("TENURE_DEFAULT_GRACE", "0"));
    assert!(failed[0].0 == "leftover" && failed[0].1.contains("outlived its run"), "{failed:?}");
    world.wait_until_nothing_left();
}

fn without_a_state_folder_only_runs_work(world: &World) {
    let failed = failures(world.command("tenure doctor").env("TENURE_HOME", "/dev/null/state"));
    assert!(names(&failed) == ["service", "lookup"] && failed[0].1.contains("state folder"), "{failed:?}");
}
