//! The form that the tables of commands share: entries of one or more words, with commas between.

pub(super) fn entries(table: &str) -> impl Iterator<Item = &str> {
    table.split(',').map(str::trim_start)
}

/// The number of words in the first entry that `words` start with.
pub(super) fn prefix_length(table: &str, words: &[&str]) -> Option<usize> {
    let first = words.first()?;
    // Most commands are in no table, and this search is far quicker than the loop.
    if !table.contains(first) {
        return None;
    }
    for entry in entries(table).filter(|entry| entry.starts_with(first)) {
        let length = entry.split(' ').count();
        if words.get(..length).is_some_and(|start| entry.split(' ').eq(start.iter().copied())) {
            return Some(length);
        }
    }
    None
}

pub(super) fn has_entry(table: &str, words: &[&str]) -> bool {
    prefix_length(table, words).is_some()
}
