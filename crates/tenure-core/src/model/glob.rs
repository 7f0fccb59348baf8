//! The globs of `sources`: which folders to walk, and which files in them count.

use std::ffi::OsStr;
use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::error::{Error, Result};
use super::text::printable;

const MAX_GLOBS: usize = 128;
const MAX_LENGTH: usize = 1024;

/// What tools write beside the sources while they run. A server that imports its own code would
/// otherwise be stale as soon as it had started.
const CACHES: [&str; 8] =
    [".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".vite", ".vite-temp", ".DS_Store"];

/// Whether a file or folder of this name is a tool's cache or an editor's scratch file.
pub(crate) fn is_scratch(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let is_editors = name.starts_with(b".#") || (name.starts_with(b".") && name.ends_with(b".swp"));
    is_editors || CACHES.iter().any(|cache| cache.as_bytes() == name)
}

/// One glob. If it matches a folder, it covers all that is in that folder.
pub(crate) struct Glob {
    pub text: String,
    /// It starts with `!`, and takes files away from what the others cover.
    pub excludes: bool,
    /// The leading parts that have no wildcard. The walk starts there.
    pub base: String,
    /// For the whole path. `None` if it covers everything under `base`.
    whole: Option<GlobSet>,
    /// For each of the parts after `base`, up to the first `**`.
    levels: Vec<GlobSet>,
}

/// Checks the glob of a flag or a key, and returns its text.
pub fn check(text: &str) -> Result<String> {
    Glob::parse(text).map(|glob| glob.text)
}

/// Checks the globs of one service together.
pub(crate) fn check_all(globs: &[String]) -> Result<()> {
    if globs.len() > MAX_GLOBS {
        return Err(Error::usage(format!("there are {} globs: the most is {MAX_GLOBS}", globs.len())));
    }
    match globs.first() {
        Some(first) if globs.iter().all(|glob| glob.starts_with('!')) => Err(Error::usage(format!(
            "'{}' only leaves files out: add a glob that covers some, such as '**'",
            printable(first)
        ))),
        _ => Ok(()),
    }
}

impl Glob {
    pub fn parse(text: &str) -> Result<Self> {
        let malformed =
            |why: &dyn std::fmt::Display| Error::usage(format!("'{}' is not a valid glob: {why}", printable(text)));
        let pattern = text.strip_prefix('!').unwrap_or(text);
        if pattern.is_empty() || text.len() > MAX_LENGTH {
            return Err(malformed(&format_args!("give 1 to {MAX_LENGTH} bytes, such as 'src/**'")));
        }
        if pattern.contains('\\') {
            return Err(malformed(&"write / between folders, and [*] for a literal *"));
        }
        if pattern.split(['/', '{', ',', '}']).any(|part| part.contains("**") && part != "**") {
            return Err(malformed(&"** stands alone between slashes, as in 'api/**/*.py'"));
        }
        let parts: Vec<&str> = pattern.split('/').filter(|part| !part.is_empty() && *part != ".").collect();
        let literal = parts.iter().take_while(|part| !part.contains(['*', '?', '[', ']', '{', '}'])).count();
        let root = if pattern.starts_with('/') { "/" } else { "" };
        let (base, rest) = (format!("{root}{}", parts[..literal].join("/")), &parts[literal..]);

        let mut glob = Self { text: text.into(), excludes: pattern != text, base, whole: None, levels: Vec::new() };
        if rest.is_empty() || rest == ["**"] {
            return Ok(glob);
        }
        let whole = format!("{root}{}", parts.join("/"));
        let compiled = compile(&[&whole, &format!("{whole}/**")]);
        glob.whole = Some(compiled.map_err(|error| malformed(&printable(&error.kind().to_string())))?);
        for part in rest.iter().take_while(|part| **part != "**") {
            // A part is no glob by itself if braces span a slash. From there on every folder is entered.
            let Ok(level) = compile(&[part]) else { break };
            glob.levels.push(level);
        }
        Ok(glob)
    }

    /// `path` is relative to the same folder as the glob.
    pub fn covers(&self, path: &Path) -> bool {
        match &self.whole {
            Some(whole) => whole.is_match(path),
            None => path.starts_with(&self.base),
        }
    }

    /// Whether every file under `base` is covered, so that none has to be tested.
    pub fn covers_all_of_base(&self) -> bool {
        self.whole.is_none()
    }

    /// Whether an entry of this name, `depth` levels under `base`, can be or hold a covered file.
    pub fn may_cover(&self, name: &OsStr, depth: usize) -> bool {
        match depth.checked_sub(1).and_then(|level| self.levels.get(level)) {
            Some(level) => level.is_match(name),
            None => true,
        }
    }
}

fn compile(patterns: &[&str]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        set.add(GlobBuilder::new(pattern).literal_separator(true).build()?);
    }
    set.build()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn covers(glob: &str, path: &str) -> bool {
        Glob::parse(glob).unwrap().covers(Path::new(path))
    }

    #[test]
    fn a_star_stays_in_one_folder_and_a_folder_covers_its_files() {
        assert!(covers("*.py", "app.py") && !covers("*.py", "api/app.py"));
        assert!(covers("**/*.py", "app.py") && covers("**/*.py", "api/v1/app.py"));
        assert!(covers("./api/", "api/v1/app.py") && !covers("api", "api2/app.py"));
        assert!(covers("packages/*/src", "packages/a/src/x/y.ts") && !covers("packages/*/src", "packages/a/y.ts"));
        assert!(covers("{api/v1,lib}/**", "api/v1/a") && covers("../shared/*.ts", "../shared/a.ts"));
    }

    #[test]
    fn only_folders_that_can_hold_a_match_are_entered() {
        let glob = Glob::parse("{src,lib}/**/*.ts").unwrap();
        assert!(glob.may_cover("src".as_ref(), 1) && glob.may_cover("any".as_ref(), 2));
        assert!(!glob.may_cover("node_modules".as_ref(), 1));
        assert!(Glob::parse("{api/v1,lib}/**").unwrap().may_cover("api".as_ref(), 1));
    }

    #[test]
    fn a_malformed_glob_is_named() {
        for bad in ["src/[a", "{a,b", "a}", "", "!", r"src\**", "api/**.py"] {
            let error = check(bad).unwrap_err().to_string();
            assert!(error.starts_with(&format!("'{bad}' is not a valid glob")), "{error}");
        }
    }

    #[test]
    fn the_error_for_a_backward_range_is_safe_to_print() {
        let error = check("[z-\x1b]").unwrap_err().to_string();
        assert!(error.contains("range") && !error.contains('\x1b'), "{error:?}");
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]

        #[test]
        fn no_folder_on_the_way_to_a_covered_file_is_passed_over(
            glob in r"(a|b|\*|\*\*|\{a,b\}|\{a/b,b\}|\[ab\])(/(a|b|\*|\*\*|\{a,b\})){0,3}",
            path in "[ab](/[ab]){0,3}",
        ) {
            let (glob, path) = (Glob::parse(&glob).unwrap(), Path::new(&path));
            if glob.covers(path) {
                for (level, name) in path.strip_prefix(&glob.base).unwrap().iter().enumerate() {
                    prop_assert!(glob.may_cover(name, level + 1));
                }
            }
        }
    }
}
