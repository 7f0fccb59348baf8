//! How a test run bears on another that is not the same command. All words are in their canonical spelling.

use super::look_ups;
use super::spellings::{self, SCRIPT_RUNNERS, TESTS};
use super::table::{has_entry, prefix_length};
use crate::model::text::base_name;

/// A package's `test` script is taken to run one of these.
const JAVASCRIPT_RUNNERS: &str = "jest, vitest, mocha, ava, node --test, bun test";
/// These run what their arguments name, so `make lint` has nothing to do with `make test`.
const BUILD_TOOLS: &str = "make, ninja, gradle, mvn, sbt";

/// What runs a test, without the choice of tests or any flags: `pytest`, `cargo test`, `npm run lint`.
pub(super) fn runner(words: &[&str]) -> Option<String> {
    if !spellings::is_test(words) || look_ups::classify(words).is_some() {
        return None;
    }
    let (first, arguments) = words.split_first()?;
    let words = [&[base_name(first)], arguments].concat();
    if let ["npm", "run", script, ..] = words[..]
        && !has_entry(TESTS, &words[2..])
    {
        return Some(format!("npm run {script}"));
    }
    // A launcher with flags of its own, or a Python with a path, comes before the program.
    let mut programs =
        (0..words.len()).filter_map(|start| Some(&words[start..][..prefix_length(TESTS, &words[start..])?]));
    match programs.next() {
        Some(program) if has_entry(JAVASCRIPT_RUNNERS, program) => Some("npm run test".into()),
        Some(program) if !has_entry(BUILD_TOOLS, program) => Some(program.join(" ")),
        None if !has_entry(SCRIPT_RUNNERS, &words) => None,
        _ => {
            let own = words.iter().copied().take_while(|word| *word != "--");
            Some(Vec::from_iter(own.filter(|word| !word.starts_with('-') && !word.contains('='))).join(" "))
        }
    }
}

/// A run of all the tests, of which some command runs a part.
pub(super) struct Whole<'a> {
    pub words: Vec<&'a str>,
    /// The part only filters by name. A path may instead name tests that the whole leaves out.
    pub surely_includes: bool,
}

/// The runs that `words` is a part of: that without its filter, and then that without its paths too.
pub(super) fn wholes<'a>(words: &[&'a str]) -> Vec<Whole<'a>> {
    let Some(first) = whole(words) else { return Vec::new() };
    match whole(&first.words) {
        Some(second) => {
            let surely_includes = first.surely_includes && second.surely_includes;
            vec![first, Whole { surely_includes, ..second }]
        }
        None => vec![first],
    }
}

fn whole<'a>(words: &[&'a str]) -> Option<Whole<'a>> {
    let are_names = |words: &[&str]| !words.is_empty() && words.iter().all(|word| !word.starts_with('-'));
    let (whole, surely_includes) = match words {
        ["pytest", .., "-k", _] | ["jest" | "vitest", .., "-t", _] => (&words[..words.len() - 2], true),
        ["go", "test", "-run", _, packages @ ..] => {
            return Some(Whole { words: [&words[..2], packages].concat(), surely_includes: true });
        }
        ["go", "test", .., "-run", _] => (&words[..words.len() - 2], true),
        ["go", "test", packages @ ..] if are_names(packages) && packages != ["./..."] => {
            return Some(Whole { words: vec!["go", "test", "./..."], surely_includes: false });
        }
        ["cargo", "test", name] if !name.starts_with('-') => (&words[..2], true),
        ["vitest", "bench" | "typecheck", ..] => return None,
        ["jest" | "vitest", filters @ ..] if are_names(filters) => (&words[..1], true),
        ["pytest", test] if test.contains("::") => {
            return Some(Whole { words: vec!["pytest", test.split("::").next()?], surely_includes: true });
        }
        ["pytest", "--lf"] => (&words[..1], false),
        ["pytest", paths @ ..] if are_names(paths) => (&words[..1], false),
        ["npm", "run", "test", "--", paths @ ..] | ["npm", "run", "test", paths @ ..] if are_names(paths) => {
            (&words[..3], false)
        }
        _ => return None,
    };
    Some(Whole { words: whole.to_vec(), surely_includes })
}
