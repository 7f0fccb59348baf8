//! `completions`, `man` and the advice for an unknown verb.
//!
//! A verb's flags are built on demand, and must still be in the completions and the man pages.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![each_shell_gets_the_flags, each_verb_gets_a_man_page]);
    suite.add(tests![another_tools_verb_gets_advice, other_unknown_verbs_keep_the_parsers_advice]);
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

fn another_tools_verb_gets_advice(world: &World) {
    for (line, advice) in [
        ("status", "`tenure ps`"),
        ("ls", "`tenure ps`"),
        ("--session job ls", "`tenure ps`"),
        ("start", "`tenure up`"),
        ("start web", "`tenure serve NAME -- COMMAND`"),
        ("kill web", "`tenure stop NAME`"),
    ] {
        let finished = world.run(format!("tenure {line}"));
        finished.exits(125).prints("").mentions("unrecognized subcommand").mentions(advice);
        assert!(!finished.stderr.contains("similar"), "{}", finished.stderr);
    }
    let finished = world.run("tenure status --json");
    let error: Value = serde_json::from_str(&finished.exits(125).stderr).unwrap();
    assert_eq!(error["error"]["kind"], "usage");
}

fn other_unknown_verbs_keep_the_parsers_advice(world: &World) {
    world.run("tenure histroy").exits(125).mentions("'history'");
    let finished = world.run("tenure session kill");
    assert!(!finished.exits(125).stderr.contains("tenure stop"), "{}", finished.stderr);
}
