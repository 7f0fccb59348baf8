//! Every `tenure` command in the manual goes through the parser, also those that no test can run.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use tenure_core::model::shell;

/// What the parser has against each call of `tenure` in a script.
pub(super) fn objections(script: &str) -> Vec<Option<clap::Error>> {
    let calls = shell::commands(script).into_iter().filter(|command| command.program() == "tenure");
    calls.map(|call| super::command().try_get_matches_from(["tenure"].into_iter().chain(call.texts())).err()).collect()
}

/// The README, and every page under `docs`.
fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let (mut pending, mut pages) = (vec![root.join("README.md"), root.join("docs")], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "md") {
            pages.push(path);
        }
    }
    pages
}

#[test]
fn the_manuals_commands_parse() {
    let (mut parsed, mut refused) = (0, Vec::new());
    for path in pages() {
        let page = fs::read_to_string(&path).unwrap().replace("\\\n", "");
        let parts = || page.split("```");
        let blocks =
            parts().skip(1).step_by(2).filter(|block| ["sh", "console"].iter().any(|it| block.starts_with(it)));
        let lines = blocks.flat_map(str::lines).map(|line| line.trim_start_matches("$ "));
        // A command in a sentence may be cut short, and one with a placeholder is no command.
        let spans = parts().step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
        let has_placeholder = |span: &&str| span.contains(|c: char| c.is_ascii_uppercase() || "[…|\n".contains(c));
        let spans = spans.filter(|span| !has_placeholder(span));
        for (script, is_whole) in lines.map(|line| (line, true)).chain(spans.map(|span| (span, false))) {
            for objection in objections(script) {
                parsed += 1;
                let is_excused = |error: &clap::Error| match error.kind() {
                    ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => true,
                    ErrorKind::MissingRequiredArgument | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
                        !is_whole
                    }
                    _ => false,
                };
                let error = objection.filter(|error| !is_excused(error));
                if let Some(error) = error {
                    refused.push(format!("{}: {script}\n{error}", path.display()));
                }
            }
        }
    }
    assert!(parsed > 50 && refused.is_empty(), "of {parsed}:\n{}", refused.join("\n"));
}

#[test]
fn a_wrong_command_is_noticed() {
    for script in ["tenure renew", "x=$(tenure run --memory lots -- make)", "sudo tenure ps --everything"] {
        assert!(matches!(objections(script)[..], [Some(_)]), "{script}");
    }
}
