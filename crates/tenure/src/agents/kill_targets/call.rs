//! A command's program, flags and operands.

use tenure_core::model::shell::Simple;
use tenure_core::model::signal::Signal;

/// These run a package's program, with or without one of [`LAUNCHER_VERBS`] before it.
const LAUNCHERS: [&str; 3] = ["pnpm", "yarn", "bun"];
const LAUNCHER_VERBS: [&str; 3] = ["dlx", "exec", "x"];

pub(super) struct Call<'a> {
    /// In lower case, and without a package's version or `.exe`.
    pub program: String,
    pub words: Vec<&'a str>,
    pub folder: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn of(command: &'a Simple) -> Self {
        let (mut program, mut words) = (command.program(), command.texts().collect::<Vec<_>>());
        let has_verb = words.first().is_some_and(|verb| LAUNCHER_VERBS.contains(verb));
        if (LAUNCHERS.contains(&program) || (program == "npm" && has_verb))
            && let Some(place) = (usize::from(has_verb)..words.len()).find(|place| !words[*place].starts_with('-'))
        {
            program = words[place];
            words.drain(..=place);
        }
        let program = program.split('@').next().unwrap_or_default().to_ascii_lowercase();
        Self { program: program.trim_end_matches(".exe").into(), words, folder: command.folder.as_deref() }
    }

    pub fn sends_no_signal(&self) -> bool {
        let is_harmless = |word: &&str| matches!(*word, "-0" | "--help" | "--version" | "--signal=0");
        let lists_signals = |word: &&str| matches!(*word, "-l" | "-L" | "--list");
        self.words.iter().any(is_harmless)
            || (["kill", "killall", "fuser"].contains(&self.program.as_str()) && self.words.iter().any(lists_signals))
            || self.words.windows(2).any(|pair| matches!(pair, ["-s" | "-n" | "--signal", "0"]))
    }

    pub fn has_flag(&self, short: char, long: &str) -> bool {
        for word in &self.words {
            if word.split('=').next() == Some(long) {
                return true;
            }
            // `-STOP` and `-sigterm` are signals, not clusters of flags.
            if let Some(letters) = word.strip_prefix('-')
                && letters.parse::<Signal>().is_err()
                && letters.chars().take_while(char::is_ascii_alphabetic).any(|letter| letter == short)
            {
                return true;
            }
        }
        false
    }

    /// The value of one of these flags, as in `-L x`, `-Lx` or `--parent=x`.
    pub fn value(&self, flags: &[&str]) -> Option<&'a str> {
        for (place, word) in self.words.iter().enumerate() {
            for flag in flags {
                match word.strip_prefix(flag) {
                    Some("") => return self.words.get(place + 1).copied(),
                    Some(joined) if word[1..].parse::<Signal>().is_err() => {
                        return Some(joined.trim_start_matches('='));
                    }
                    _ => {}
                }
            }
        }
        None
    }

    /// `valued` are the flags that take the next word.
    pub fn operands(&self, valued: &[&str]) -> Vec<&'a str> {
        let (mut operands, mut is_value, mut flags_ended) = (Vec::new(), false, false);
        for word in &self.words {
            if flags_ended || !(is_value || word.starts_with('-')) {
                operands.push(*word);
            }
            is_value = valued.contains(word);
            flags_ended |= *word == "--";
        }
        operands
    }
}
