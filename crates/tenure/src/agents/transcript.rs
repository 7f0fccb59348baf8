//! Codex tells a hook a command's output and not its status. Its transcript has that, but is
//! written alongside the hook's call, so each event reads whatever has been added since the last.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::percent_decode_str;
use serde_json::Value;
use tenure_core::api::conversation::Conversation;
use tenure_core::model::names::stable_hash;
use tenure_core::model::record::{Exit, Outcome};
use tenure_core::model::shell::{self, SHELLS};
use tenure_core::model::text::{base_name, shell_line};
use tenure_core::model::time::Timestamp;

use super::event::{Finished, NO_STATUS};

/// A longer line is read in pieces, none of which is JSON.
const MAX_LINE: u64 = 16 << 20;
/// How far a call may be before its result. A command whose call is not found stays without an end, and so unknown.
const MAX_LOOK_BACK: u64 = 256 << 10;

/// Visits the commands that have ended since the last call, with the folder and the end of each.
/// One that the user declined has the outcome `NotStarted`.
pub(super) fn catch_up(
    conversation: &Conversation<'_>,
    path: &str,
    clients_folder: Option<&str>,
    mut visit: impl FnMut(Finished, Option<String>, Timestamp),
) -> io::Result<()> {
    let notes = conversation.notes(&format!("transcript-{:016x}", stable_hash(path.bytes())))?;
    let begin = notes.lines().filter_map(|line| line.parse().ok()).max().unwrap_or(0);
    // A resumed conversation brings along the commands of its earlier sessions.
    let since = conversation.began();
    let mut transcript = BufReader::new(File::open(path)?);
    let mut offset = transcript.seek(SeekFrom::Start(begin))?;
    let mut line = Vec::new();
    loop {
        line.clear();
        let length = transcript.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
        if !line.ends_with(b"\n") && length < MAX_LINE {
            return if offset > begin { notes.add(offset) } else { Ok(()) };
        }
        offset += length;
        if memchr::memmem::find(&line, b"\"CommandExecution\"").is_none() {
            if let Some(failure) = quick_failure_in(&line)
                && Some(failure.ended) >= since
                && let Some((line, folder)) = call_without_item(path, offset - length, &failure.call)?
            {
                let finished = Finished::with_exit(&line, failure.exit).with_output(&failure.output);
                let folder = clients_folder.map(|from| shell::folder::join(from, &folder));
                visit(finished, folder, failure.ended);
            }
            continue;
        }
        let Ok(entry) = serde_json::from_slice::<Value>(&line) else {
            // It is too long or damaged, and may have held a failure.
            conversation.note_loss()?;
            continue;
        };
        if let Some((finished, ended)) = command_in(&entry["payload"]).filter(|(_, ended)| Some(*ended) >= since) {
            let folder = entry["payload"]["item"]["cwd"].as_str().and_then(|url| url.strip_prefix("file://"));
            visit(finished, folder.map(|path| percent_decode_str(path).decode_utf8_lossy().into_owned()), ended);
        }
    }
}

pub(super) fn command_in(payload: &Value) -> Option<(Finished, Timestamp)> {
    let item = &payload["item"];
    if payload["type"] != "item_completed" || item["type"] != "CommandExecution" {
        return None;
    }
    let line = line_of(item["command"].as_array()?)?;
    let finished = match item["exit_code"].as_i64().map(u32::try_from) {
        _ if item["status"] == "declined" => Finished::without_exit(&line, Outcome::NotStarted),
        Some(Ok(code)) => Finished::with_exit(&line, Exit::with_code(code)),
        // Codex gives -1 for a command that it could not run or that it killed.
        Some(Err(_)) => Finished::without_exit(&line, Outcome::Failed),
        None => Finished::unknown(&line, NO_STATUS),
    };
    let [started, ended] =
        ["started_at_ms", "completed_at_ms"].map(|field| payload[field].as_u64().map(Duration::from_millis));
    let finished = Finished {
        took: started.and_then(|started| ended?.checked_sub(started)),
        ..finished.with_output(item["aggregated_output"].as_str().unwrap_or_default())
    };
    Some((finished, ended.map_or_else(Timestamp::now, |ended| Timestamp::at(UNIX_EPOCH).plus(ended))))
}

/// A command that failed within a moment, by the result that the model was given.
pub(super) struct QuickFailure {
    call: String,
    exit: Exit,
    output: String,
    ended: Timestamp,
}

/// If a command fails at once, with words such as "permission denied" in its output, Codex takes that for its sandbox's
/// doing and writes no `CommandExecution`. The item of a slower command may come after its result.
pub(super) fn quick_failure_in(line: &[u8]) -> Option<QuickFailure> {
    memchr::memmem::find(line, b"Wall time: 0.0")?;
    let entry: Value = serde_json::from_slice(line).ok()?;
    let result = &entry["payload"];
    if result["type"] != "function_call_output" {
        return None;
    }
    let (head, output) = result["output"].as_str()?.split_once("\nOutput:\n")?;
    let code = head.lines().find_map(|line| line.strip_prefix("Process exited with code "))?.parse().ok()?;
    if code == 0 || !head.contains("Wall time: 0.0") {
        return None;
    }
    Some(QuickFailure {
        call: result["call_id"].as_str()?.into(),
        exit: Exit::with_code(code),
        output: output.into(),
        ended: entry["timestamp"].as_str()?.to_owned().try_into().ok()?,
    })
}

/// The line and the folder of a shell call whose result is at `end`. `None` if the call has an item, which has counted.
fn call_without_item(path: &str, end: u64, call: &str) -> io::Result<Option<(String, String)>> {
    let (mut file, mut before) = (File::open(path)?, Vec::new());
    let start = file.seek(SeekFrom::Start(end.saturating_sub(MAX_LOOK_BACK)))?;
    file.take(end - start).read_to_end(&mut before)?;
    for line in before.rsplit(|byte| *byte == b'\n') {
        if memchr::memmem::find(line, call.as_bytes()).is_none() {
            continue;
        }
        let entry: Value = serde_json::from_slice(line).unwrap_or_default();
        let payload = &entry["payload"];
        if payload["type"] == "item_completed" && payload["item"]["id"] == call {
            return Ok(None);
        }
        if payload["type"] == "function_call" && payload["call_id"] == call {
            let arguments: Value =
                serde_json::from_str(payload["arguments"].as_str().unwrap_or("")).unwrap_or_default();
            let folder = arguments["workdir"].as_str().unwrap_or(".").into();
            return Ok(arguments["cmd"].as_str().map(|line| (line.into(), folder)));
        }
    }
    Ok(None)
}

/// Codex nearly always runs a line in a shell, which gets it as its last argument.
fn line_of(command: &[Value]) -> Option<String> {
    let words: Vec<&str> = command.iter().filter_map(Value::as_str).collect();
    let program = base_name(words.first()?);
    let is_shell = SHELLS.contains(&program) || ["pwsh", "powershell", "cmd.exe"].iter().any(|it| program.contains(it));
    match words[..] {
        [_, .., flag, line] if is_shell && flag.starts_with(['-', '/']) => Some(line.into()),
        _ => Some(shell_line(&words)),
    }
}
