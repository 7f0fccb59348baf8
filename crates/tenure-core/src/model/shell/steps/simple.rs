//! Reading one simple command: its variables, its input, its wrappers, and what it does to the shell.

use rable::Node;

use super::tree::is_failure_code;
use super::{Reader, Status};
use crate::model::names::stable_hash;
use crate::model::shell::folder::{self, Found};
use crate::model::shell::{MAX_NESTING, SHELLS, WRAPPERS, is_dash_c};
use crate::model::text::base_name;

impl Reader<'_> {
    pub(super) fn simple(&mut self, assignments: &[Node], words: &[Node], redirects: &[Node], status: Status) {
        // `out=$(npm test)` has the status of its substitution.
        let substitution = if words.is_empty() && assignments.len() == 1 { status } else { status.dropped() };
        let assignments: Vec<String> = assignments.iter().map(|word| self.word(word, substitution)).collect();
        let words: Vec<String> = words.iter().map(|word| self.word(word, status.dropped())).collect();
        let input = self.redirects(redirects);
        if self.builtin(&words, status) {
            for assignment in &assignments {
                self.assign(assignment);
            }
            return;
        }
        self.subshell(status, |reader| {
            for assignment in &assignments {
                reader.assign(assignment);
            }
            reader.program(&words, input.as_deref(), status);
        });
        if words.first().is_some_and(|word| word == "exec") && words.len() > 1 {
            self.shell.may_have_exited = true;
        }
    }

    /// Handles a command that changes the shell itself. Returns false for any other.
    fn builtin(&mut self, words: &[String], status: Status) -> bool {
        let Some((name, arguments)) = words.split_first() else { return true };
        match name.as_str() {
            "cd" | "pushd" | "popd" => {
                let target = arguments.iter().find(|word| !word.starts_with('-') || *word == "-");
                let unnamed = if name == "cd" { "~" } else { "-" };
                let target = folder::join(&self.shell.folder, target.map_or(unnamed, String::as_str));
                if let Some(step) = self.push(words.to_vec(), status) {
                    step.target = Some(target.clone());
                }
                self.shell.is_unreachable |= self.folders.get(&target) == Some(&Found::Refused);
                self.shell.folder = target;
            }
            "set" => self.set_options(arguments),
            "export" | "declare" | "unset" => {
                for argument in arguments {
                    self.assign(argument);
                }
            }
            "source" | "." => {
                self.push(words.to_vec(), status);
                if !arguments.first().is_some_and(|file| file.ends_with("activate")) {
                    self.assign(&arguments.join(" "));
                }
            }
            // Its substitution is a step of its own, as in `eval "$(tenure env)"`.
            "eval" if matches!(arguments, [only] if only.starts_with("$(")) => self.assign(&arguments[0]),
            "eval" => self.script(&arguments.join(" "), status),
            "trap" => self.shell.may_have_exited |= arguments.iter().any(|word| word.contains("exit")),
            "exit" => {
                // It may pass on the status of any earlier command, as in `A; code=$?; exit $code`.
                for step in &mut self.steps {
                    step.status.blamed |= self.shell.exit.blamed;
                }
                self.push(words.to_vec(), status);
                self.shell.may_have_exited |= !is_failure_code(arguments.first().map(String::as_str));
            }
            _ => return false,
        }
        true
    }

    fn set_options(&mut self, arguments: &[String]) {
        let mut enables = true;
        for argument in arguments {
            if argument == "--" {
                break;
            }
            if argument.starts_with(['-', '+']) && !argument.starts_with("--") {
                enables = argument.starts_with('-');
                if argument.contains('e') {
                    self.shell.errexit = enables;
                }
            } else if argument == "errexit" {
                self.shell.errexit = enables;
            } else if argument == "pipefail" {
                self.shell.pipefail = enables;
            }
        }
    }

    pub(super) fn program(&mut self, words: &[String], input: Option<&str>, mut status: Status) {
        let mut words = words;
        while let Some(inner) = self.wrapped_command(words) {
            if base_name(&words[0]) == "setsid" {
                // It may fork, and then returns at once.
                status = status.conditional();
            }
            words = inner;
        }
        let Some((program, arguments)) = words.split_first() else { return };
        if SHELLS.contains(&base_name(program)) {
            let is_option = |word: &&String| word.starts_with('-') || matches!(word.as_str(), "pipefail" | "errexit");
            let (options, rest) = arguments.split_at(arguments.iter().take_while(is_option).count());
            let has_c = options.iter().any(|option| is_dash_c(option));
            let script = match rest {
                [] => input,
                [script, ..] if has_c => Some(script.as_str()),
                _ => None,
            };
            if let Some(script) = script {
                (self.shell.errexit, self.shell.pipefail, self.shell.in_condition) = (false, false, false);
                self.shell.exit = status;
                self.shell.may_ignore_errexit &= self.nesting == 0;
                self.set_options(options);
                if rest.len() > 1 {
                    self.assign(&format!("@={:?}", &rest[1..]));
                }
                if has_c && let Some(input) = input {
                    self.assign(&format!("<={input}"));
                }
                return self.script(script, status);
            }
        }
        if let Some(input) = input {
            self.assign(&format!("<={input}"));
        }
        if base_name(program) == "find" {
            self.find(words, status);
        } else {
            self.push(words.to_vec(), status);
        }
    }

    /// `find` drops the status of each `-exec COMMAND ;`, so that is a step of its own.
    fn find(&mut self, words: &[String], status: Status) {
        let files = stable_hash(words.join(" ").bytes());
        let mut own = Vec::new();
        for part in words.split_inclusive(|word| word == ";" || word == "+") {
            let action = part.iter().position(|word| matches!(word.as_str(), "-exec" | "-execdir" | "-ok" | "-okdir"));
            match (action, part.split_last()) {
                (Some(action), Some((last, before))) if last == ";" && self.nesting <= MAX_NESTING => {
                    own.extend_from_slice(&before[..action]);
                    self.nesting += 1;
                    self.subshell(Status::MASKED, |reader| {
                        reader.shell.inputs.insert("{}".into(), files);
                        reader.program(&before[action + 1..], None, Status::MASKED);
                    });
                    self.nesting -= 1;
                }
                _ => own.extend_from_slice(part),
            }
        }
        self.push(own, status);
    }

    /// The command that a wrapper such as `timeout 60` runs. `None` if `words` is no such wrapper.
    fn wrapped_command<'a>(&mut self, words: &'a [String]) -> Option<&'a [String]> {
        let (first, mut rest) = words.split_first()?;
        let name = base_name(first);
        let (_, flags_with_value) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == name)?;
        let only_asks = name == "command" && rest.first().is_some_and(|flag| flag.eq_ignore_ascii_case("-v"));
        if only_asks || matches!(name, "xargs" | "npx" | "bunx" | "pnpx") {
            return None;
        }
        while let Some(flag) = rest.first().filter(|word| word.starts_with('-') || word.contains('=')) {
            let length = if flags_with_value.contains(&flag.as_str()) { 2 } else { 1 };
            let (option, after) = rest.split_at_checked(length)?;
            // These change the command's variables, folder or user.
            if matches!(name, "env" | "sudo" | "doas") {
                self.assign(&option.join(" "));
            }
            rest = after;
        }
        // The first operand of `timeout` is its duration.
        let inner = if name == "timeout" { rest.get(1..)? } else { rest };
        if inner.is_empty() { None } else { Some(inner) }
    }

    pub(super) fn assign(&mut self, assignment: &str) {
        let name = assignment.split_once('=').map_or(assignment, |(name, _)| name);
        // Every step has a copy of the names, so a long one is cut short. The hash covers all of it.
        self.shell.inputs.insert(name.chars().take(64).collect(), stable_hash(assignment.bytes()));
    }
}
