//! The examples of each verb, for the help and the reference.

/// The first example of a verb also stands under it in the list of verbs.
const EXAMPLES: &[(&str, &[&str])] = &[
    ("run", &["tenure run --timeout 10m -- npm test", "tenure run --name unit --fail-on-leak -- pytest"]),
    ("up", &["tenure up", "tenure up api --follow"]),
    ("down", &["tenure down", "tenure down api"]),
    (
        "serve",
        &["tenure serve web -- npx vite --port {port}", "tenure serve api --ready http:/health --ttl 2h -- npm start"],
    ),
    ("with", &["tenure with web -- npx playwright test", "tenure with api db --fresh -- pytest"]),
    ("ps", &["tenure ps", "tenure ps --all"]),
    ("logs", &["tenure logs web --tail 50", "tenure logs --follow"]),
    ("stop", &["tenure stop web"]),
    ("restart", &["tenure restart web"]),
    ("url", &["tenure url web", "tenure url web --stable"]),
    ("env", &[r#"eval "$(tenure env)""#]),
    ("exec", &["tenure exec api -- python manage.py shell"]),
    ("port", &["tenure port 5173", "tenure port 5173 --release"]),
    ("renew", &["tenure renew web --ttl 2h"]),
    ("probe", &["tenure probe web --path /health"]),
    ("report", &["tenure report", "tenure report --since 1h --junit report.xml"]),
    ("history", &["tenure history --outcome failed"]),
    ("show", &["tenure show unit"]),
    ("wait", &["tenure wait unit lint --timeout 10m"]),
    ("top", &["tenure top"]),
    ("export", &["tenure export --endpoint http://localhost:4318"]),
    ("session", &["tenure session run -- claude", "tenure session list"]),
    ("session run", &["tenure session run -- claude", "tenure session run --private-ports --fence -- codex"]),
    ("session hold", &["tenure session hold 'nightly tests'"]),
    ("session end", &["tenure session end job-42"]),
    ("session list", &["tenure session list"]),
    ("init", &["tenure init claude", "tenure init --dry-run"]),
    ("mcp", &["tenure mcp"]),
    ("hook", &["tenure hook claude < event.json"]),
    ("slices", &["tenure slices install", "tenure slices kill agent"]),
    ("slices install", &["tenure slices install --print"]),
    ("slices list", &["tenure slices list"]),
    ("slices kill", &["tenure slices kill agent"]),
    ("shim", &["tenure shim install cargo make --slot build=2"]),
    ("shim install", &["tenure shim install cargo make --slot build=2"]),
    ("shim remove", &["tenure shim remove make"]),
    ("shim list", &["tenure shim list"]),
    ("shim run", &["tenure shim run --slot build=2 -- ./scripts/check"]),
    ("audit", &["tenure audit scripts"]),
    ("doctor", &["tenure doctor", "tenure doctor --require cgroup,fence"]),
    ("sweep", &["tenure sweep"]),
    ("completions", &["tenure completions zsh > ~/.zfunc/_tenure"]),
    ("man", &["tenure man ~/.local/share/man/man1"]),
];

/// The examples of a verb such as `ps`, or of one under another such as `session run`.
pub(super) fn of(verb: &str) -> &'static [&'static str] {
    EXAMPLES.iter().find(|(name, _)| *name == verb).map_or(&[], |(_, lines)| lines)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::{command, manual};

    #[test]
    fn every_example_is_a_valid_call_of_its_verb() {
        for (verb, lines) in EXAMPLES {
            for line in *lines {
                assert!(line.contains(&format!("tenure {verb}")), "{verb}: {line}");
                let objections = manual::objections(line);
                assert!(matches!(objections[..], [None]), "{line}: {objections:?}");
            }
        }
    }

    #[test]
    fn the_help_of_every_verb_has_an_example() {
        let mut parser = command();
        parser.build();
        let mut pending = Vec::from_iter(parser.get_subcommands());
        while let Some(verb) = pending.pop() {
            if verb.get_name() != "help" {
                let examples = verb.get_after_help().map(ToString::to_string).unwrap_or_default();
                assert!(examples.contains("tenure "), "{:?} has no example", verb.get_bin_name());
                pending.extend(verb.get_subcommands());
            }
        }
    }
}
