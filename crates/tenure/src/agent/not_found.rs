//! Telling a command that the shell did not find from one that ran and failed.
//!
//! A status of 127 does not show that by itself: `npm test` gives it too, if its `jest` is missing.

use crate::model::shell::steps::Step;

const NOT_FOUND_STATUS: u32 = 127;

/// The program of the line that was not found, or `cd` if the line ended at a missing folder.
pub(super) fn program<'a>(
    steps: &'a [Step],
    status: u32,
    output: &str,
    may_be_mistyped: impl Fn(&Step) -> bool,
) -> Option<&'a str> {
    if ended_at_cd(steps, output) {
        return Some("cd");
    }
    if status != NOT_FOUND_STATUS {
        return None;
    }
    let blamed = || steps.iter().filter(|step| step.status.blamed);
    let named = blamed().find(|step| output.lines().any(|line| says_not_found(line, &step.words[0])));
    // The shell's message may have been redirected. If there is one for another name, a script printed it.
    let has_message = output.lines().any(|line| says_not_found(line, "") && line.matches(": ").count() > 1);
    let step = named.or_else(|| blamed().find(|step| !has_message && may_be_mistyped(step)))?;
    Some(&step.words[0])
}

/// An empty `program` stands for any.
fn says_not_found(line: &str, program: &str) -> bool {
    let line = line.trim_end();
    let causes = ["command not found", "not found", "No such file or directory"];
    if program.is_empty() {
        return line.contains("command not found") || causes.iter().any(|cause| line.ends_with(cause));
    }
    // Bash and dash put the cause after the name, and zsh before it.
    causes.iter().any(|cause| {
        let after = format!("{program}: {cause}");
        let before = format!(": {}: {program}", cause.to_lowercase());
        line == after || line.ends_with(&format!(": {after}")) || line.ends_with(&before)
    })
}

/// Whether the line starts with `cd FOLDER &&`, and all of its output is the complaint of that `cd`.
fn ended_at_cd(steps: &[Step], output: &str) -> bool {
    let Some([program, folder]) = steps.first().map(|step| &step.words[..]) else { return false };
    let output = output.trim();
    let is_complaint = output.contains("cd:") && !output.contains('\n') && says_not_found(output, folder);
    program == "cd" && steps[0].status.blamed && is_complaint
}

/// Whether a program of this name is in one of the folders of `PATH`.
pub(super) fn is_on_path(program: &str) -> bool {
    let Some(path) = std::env::var_os("PATH") else { return true };
    let with_suffix = format!("{program}{}", std::env::consts::EXE_SUFFIX);
    std::env::split_paths(&path).any(|folder| folder.join(program).exists() || folder.join(&with_suffix).exists())
}

#[cfg(test)]
mod tests {
    use crate::model::shell::steps;

    fn program(line: &str, status: u32, output: &str) -> Option<String> {
        let steps = steps::of_command(&["sh".into(), "-c".into(), line.into()], "/p");
        super::program(&steps, status, output, |step| step.words[0] == "typo").map(String::from)
    }

    #[test]
    fn the_shells_own_message_is_believed() {
        for output in ["bash: line 1: pytest: command not found", "(eval):1: command not found: pytest"] {
            assert_eq!(program("cd a && pytest", 127, output).as_deref(), Some("pytest"));
        }
        assert!(program("./x.sh", 127, "bash: ./x.sh: No such file or directory").is_some());
        assert!(program("typo 2>/dev/null", 127, "").is_some());
        assert_eq!(program("cd a && make", 1, "bash: line 1: cd: a: No such file or directory").as_deref(), Some("cd"));
    }

    #[test]
    fn what_ran_and_failed_was_found() {
        assert_eq!(program("npm test", 127, "sh: 1: jest: not found"), None);
        assert_eq!(program("./x.sh", 127, "./x.sh: line 3: jest: command not found"), None);
        assert_eq!(program("typo", 127, "typo: line 3: jest: command not found"), None);
        assert_eq!(program("typo", 1, "bash: typo: command not found"), None);
        assert_eq!(program("cd a; make", 2, "bash: cd: a: No such file or directory"), None);
        assert_eq!(program("cd a && make", 2, "1 failed\nsh: cd: a: No such file or directory"), None);
    }
}
