//! Telling a command that was not found from one that ran and failed.
//!
//! The status does not show that by itself: `npm test` gives 127 too, if its `jest` is missing.

use super::{look_ups, spellings};
use crate::model::shell::steps::Step;
use crate::model::text::base_name;

/// The label that names what was not found: `PROGRAM`, `module NAME`, `script NAME` or `target NAME`.
pub const LABEL: &str = "tenure.not_found";
const NOT_FOUND_STATUS: u32 = 127;
const CAUSES: [&str; 3] = ["command not found", "not found", "No such file or directory"];

/// What a program is asked to run, and may not have.
enum Wanted<'a> {
    Module(&'a str),
    Script(&'a str),
    Target(&'a str),
}

impl<'a> Wanted<'a> {
    fn of(step: &'a Step) -> Option<Self> {
        if let [python, flag, module, ..] = &step.words[..]
            && base_name(python).starts_with("python")
            && flag == "-m"
        {
            return Some(Self::Module(module));
        }
        match spellings::canonical(&step.words, &step.folder).0[..] {
            ["npm", "run", script, ..] => Some(Self::Script(script)),
            // With more targets, an earlier one may have run.
            ["make", target] => Some(Self::Target(target)),
            _ => None,
        }
    }

    fn label(&self) -> String {
        match self {
            Self::Module(name) => format!("module {name}"),
            Self::Script(name) => format!("script {name}"),
            Self::Target(name) => format!("target {name}"),
        }
    }

    /// The same message can come from inside a test, so each case also checks that none has run.
    fn is_missing(&self, output: &str) -> bool {
        let last_line = output.trim_end().lines().next_back().unwrap_or_default();
        match self {
            Self::Module(name) => last_line.ends_with(&format!(": No module named {name}")),
            Self::Script(name) => {
                let names_it = |line: &str| {
                    let missing = line.split_once("issing script: ").map(|(_, script)| script.trim().trim_matches('"'));
                    missing == Some(name)
                };
                // npm and pnpm print `> PACKAGE SCRIPT` before they run one.
                let starts_it = |line: &str| line.starts_with("> ") && line.split(' ').any(|word| word == *name);
                output.lines().any(names_it) && !output.lines().any(starts_it)
            }
            // An old make opens the quotation with a backtick.
            Self::Target(name) => {
                last_line.replace('`', "'") == format!("make: *** No rule to make target '{name}'.  Stop.")
            }
        }
    }
}

/// The value of [`LABEL`] for a line that failed with `status`, if something was not found.
pub fn find(steps: &[Step], status: u32, output: &str, is_on_path: impl Fn(&str) -> bool) -> Option<String> {
    let blamed = || steps.iter().filter(|step| step.status.blamed);
    if status != NOT_FOUND_STATUS {
        return blamed().filter_map(Wanted::of).find(|wanted| wanted.is_missing(output)).map(|wanted| wanted.label());
    }
    if let Some(step) = blamed().find(|step| output.lines().any(|line| says_not_found(line, &step.words[0]))) {
        return Some(step.words[0].clone());
    }
    // The shell's message may have been redirected. If there is one for another name, a script printed it.
    let is_message = |line: &str| {
        let has_cause = line.contains(CAUSES[0]) || CAUSES.iter().any(|cause| line.trim_end().ends_with(cause));
        has_cause && line.matches(": ").count() > 1
    };
    if output.lines().any(is_message) {
        return None;
    }
    blamed().find(|step| is_unknown_program(step) && !is_on_path(&step.words[0])).map(|step| step.words[0].clone())
}

/// Whether the label may be about this step.
pub(super) fn concerns(label: &str, step: &Step) -> bool {
    step.words[0] == label || Wanted::of(step).is_some_and(|wanted| wanted.label() == label)
}

/// Whether none of the steps that the label concerns can have run. A script that is missing in one
/// folder may have run in another, and a program that is missing from one `PATH` may be on another.
pub(super) fn is_true_of_all(label: &str, steps: &[Step]) -> bool {
    let concerned = Vec::from_iter(steps.iter().filter(|step| concerns(label, step)));
    let is_in_path = !label.contains(['/', ' ']);
    match concerned[..] {
        [only] if !only.may_repeat => true,
        _ => is_in_path && concerned.windows(2).all(|pair| pair[0].inputs == pair[1].inputs),
    }
}

fn says_not_found(line: &str, program: &str) -> bool {
    let line = line.trim_end();
    // Bash and dash put the cause after the name, and zsh before it.
    CAUSES.iter().any(|cause| {
        let after = format!("{program}: {cause}");
        let before = format!(": {}: {program}", cause.to_lowercase());
        line == after || line.ends_with(&format!(": {after}")) || line.ends_with(&before)
    })
}

/// Whether only the search of `PATH` can have failed, if this step ended with 127. A test runner or a
/// script is not taken for a mistake in typing, since the hook's `PATH` may not be the shell's.
fn is_unknown_program(step: &Step) -> bool {
    let (words, _) = spellings::canonical(&step.words, &step.folder);
    let is_listed = look_ups::classify(&words).is_some() || spellings::is_test(&words);
    let program = &step.words[0];
    let is_name = program.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    is_name && !is_listed && !matches!(program.as_str(), "source" | "exit")
}

#[cfg(test)]
mod tests {
    use crate::model::shell::steps;

    fn find(line: &str, status: u32, output: &str) -> Option<String> {
        let steps = steps::of_command(&["sh".into(), "-c".into(), line.into()], "/p");
        super::find(&steps, status, output, |program| program != "typo")
    }

    #[test]
    fn the_shells_own_message_is_believed() {
        for output in ["bash: line 1: pytest: command not found", "(eval):1: command not found: pytest"] {
            assert_eq!(find("cd a && pytest", 127, output).as_deref(), Some("pytest"));
        }
        assert!(find("./x.sh", 127, "bash: ./x.sh: No such file or directory").is_some());
        assert!(find("typo 2>/dev/null", 127, "").is_some());
    }

    #[test]
    fn a_missing_module_script_or_target_was_not_found() {
        let cases = [
            ("python3 -m mypy app", "/usr/bin/python3: No module named mypy\n", "module mypy"),
            ("npm run typecheck", "npm error Missing script: \"typecheck\"\nnpm error\n", "script typecheck"),
            ("npm test && pnpm lint", "> a@1 test\n ERR_PNPM_NO_SCRIPT  Missing script: lint\n", "script lint"),
            ("make lint", "make: *** No rule to make target 'lint'.  Stop.\n", "target lint"),
        ];
        for (line, output, label) in cases {
            assert_eq!(find(line, 1, output).as_deref(), Some(label));
        }
    }

    #[test]
    fn what_ran_and_failed_was_found() {
        let cases = [
            ("npm test", 127, "sh: 1: jest: not found"),
            ("./x.sh", 127, "./x.sh: line 3: jest: command not found"),
            ("typo", 127, "typo: line 3: jest: command not found"),
            ("typo", 1, "bash: typo: command not found"),
            ("python -m pytest", 1, "/usr/bin/python: No module named app"),
            ("python -m pytest", 1, "ModuleNotFoundError: No module named 'pytest'"),
            ("python -m pytest", 1, "E /x/python: No module named pytest\n1 failed"),
            ("npm test", 1, "> a@1 test\nnpm error Missing script: \"build\""),
            ("npm test --workspaces", 1, "> a@1 test\n1 failed\nnpm error Missing script: \"test\""),
            ("make test", 2, "make: *** No rule to make target 'a.o', needed by 'test'.  Stop."),
        ];
        for (line, status, output) in cases {
            assert_eq!(find(line, status, output), None, "{line}: {output}");
        }
    }
}
