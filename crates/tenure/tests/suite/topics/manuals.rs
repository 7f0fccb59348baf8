//! `completions` and `man`. A verb's flags are built on demand, and must still be in both.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![each_shell_gets_the_flags, each_verb_gets_a_man_page]);
    suite.add(tests![bash_completes_a_flag].needs(Need::Program("bash")));
}

fn each_shell_gets_the_flags(world: &World) {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        assert!(world.run(format!("tenure completions {shell}")).exits(0).stdout.contains("ready-timeout"), "{shell}");
    }
    world.run("tenure completions csh").exits(125).mentions("fish");
}

fn bash_completes_a_flag(world: &World) {
    let script = r#"eval "$(tenure completions bash)"; COMP_WORDS=(tenure session run --fail); COMP_CWORD=3
        _tenure tenure --fail run; echo "${COMPREPLY[*]}""#;
    world.command("bash -c").arg(script).run().exits(0).prints("--fail-on-leak\n");
}

fn each_verb_gets_a_man_page(world: &World) {
    world.run("tenure man pages/man1").exits(0);
    assert!(world.read("pages/man1/tenure.1").contains(r"tenure\-serve(1)"));
    assert!(world.read("pages/man1/tenure-session-run.1").contains(r"\-\-timeout"));
    world.run("tenure man pages/man1/tenure.1").exits(125).mentions("cannot write the man pages");
}
