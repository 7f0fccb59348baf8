//! What flows through the files that a line reads and writes. They are followed only where its start is known.

use rable::{ListItem, ListOperator, Node, NodeKind};

use super::{Reader, Simple, Sources, Word};
use crate::model::shell::{MAX_COMMANDS, folder};

/// A file that the line has written to.
#[derive(Default)]
pub(super) struct Written {
    sources: Sources,
    /// What it had before the line is surely gone.
    is_replaced: bool,
}

/// The file that a command's output goes to.
struct Destination {
    path: String,
    is_appended: bool,
}

impl Reader<'_> {
    /// Reads a part of the line that may not run.
    pub(super) fn perhaps<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.conditions += 1;
        let result = read(self);
        self.conditions -= 1;
        result
    }

    pub(super) fn list(&mut self, items: &[ListItem], input: &Sources) -> Sources {
        let (mut output, mut may_be_skipped) = (Sources::new(), false);
        for item in items {
            if may_be_skipped {
                output.extend(self.perhaps(|reader| reader.node(&item.command, input)));
            } else {
                output.extend(self.node(&item.command, input));
            }
            may_be_skipped = matches!(item.operator, Some(ListOperator::And | ListOperator::Or));
        }
        output
    }

    /// Reads a command or a block with the input that its redirections add, and notes the file that it writes.
    pub(super) fn redirected(
        &mut self,
        redirects: &[Node],
        input: &Sources,
        read: impl FnOnce(&mut Self, Sources) -> Sources,
    ) -> Sources {
        let (added, destination) = self.redirections(redirects);
        let output = read(self, &added | input);
        if let Some(destination) = destination {
            self.write(destination, &output);
        }
        output
    }

    /// Returns what the redirections add to a command's input, and where they send its output.
    fn redirections(&mut self, redirects: &[Node]) -> (Sources, Option<Destination>) {
        let (mut input, mut destination) = (Sources::new(), None);
        for redirect in redirects {
            let NodeKind::Redirect { op, target, fd, .. } = &redirect.kind else { continue };
            let file = self.word(target);
            input.extend(&file.sources);
            let Some(path) = self.path_of(&file) else { continue };
            match op.as_str() {
                "<" if *fd <= 0 => input.extend(self.content_of(path)),
                ">" | ">|" | ">>" | "&>" | "&>>" if *fd <= 1 => {
                    destination = Some(Destination { path, is_appended: op.ends_with(">>") });
                }
                _ => {}
            }
        }
        (input, destination)
    }

    fn write(&mut self, Destination { path, is_appended }: Destination, output: &Sources) {
        let file = self.files.entry(path).or_default();
        if self.conditions == 0 && !is_appended {
            *file = Written { sources: Sources::new(), is_replaced: true };
        }
        file.sources.extend(output);
    }

    /// Takes the files that the line has replaced out of the words of a command such as `cat`.
    /// Returns what it has written to any.
    pub(super) fn take_written(&self, words: &mut Vec<Word>) -> Sources {
        let mut sources = Sources::new();
        for word in words.split_off(1) {
            let written = self.path_of(&word).and_then(|path| self.files.get(&path));
            sources.extend(written.iter().flat_map(|file| &file.sources));
            if !written.is_some_and(|file| file.is_replaced) {
                words.push(word);
            }
        }
        sources
    }

    /// `< FILE` is listed as `cat FILE`.
    fn content_of(&mut self, path: String) -> Sources {
        let written = self.files.get(&path);
        let mut content = written.map(|file| file.sources.clone()).unwrap_or_default();
        if !written.is_some_and(|file| file.is_replaced) && self.commands.len() < MAX_COMMANDS {
            content.insert(self.commands.len());
            let (words, sources, input) = (vec!["cat".into(), path], Sources::new(), Sources::new());
            self.commands.push(Simple { words, sources, input, folder: self.folder(), has_private_ports: false });
        }
        content
    }

    fn path_of(&self, file: &Word) -> Option<String> {
        self.start?;
        folder::known_path(self.folder().as_deref(), &file.text)
    }
}
