//! Codex tells a hook a command's output and not its status. Its transcript has that, but is
//! written alongside the hook's call, so each event reads whatever has been added since the last.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::event::Finished;
use crate::model::names::{SessionName, stable_hash};
use crate::model::record::Exit;
use crate::model::time::Timestamp;
use crate::store::Store;

/// A longer line is read in pieces, none of which is JSON.
const MAX_LINE: u64 = 16 << 20;

/// Visits the commands that have ended since the last call, with the folder that each ran in.
pub(super) fn catch_up(
    store: &Store,
    session: &SessionName,
    path: &str,
    mut visit: impl FnMut(Finished, Option<&str>),
) -> io::Result<()> {
    // Opening a FIFO would wait.
    if !std::fs::metadata(path).is_ok_and(|found| found.is_file()) {
        return Ok(());
    }
    let notes = store.notes(session, &format!("transcript-{:016x}", stable_hash(path.bytes())))?;
    let begin = notes.lines().filter_map(|line| line.parse().ok()).max().unwrap_or(0);
    // A resumed conversation brings along the commands of its earlier sessions.
    let since = store.session(session).map(|session| session.created);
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
        if memchr::memmem::find(&line, b"\"CommandExecution\"").is_some()
            && let Ok(entry) = serde_json::from_slice::<Value>(&line)
            && let Some((finished, _)) = command_in(&entry["payload"]).filter(|(_, ended)| Some(*ended) >= since)
        {
            let folder = entry["payload"]["item"]["cwd"].as_str().and_then(|url| url.strip_prefix("file://"));
            visit(finished, folder.map(|path| percent_decode_str(path).decode_utf8_lossy()).as_deref());
        }
    }
}

pub(super) fn command_in(payload: &Value) -> Option<(Finished, Timestamp)> {
    let item = &payload["item"];
    if payload["type"] != "item_completed" || item["type"] != "CommandExecution" {
        return None;
    }
    let exit = Exit::with_code(item["exit_code"].as_u64()?.try_into().ok()?);
    let [started, ended] =
        ["started_at_ms", "completed_at_ms"].map(|field| payload[field].as_u64().map(Duration::from_millis));
    let finished = Finished {
        took: started.and_then(|started| ended?.checked_sub(started)),
        ..Finished::with_exit(item["command"].as_array()?.last()?.as_str()?, exit)
    };
    Some((finished, Timestamp::at(UNIX_EPOCH).plus(ended?)))
}
