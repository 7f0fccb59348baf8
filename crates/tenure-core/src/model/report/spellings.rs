//! Which commands are tests or builds, and which spellings are one command.
//! `docs/reference/report.md` has the same table.
//!
//! Two spellings are made equal only where they run the same tests. In doubt they stay apart, which
//! can leave a failure standing and can never hide one.

use super::look_ups::LOOK_UPS;
use super::table::{has_entry, prefix_length};
use crate::model::shell::folder;
use crate::model::text::base_name;

/// These run the rest of their words.
pub(super) const LAUNCHERS: &str = "\
    npx -y, npx --yes, npx --no-install, npx, bunx, npm exec --, npm exec, pnpm exec, yarn exec, \
    uv run, uvx, poetry run, pipenv run, pdm run, bundle exec, python -m";

/// A program in one of these is the one that a launcher would find.
pub(super) const TOOL_FOLDERS: &str = "node_modules/.bin/, .venv/bin/, venv/bin/, vendor/bin/";

/// These change how a command prints, and select no tests.
pub(super) const NEUTRAL_VARIABLES: &str = "\
    CI, NO_COLOR, FORCE_COLOR, TERM, PYTHONUNBUFFERED, PYTHONDONTWRITEBYTECODE, RUST_BACKTRACE, CARGO_TERM_COLOR";

/// For each program, the flags that leave a pass meaning the same. A final `=` stands for any value.
/// Flags of one letter may be joined, as in `-xvs`.
pub(super) const NEUTRAL_FLAGS: [(&str, &str); 9] = [
    ("npm", "-s, --silent"),
    ("pytest", "-q, -v, -x, -s, -ra, -rA, --quiet, --verbose, --no-header, --tb=, --color="),
    ("jest", "--verbose, --silent, --ci, --bail"),
    ("vitest", "--run, --silent, --reporter="),
    ("cargo", "-q, -v, --quiet, --verbose, --no-fail-fast, --color="),
    ("go", "-v, -count=1"),
    ("make", "-s, -j, -j2, -j4, -j8"),
    ("gradle", "-q, --quiet, --no-daemon, --console="),
    ("mvn", "-q, -B, --quiet, --batch-mode"),
];

pub(super) const TESTS: &str = "\
    jest, vitest, mocha, ava, playwright test, cypress run, node --test, bun test, deno test, deno check, deno lint, \
    tsc, vue-tsc, eslint, biome, prettier --check, vite build, next build, next lint, webpack, \
    pytest, unittest, tox, nox, mypy, pyright, ruff, flake8, pylint, black --check, manage.py test, \
    cargo test, cargo nextest, cargo build, cargo check, cargo clippy, cargo fmt, \
    go test, go build, go vet, golangci-lint, \
    make, ninja, ctest, cmake --build, meson test, bazel test, bazel build, gradle, mvn, sbt, \
    dotnet test, dotnet build, swift test, swift build, mix test, rspec, rubocop, rails test, phpunit, \
    shellcheck, pre-commit run, docker build";

/// These run a project's scripts by name.
pub(super) const SCRIPT_RUNNERS: &str =
    "npm, pnpm, yarn, bun, turbo, nx, just, task, rake, composer, pdm, pipenv, poetry, hatch, uv";

/// A script is a test or a build if one of these is a part of its name, as in `test:unit`.
pub(super) const SCRIPT_NAMES: &str = "test, tests, e2e, build, compile, lint, check, typecheck, verify, coverage, ci";

/// The words of pnpm, Yarn and Bun that the tables know as their own commands, and not as scripts.
const BUILT_IN: &str = "install, i, ci, add, remove, ls, list, why, outdated, dlx, workspace, workspaces";

/// A command in its canonical spelling, and the folder that it works in.
pub(super) fn canonical<'a>(words: &'a [String], start: &str) -> (Vec<&'a str>, String) {
    let mut words: Vec<&str> = words.iter().map(String::as_str).collect();
    let mut place = start.to_owned();
    let mut skipped = 0;
    while let Some(program) = words.get_mut(skipped) {
        *program = default_program(program);
        let rest = &words[skipped..];
        // A launcher's own flags, as in `uv run --python 3.9`, may change what runs. And the `test`
        // of `pdm run test` is a script of the project, not the system's program.
        let is_tool = |next: &str| !next.starts_with('-') && !has_entry(LOOK_UPS, &[next]);
        let runs_next = |length: &usize| rest.get(*length).is_some_and(|next| is_tool(next));
        match prefix_length(LAUNCHERS, rest).filter(runs_next) {
            Some(length) => skipped += length,
            None => break,
        }
    }
    words.drain(..skipped);
    drop_neutral_flags(&mut words);
    if let ["npm", "--prefix", target, ..] | ["pnpm" | "make", "-C", target, ..] | ["yarn", "--cwd", target, ..] =
        words[..]
    {
        place = folder::join(&place, target);
        words.drain(1..3);
    }
    match words[..] {
        ["sh" | "bash", script, ..] if script.ends_with(".sh") => {
            words.remove(0);
            words[0] = default_program(script);
        }
        ["python", "manage.py" | "./manage.py", ..] => drop(words.splice(..2, ["manage.py"])),
        ["cargo", "t", ..] => words[1] = "test",
        ["npm" | "pnpm", "test" | "t", ..] => drop(words.splice(..2, ["npm", "run", "test"])),
        ["npm" | "pnpm" | "yarn" | "bun", "run" | "run-script", ..] => drop(words.splice(..2, ["npm", "run"])),
        ["pnpm" | "yarn", script, ..] if !script.starts_with('-') && !has_entry(BUILT_IN, &[script]) => {
            words.splice(..1, ["npm", "run"]);
        }
        ["vitest", "run", ..] => drop(words.remove(1)),
        _ => {}
    }
    // The flags are dropped again, since the program may have changed.
    drop_neutral_flags(&mut words);
    (words, place)
}

fn default_program(program: &str) -> &str {
    let relative = program.strip_prefix("./").unwrap_or(program);
    let name = base_name(program);
    let is_tool = has_entry(TOOL_FOLDERS, &[&relative[..relative.len() - name.len()]]);
    // `./x.sh` is `bash x.sh`. Without an extension, `./test` must stay apart from `test`.
    let is_script = relative.ends_with(".sh") || relative == "manage.py" || relative.contains('/');
    match if is_tool { name } else { program } {
        "python3" | "py" => "python",
        "pip3" => "pip",
        "py.test" => "pytest",
        "./gradlew" => "gradle",
        "./mvnw" => "mvn",
        _ if is_tool => name,
        _ if is_script => relative,
        _ => program,
    }
}

fn drop_neutral_flags(words: &mut Vec<&str>) {
    let Some((_, flags)) = NEUTRAL_FLAGS.iter().find(|(program, _)| words.first() == Some(program)) else { return };
    let is_flag = |flag: &str| has_entry(flags, &[flag]);
    let mut kept = Vec::new();
    let mut rest = words.iter().copied();
    while let Some(word) = rest.next() {
        let name = word.find('=').map_or(word, |equals| &word[..=equals]);
        let letters = word.strip_prefix('-').unwrap_or_default();
        let are_joined = !letters.is_empty() && letters.chars().all(|letter| is_flag(&format!("-{letter}")));
        if word == "--" {
            // What follows belongs to another program.
            kept.push(word);
            kept.extend(rest.by_ref());
        } else if is_flag(&format!("{word}=")) {
            // Its value is the next word.
            rest.next();
        } else if !(is_flag(word) || is_flag(name) || are_joined) {
            kept.push(word);
        }
    }
    *words = kept;
}

/// Whether a command in its canonical spelling is a test or a build.
pub(super) fn is_test(words: &[&str]) -> bool {
    let Some((first, arguments)) = words.split_first() else { return false };
    let program = match base_name(first) {
        versioned if versioned.starts_with("python") => "python",
        program => program,
    };
    // Skips a toolchain, as in `cargo +nightly test`.
    let arguments =
        if arguments.first().is_some_and(|word| word.starts_with('+')) { &arguments[1..] } else { arguments };
    let words = [&[program], arguments].concat();
    if has_entry(TESTS, &words) {
        return true;
    }
    let runs_scripts = has_entry(SCRIPT_RUNNERS, &[program]);
    if runs_scripts {
        let own = arguments.iter().take_while(|word| **word != "--");
        if own.flat_map(|word| word.split([':', '-', '_'])).any(|part| has_entry(SCRIPT_NAMES, &[part])) {
            return true;
        }
    }
    // A launcher is still there if it has flags of its own.
    let launches = runs_scripts || has_entry(LAUNCHERS, &words) || program == "xargs";
    launches && (1..words.len()).any(|start| has_entry(TESTS, &words[start..]))
}
