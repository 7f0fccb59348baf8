//! `taskkill` and `Stop-Process`. There is no parser for their shells here, so only their words are read.

use tenure_core::model::shell::Simple;

use super::selection::{Text, matching};
use super::{KillTarget, numbers, ports};

const STOP_PROCESS: [&str; 2] = ["stop-process", "spps"];

pub(super) fn by_taskkill(words: &[&str]) -> Vec<KillTarget> {
    let (mut targets, mut filters) = (Vec::new(), Vec::new());
    for pair in words.windows(2) {
        // Git Bash needs the slash doubled.
        let Some(flag) = pair[0].strip_prefix(['/', '-']) else { continue };
        match flag.trim_start_matches('/').to_ascii_lowercase().as_str() {
            "pid" => targets.extend(numbers(pair[1])),
            "im" => targets.push(image(pair[1])),
            "fi" => filters.push(pair[1].to_ascii_lowercase()),
            // It is for another machine.
            "s" => return Vec::new(),
            _ => {}
        }
    }
    for filter in &filters {
        match filter.split_whitespace().collect::<Vec<_>>()[..] {
            ["imagename", "eq", name] => targets.push(image(name)),
            ["pid", "eq", pid] => targets.extend(numbers(pid)),
            // A window's title or a service narrows the kill to what can't be seen from here.
            ["windowtitle" | "services", "eq", ..] => return Vec::new(),
            _ => {}
        }
    }
    targets
}

/// `text` has the arguments of `cmd`.
pub(super) fn by_cmd(text: &str) -> Vec<KillTarget> {
    let mut targets = Vec::new();
    for command in text.split(['&', '|']) {
        let words: Vec<&str> = command.split_whitespace().skip_while(|word| word.starts_with('/')).collect();
        if let [program, arguments @ ..] = &words[..]
            && ["taskkill", "taskkill.exe"].contains(&program.to_ascii_lowercase().as_str())
        {
            targets.extend(by_taskkill(arguments));
        }
    }
    targets
}

/// For a client whose shell is PowerShell. Its line may or may not also be valid Bash, whose `commands` these are.
pub(super) fn of_bare_powershell(line: &str, commands: &[Simple]) -> Vec<KillTarget> {
    let is_powershell = |command: &Simple| {
        let program = command.program().to_ascii_lowercase();
        STOP_PROCESS.contains(&program.as_str()) || ["foreach-object", "%"].contains(&program.as_str())
    };
    // A line of Bash that is too large to parse may only mention the cmdlet.
    let first = line.split_whitespace().next().unwrap_or_default().to_ascii_lowercase();
    let starts_like_it = ["stop-", "get-", "$", "(get-", "foreach"].iter().any(|start| first.starts_with(start));
    if commands.iter().any(is_powershell) || (commands.is_empty() && starts_like_it) {
        by_powershell(line)
    } else {
        Vec::new()
    }
}

/// Everything that is looked up before the end of the last `Stop-Process` is taken to be for that.
pub(super) fn by_powershell(text: &str) -> Vec<KillTarget> {
    let text = text.to_ascii_lowercase();
    let Some(last) = STOP_PROCESS.iter().filter_map(|name| text.rfind(name)).max() else { return Vec::new() };
    let end = text[last..].find([';', '\n']).map_or(text.len(), |length| last + length);
    let text = text[..end].replace(", ", ",").replace(['\'', '"'], "");
    let words: Vec<&str> = text.split(|c: char| c.is_whitespace() || "(){}|;".contains(c)).collect();
    if words.contains(&"-whatif") {
        return Vec::new();
    }
    // A test of each process, such as of its path, can't be followed.
    let is_narrowed = words.iter().any(|word| ["where-object", "where", "?"].contains(word));

    let mut targets = Vec::new();
    for pair in words.windows(2) {
        let value = pair[1];
        if value.is_empty() || value.starts_with(['-', '$']) {
            continue;
        }
        match pair[0] {
            "-id" | "stop-process" | "spps" => targets.extend(numbers(value)),
            "-localport" => targets.extend(ports(value)),
            "-name" | "-processname" | "get-process" | "gps" if !is_narrowed => {
                targets.extend(value.split(',').map(image));
            }
            _ => {}
        }
    }
    targets
}

/// The processes with this name, which may have `*` in it.
fn image(name: &str) -> KillTarget {
    let name = name.to_ascii_lowercase();
    let pattern = regex_lite::escape(name.trim_end_matches(".exe")).replace(r"\*", ".*");
    matching(&format!("(?i)^{pattern}$"), Text::Name)
}
