//! A `.service` file with its drop-ins.

use super::launcher::{self, Language};
use super::rules::{Finding, Kind, Rules, Verdict};

/// `texts` are the file and then its drop-ins. With `any_program`, the user has pointed at the file as
/// one of their launchers. Otherwise it counts only if it runs an agent.
pub(super) fn judge(subject: &str, texts: &[String], any_program: bool, rules: &Rules) -> Option<Finding> {
    let (mut slice, mut starts, mut in_service) = ("", Vec::new(), false);
    let texts: Vec<_> = texts.iter().map(|text| text.replace("\\\n", " ")).collect();
    for line in texts.iter().flat_map(|text| text.lines()).map(str::trim) {
        let setting =
            if in_service { line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) } else { None };
        match setting {
            Some(("Slice", value)) => slice = value,
            Some(("ExecStart", "")) => starts.clear(),
            Some(("ExecStart", value)) => starts.push(value.trim_start_matches(['-', '+', '!', ':', '@'])),
            _ if line.starts_with('[') => in_service = line == "[Service]",
            _ => {}
        }
    }
    let commands: Vec<_> = starts.into_iter().flat_map(commands_in).collect();
    let mut work = commands.iter().filter(|words| !launcher::needs_no_slice(words, rules));
    if !work.any(|words| any_program || rules.is_agent(words) || rules.is_agent(launcher::after_dashes(words))) {
        return None;
    }
    let fix = "add Slice=agent.slice under [Service]";
    match slice {
        "" => {
            let reason = "the unit has no Slice=, so it runs outside the capped slices";
            Some(Verdict::Escape.of(Kind::UnitWithoutSlice, subject, reason, fix))
        }
        _ if launcher::is_human(slice) => Some(Verdict::Escape.of(
            Kind::RouteToHuman,
            subject,
            "the unit runs in the slice for people's terminals",
            fix,
        )),
        _ => None,
    }
}

/// The words of each command in an `ExecStart=`. systemd quotes as a shell does, but it also takes lines that no
/// shell would, such as one with a bare bracket. Those are split at spaces.
fn commands_in(start: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    for command in launcher::commands(start, Language::Shell) {
        if !command.words.is_empty() {
            commands.push(command.words);
        }
    }
    if commands.is_empty() {
        commands.push(start.split_whitespace().map(|word| word.trim_matches(['"', '\'']).to_owned()).collect());
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(texts: &[&str], any_program: bool) -> Option<Kind> {
        let texts: Vec<_> = texts.iter().map(|text| format!("[Service]\n{text}")).collect();
        judge("a.service", &texts, any_program, &Rules::default()).map(|finding| finding.kind)
    }

    #[test]
    fn the_last_slice_in_the_service_section_counts() {
        let (agent, missing) = ("ExecStart=-/bin/claude \\\n -p x", Some(Kind::UnitWithoutSlice));
        assert_eq!(kind(&[agent], false), missing);
        assert_eq!(kind(&[agent, "Slice = agent.slice"], false), None);
        assert_eq!(kind(&[agent, "Slice=agent.slice", "Slice="], false), missing);
        assert_eq!(kind(&[agent, "#Slice=agent.slice\n[Install]\nSlice=agent.slice"], false), missing);
        assert_eq!(kind(&[agent, "Slice=human.slice"], false), Some(Kind::RouteToHuman));
        assert_eq!(kind(&["ExecStart=tenure session run -- codex"], false), missing);
    }

    #[test]
    fn a_line_that_no_shell_would_take_is_still_judged() {
        assert_eq!(kind(&["ExecStart=/bin/claude -p fix (all)"], false), Some(Kind::UnitWithoutSlice));
        assert_eq!(kind(&["ExecStart=earlyoom --avoid ^(sshd)$"], true), None);
    }

    #[test]
    fn other_programs_count_only_where_the_user_points() {
        assert_eq!([false, true].map(|any| kind(&["ExecStart=/bin/worker"], any).is_some()), [false, true]);
        for line in ["ExecStart=earlyoom", "ExecStart=tenure sweep", "ExecStart=tenure run --slice agent -- claude"] {
            assert_eq!(kind(&[line], true), None, "{line}");
        }
    }
}
