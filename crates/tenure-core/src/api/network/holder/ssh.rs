//! ssh refuses an included file that is neither root's nor the user's, and in a user namespace no file is root's.

use std::fs;
use std::path::{Path, PathBuf};

const FOLDER: &str = "/etc/ssh";
const MAX_FILES: usize = 256;

/// The files that the system's `ssh_config` includes, however indirectly.
pub(super) fn included_files() -> Vec<PathBuf> {
    let mut files = vec![Path::new(FOLDER).join("ssh_config")];
    let mut next = 0;
    while next < MAX_FILES
        && let Some(file) = files.get(next)
    {
        next += 1;
        let text = fs::read(file).unwrap_or_default();
        for pattern in include_patterns(&String::from_utf8_lossy(&text)) {
            for found in matching(&Path::new(FOLDER).join(pattern)) {
                if !files.contains(&found) {
                    files.push(found);
                }
            }
        }
    }
    files.split_off(1)
}

pub(in crate::api) fn include_patterns(config: &str) -> Vec<&str> {
    let mut patterns = Vec::new();
    for line in config.lines() {
        let mut words = line.split([' ', '\t', '=']).filter(|word| !word.is_empty());
        if words.next().is_some_and(|keyword| keyword.eq_ignore_ascii_case("include")) {
            patterns.extend(words.take_while(|word| !word.starts_with('#')).map(|word| word.trim_matches('"')));
        }
    }
    patterns
}

/// A pattern is taken for its whole folder, since a copy too many does no harm.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let has_wildcard = pattern.file_name().is_some_and(|name| name.to_string_lossy().contains(['*', '?', '[']));
    let mut paths = vec![pattern.to_owned()];
    if has_wildcard && let Some(Ok(entries)) = pattern.parent().map(fs::read_dir) {
        paths = entries.flatten().map(|entry| entry.path()).collect();
    }
    paths.into_iter().filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_file()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_include_is_read() {
        let config = "# Include no\nInclude /etc/ssh/ssh_config.d/*.conf # more\r\n\tinclude=\"a\" b\nIncluded c\n";
        assert_eq!(include_patterns(config), ["/etc/ssh/ssh_config.d/*.conf", "a", "b"]);
    }
}
