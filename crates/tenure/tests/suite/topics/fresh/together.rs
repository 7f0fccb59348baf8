//! The services that one `up` starts at the same moment share a look at the worktree. No other start does.

use super::Shell;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![git_runs_once_for_them_all, a_later_start_has_a_look_of_its_own];
    suite.add(tests.needs(Need::Program("git")));
}

const THREE_SERVICES: &str = "[services.api]\ncommand = 'exec fixture app'\n\
                              [services.docs]\ncommand = 'exec fixture app'\n\
                              [services.web]\ncommand = 'exec fixture app'\n";

fn git_runs_once_for_them_all(world: &World) {
    let shell = Shell::in_repository(world);
    shell.write("tenure.toml", THREE_SERVICES);
    let write_git = r#"printf '#!/bin/sh\necho "$*" >>../calls\nexec %s "$@"\n' "$(command -v git)" >../spy/git"#;
    shell.run(format!("mkdir ../spy && {write_git} && chmod +x ../spy/git")).exits(0);
    // A service that a busy machine holds up for a second looks again.
    eventually("one call has served all three", || {
        shell.run("tenure down && : >../calls && PATH=$PWD/../spy:$PATH tenure up").exits(0);
        world.read("calls").matches(" status ").count() == 1
    });
    for (code, is_fresh) in [("one", Some(true)), ("edited", None)] {
        shell.write("code", code);
        for name in ["api", "docs", "web"] {
            shell.run(format!("tenure with {name} -- fixture fetch {name}")).exits(0).prints("one\n");
            assert_eq!(shell.fresh(), is_fresh, "{name}");
        }
    }
}

/// Each start comes well within the second for which a shared look is good.
fn a_later_start_has_a_look_of_its_own(world: &World) {
    let shell = Shell::in_repository(world);
    shell.write("tenure.toml", THREE_SERVICES);
    for (code, start) in [("second", "restart web"), ("third", "down && tenure up")] {
        shell.run(format!("tenure down && tenure up && printf {code} >code && tenure {start}")).exits(0);
        shell.test("").exits(0).prints(&format!("{code}\n"));
        assert_eq!(shell.fresh(), Some(true), "{start}");
    }
    let after_writer = "[services.writer]\ncommand = 'printf written >code; exec fixture app'\n\
                        [services.web]\ncommand = 'exec fixture app'\nneeds = 'writer'\n";
    shell.run("tenure down").exits(0);
    shell.write("tenure.toml", after_writer);
    shell.run("tenure up").exits(0);
    let test = shell.test("");
    test.exits(0).prints("written\n").mentions("writer may be stale");
    assert!(!test.stderr.contains("web may be stale"));
}
