//! Aligned columns. Every cell is made printable here, so no verb can forget to.

use std::fmt::Display;

use tenure_core::model::text::printable;
use tenure_sys::fd;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::output;

const GAP: usize = 2;
/// The last column is cut to the terminal's width, but never to less than this.
const MIN_LAST_COLUMN: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tone {
    Plain,
    Heading,
    Good,
    Doubt,
    Bad,
}

pub(crate) struct Cell {
    text: String,
    tone: Tone,
}

impl Cell {
    pub fn new(text: impl Display) -> Self {
        Self::toned(text, Tone::Plain)
    }

    pub fn toned(text: impl Display, tone: Tone) -> Self {
        Self { text: printable(&text.to_string()).into_owned(), tone }
    }

    pub fn optional(text: Option<impl Display>) -> Self {
        text.map_or_else(|| Self::new(""), Self::new)
    }

    pub fn paint(&self, colour: bool) -> String {
        let code = match self.tone {
            _ if !colour => return self.text.clone(),
            Tone::Plain => return self.text.clone(),
            Tone::Heading => 1,
            Tone::Good => 32,
            Tone::Doubt => 33,
            Tone::Bad => 31,
        };
        format!("\x1b[{code}m{}\x1b[0m", self.text)
    }
}

/// A table that fits the terminal. A column with nothing in it is left out.
pub(crate) fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> String {
    layout(Some(headings), rows.into_iter().collect(), fd::terminal_columns(std::io::stdout()), output::use_colour())
}

/// Columns with no headings, never cut.
pub(crate) fn list<const N: usize>(rows: impl IntoIterator<Item = [Cell; N]>) -> String {
    layout(None, rows.into_iter().collect(), None, output::use_colour())
}

fn layout<const N: usize>(
    headings: Option<[&str; N]>,
    mut rows: Vec<[Cell; N]>,
    columns: Option<usize>,
    colour: bool,
) -> String {
    let shown: Vec<usize> = (0..N).filter(|column| rows.iter().any(|row| !row[*column].text.is_empty())).collect();
    let Some((&last, leading)) = shown.split_last() else { return String::new() };
    if let Some(headings) = headings {
        rows.insert(0, headings.map(|heading| Cell::toned(heading, Tone::Heading)));
    }
    let widths: Vec<usize> = leading
        .iter()
        .map(|column| rows.iter().map(|row| row[*column].text.width().max(1)).max().unwrap_or(0) + GAP)
        .collect();
    let room = columns.map_or(usize::MAX, |columns| columns.saturating_sub(widths.iter().sum()).max(MIN_LAST_COLUMN));
    let mut text = String::new();
    for mut row in rows {
        let mut line = String::new();
        for (cell, width) in leading.iter().copied().zip(&widths) {
            let cell = &mut row[cell];
            if cell.text.is_empty() && headings.is_some() {
                cell.text.push('-');
            }
            line += &cell.paint(colour);
            line.extend(std::iter::repeat_n(' ', width - cell.text.width()));
        }
        row[last].text = fit(&row[last].text, room);
        line += &row[last].paint(colour);
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// Cuts the text so that it is at most `columns` wide on a terminal.
pub(crate) fn fit(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let rows =
            [["日本", "", "a very long command line indeed"], ["", "", "x\x1b[2J"]].map(|row| row.map(Cell::new));
        let text = layout(Some(["NAME", "UNUSED", "COMMAND"]), rows.into(), Some(24), false);
        assert_eq!(text, "NAME  COMMAND\n日本  a very long comma…\n-     x\\u{1b}[2J\n");
    }
}
