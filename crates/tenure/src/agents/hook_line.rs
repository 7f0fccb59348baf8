//! The shell line by which a client runs Tenure's hook.
//!
//! It always exits 0, so that a missing or broken `tenure` blocks nothing: Gemini CLI takes most failing statuses as a
//! denial.

use tenure_core::model::text::shell_word;

use super::client::Client;

const POSIX_ENDING: &str = " || true";
/// Windows PowerShell 5.1 has no `||`. This ending works there, and in Git Bash.
const WINDOWS_ENDING: &str = "; exit 0";
/// The plugin has its line in braces, so that an event which Cursor appends as a here-document reaches Tenure.
const GROUP_ENDING: &str = "; }";
/// Gemini CLI adds a statement that starts like this to a line for PowerShell.
const GEMINIS_ADDITION: &str = "; if ($LASTEXITCODE";

pub(super) fn new(program: &str, client: Client, is_for_windows: bool) -> String {
    if !is_for_windows {
        return format!("{} hook {client}{POSIX_ENDING}", shell_word(program));
    }
    // Claude Code uses Git Bash, and the others PowerShell, where a quoted path is only a string unless `&` calls it.
    if program == "tenure" || client == Client::Claude {
        format!("{} hook {client}{WINDOWS_ENDING}", shell_word(program))
    } else {
        format!("& '{}' hook {client}{WINDOWS_ENDING}", program.replace('\'', "''"))
    }
}

pub(super) fn needs_sh(line: &str) -> bool {
    line.ends_with(POSIX_ENDING)
}

/// The program of a line that runs a hook for this client. `None` if the line also does something else.
pub(super) fn program_of(line: &str, client: Client) -> Option<String> {
    let word = without_ending(line).strip_suffix(&format!(" hook {client}"))?;
    let (quoted, inner_quote) = match word.strip_prefix("& ") {
        Some(for_powershell) => (for_powershell, "''"),
        None => (word, r"'\''"),
    };
    match quoted.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(text) if !text.replace(inner_quote, "").contains('\'') => Some(text.replace(inner_quote, "'")),
        None if !word.contains(|c: char| c.is_whitespace() || ";&|".contains(c)) => Some(word.into()),
        _ => None,
    }
}

/// What is left of a hook's line ends with the client's name.
pub(super) fn without_ending(line: &str) -> &str {
    let line = line.split_once(GEMINIS_ADDITION).map_or(line, |(own, _)| own);
    line.trim_end_matches(GROUP_ENDING).trim_end_matches(POSIX_ENDING).trim_end_matches(WINDOWS_ENDING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shell_gets_a_line_that_it_can_run() {
        let path = r"C:\O'Neil\tenure.exe";
        for (program, client, is_for_windows, line) in [
            ("tenure", Client::Gemini, false, "tenure hook gemini || true"),
            ("tenure", Client::Gemini, true, "tenure hook gemini; exit 0"),
            (path, Client::Codex, true, r"& 'C:\O''Neil\tenure.exe' hook codex; exit 0"),
            (path, Client::Claude, true, r"'C:\O'\''Neil\tenure.exe' hook claude; exit 0"),
        ] {
            assert_eq!(new(program, client, is_for_windows), line);
            assert!(without_ending(line).ends_with(client.name()));
            assert_eq!(program_of(line, client).as_deref(), Some(program));
        }
        let as_run = "tenure hook gemini; exit 0; if ($LASTEXITCODE -ne 0) { exit $LASTEXITCODE }";
        assert_eq!(without_ending(as_run), "tenure hook gemini");
    }
}
