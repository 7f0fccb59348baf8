//! Finding a program, and making of its arguments the one line that Windows passes.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;

use super::shell;

/// What can be started without asking the desktop, in the usual order of `PATHEXT`.
const PROGRAMS: [&str; 2] = ["com", "exe"];
const SCRIPTS: [&str; 2] = ["bat", "cmd"];
/// The longest command lines, in UTF-16 units. `cmd` takes less than other programs do.
const MAX_LINE: usize = 32_766;
const MAX_SCRIPT_LINE: usize = 8191;
const QUOTE: u16 = b'"' as u16;
const BACKSLASH: u16 = b'\\' as u16;
const PERCENT: u16 = b'%' as u16;
/// Follows each `%` for `cmd`: an empty part of a variable that is always set. No name of a
/// variable then stands between two percent signs.
const AFTER_PERCENT: &str = "%cd:~,%";

/// The executable, and its command line.
pub(super) struct Call {
    pub program: PathBuf,
    pub line: OsString,
}

fn system_folder() -> PathBuf {
    let mut path = [0; 1024];
    // SAFETY: the pointer and length describe `path`.
    let length = unsafe { GetSystemDirectoryW(path.as_mut_ptr(), path.len() as u32) };
    OsString::from_wide(path.get(..length as usize).unwrap_or_default()).into()
}

/// Windows drops dots and spaces from the end of a name.
fn is_one_of(path: &Path, extensions: &[&str]) -> bool {
    let name = path.to_string_lossy().trim_end_matches(['.', ' ']).to_ascii_lowercase();
    name.rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
}

/// Finds a program as a shell would, except that a bare name is never looked for in the current folder.
pub(super) fn find(program: &OsStr) -> io::Result<PathBuf> {
    let (name, known) = (Path::new(program), [PROGRAMS, SCRIPTS].concat());
    let listed = std::env::var("PATHEXT").unwrap_or_default().to_ascii_lowercase();
    let mut extensions = known.clone();
    extensions.sort_by_key(|it| {
        listed.split(';').position(|other| other.strip_prefix('.') == Some(it)).unwrap_or(usize::MAX)
    });
    let is_bare = name.file_name() == Some(program);
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<PathBuf> = if is_bare {
        std::env::split_paths(&search_path).filter(|it| *it != Path::new("")).chain([system_folder()]).collect()
    } else {
        vec![PathBuf::new()]
    };
    for folder in folders {
        let path = folder.join(name);
        let is_known = is_one_of(&path, &known);
        let mut candidates: Vec<_> = extensions.iter().map(|it| path.with_added_extension(it)).collect();
        // A bare name with no known extension is not tried as it is: beside `npm.cmd` lies `npm`, a script for another shell.
        if is_known {
            candidates.insert(0, path);
        } else if !is_bare {
            candidates.push(path);
        }
        if let Some(found) = candidates.into_iter().find(|path| path.is_file()) {
            return std::path::absolute(found);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

/// `words` is not empty.
pub(super) fn prepare(words: &[OsString]) -> io::Result<Call> {
    let is_for_shell = words.len() == shell::WORDS.len() + 1 && words.iter().zip(shell::WORDS).all(|(a, b)| a == b);
    if is_for_shell {
        return for_cmd("", words[shell::WORDS.len()].encode_wide().collect());
    }
    let program = find(&words[0])?;
    if is_one_of(&program, &SCRIPTS) {
        return for_cmd("/e:on /v:off ", script_line(&program, &words[1..])?);
    }
    let mut line = Vec::new();
    for word in words {
        if !line.is_empty() {
            line.push(u16::from(b' '));
        }
        let is_plain = !word.is_empty() && !word.as_encoded_bytes().iter().any(|byte| b" \t\n\x0b\"".contains(byte));
        if is_plain { line.extend(word.encode_wide()) } else { quote(word, false, &mut line) }
    }
    Ok(Call { program, line: within(&line, MAX_LINE)? })
}

fn within(line: &[u16], limit: usize) -> io::Result<OsString> {
    if line.len() > limit {
        return Err(io::Error::other(format!(
            "its command line is longer than the {limit} characters that Windows takes"
        )));
    }
    Ok(OsString::from_wide(line))
}

/// With `/s`, `cmd` takes off the outer quotes and reads the rest as it is.
fn for_cmd(switches: &str, text: Vec<u16>) -> io::Result<Call> {
    let start = format!("cmd.exe /d {switches}/s /c \"");
    let line: Vec<u16> = start.encode_utf16().chain(text).chain([QUOTE]).collect();
    Ok(Call { program: system_folder().join("cmd.exe"), line: within(&line, MAX_SCRIPT_LINE)? })
}

/// `cmd` reads this line as its own, so nothing in it may be an operator or a variable.
fn script_line(script: &Path, arguments: &[OsString]) -> io::Result<Vec<u16>> {
    // `cmd` can't run a path of the extended form.
    let short = script.to_str().and_then(|path| path.strip_prefix(r"\\?\")).filter(|path| path.get(1..2) == Some(":"));
    let mut line = Vec::new();
    quote(short.map_or(script.as_os_str(), OsStr::new), true, &mut line);
    for word in arguments {
        let bytes = word.as_encoded_bytes();
        if bytes.iter().any(|byte| b"\r\n".contains(byte)) {
            return Err(io::Error::other("a .cmd or .bat file can't be given an argument with a line break"));
        }
        line.push(b' '.into());
        // Scripts compare `%1` with plain words, which must come without quotes.
        let is_plain =
            !bytes.is_empty() && bytes.iter().all(|it| it.is_ascii_alphanumeric() || br"-_./:\+@".contains(it));
        if is_plain { line.extend(word.encode_wide()) } else { quote(word, true, &mut line) }
    }
    Ok(line)
}

/// Quotes a word by the rules of the C runtime. For a script a quote is doubled, since `cmd` takes no notice of a
/// backslash, and would read what follows as unquoted.
fn quote(word: &OsStr, for_script: bool, line: &mut Vec<u16>) {
    let mut backslashes = 0;
    line.push(QUOTE);
    for unit in word.encode_wide() {
        if unit == QUOTE {
            line.extend(std::iter::repeat_n(BACKSLASH, backslashes));
            line.push(if for_script { QUOTE } else { BACKSLASH });
        }
        line.push(unit);
        if unit == PERCENT && for_script {
            line.extend(AFTER_PERCENT.encode_utf16());
        }
        backslashes = if unit == BACKSLASH { backslashes + 1 } else { 0 };
    }
    line.extend(std::iter::repeat_n(BACKSLASH, backslashes));
    line.push(QUOTE);
}

/// The words of a command line, as most programs read them.
pub(super) fn split(line: &str) -> Vec<String> {
    let (mut words, mut word, mut quoted, mut backslashes) = (Vec::new(), None::<String>, false, 0);
    for letter in line.chars() {
        match letter {
            ' ' | '\t' if !quoted => words.extend(word.take()),
            '"' => {
                let word = word.get_or_insert_default();
                word.truncate(word.len() - usize::div_ceil(backslashes, 2));
                if backslashes % 2 == 1 { word.push('"') } else { quoted = !quoted }
            }
            _ => word.get_or_insert_default().push(letter),
        }
        backslashes = if letter == '\\' { backslashes + 1 } else { 0 };
    }
    if let Some(last) = word {
        words.push(last);
    }
    words
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn quoted(word: &str, for_script: bool) -> String {
        let mut line = Vec::new();
        quote(word.as_ref(), for_script, &mut line);
        String::from_utf16(&line).unwrap()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn quoted_words_split_back(words in prop::collection::vec(r#"[a \t"\\%é]{0,6}"#, 0..4)) {
            let line: Vec<_> = words.iter().map(|word| quoted(word, false)).collect();
            prop_assert_eq!(split(&line.join(" ")), words);
        }

        #[test]
        fn cmd_sees_nothing_outside_quotes(word in r#"[a "\\%&|<>^()!]{0,8}"#) {
            let line = quoted(&word, true);
            prop_assert!(line.split('"').step_by(2).all(str::is_empty), "{line}");
            prop_assert!(!line.replace("%%cd:~,%", "").contains('%'), "{line}");
        }
    }

    #[test]
    fn a_script_is_known_however_its_name_ends() {
        for name in ["a.cmd", "A.BAT", "a.bat. .", r"\\?\C:\a.Cmd "] {
            assert!(is_one_of(Path::new(name), &SCRIPTS), "{name}");
        }
        assert!(!is_one_of(Path::new(r"a.cmd\tool"), &SCRIPTS));
    }
}
