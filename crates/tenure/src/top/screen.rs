//! A ratatui back end for ANSI terminals, and a parser for their keys.
//!
//! Ratatui's own back ends bring an event loop, signal handlers and a dozen crates.

use std::io::{self, BufWriter, Stdout, Write};

use ratatui_core::backend::{Backend, ClearType, WindowSize};
use ratatui_core::buffer::Cell;
use ratatui_core::layout::{Position, Size};
use ratatui_core::style::{Color, Modifier};
use tenure_sys::log::LogFailure;
use tenure_sys::terminal::{self, RawMode};

/// The alternate screen, with no wrapping at the last column.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?7l\x1b[2J";
/// Undoes that, and resets the style and shows the cursor.
const LEAVE: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?1049l\x1b[?25h";
/// A terminal can claim any size, and each cell takes memory.
const MAX_SIDE: u16 = 1000;

pub(super) struct Screen {
    out: BufWriter<Stdout>,
    colour: bool,
    cursor: Position,
    raw: RawMode,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Key {
    Up,
    Down,
    PageUp,
    PageDown,
    Escape,
    Interrupt,
    Plain(u8),
    Other,
}

impl Screen {
    pub fn open(colour: bool) -> io::Result<Self> {
        let mut screen =
            Self { raw: RawMode::enter()?, out: BufWriter::new(io::stdout()), colour, cursor: Position::ORIGIN };
        screen.out.write_all(ENTER).map(|()| screen)
    }

    /// Call this when stdin is ready.
    pub fn keys(&self) -> Vec<Key> {
        match self.raw.typed() {
            hangup if hangup.is_empty() => vec![Key::Interrupt],
            typed => parse_keys(&typed),
        }
    }

    fn set_style(&mut self, cell: &Cell) -> io::Result<()> {
        let modifiers = [(Modifier::BOLD, ";1"), (Modifier::DIM, ";2"), (Modifier::REVERSED, ";7")];
        let codes: String = modifiers.iter().filter(|(it, _)| cell.modifier.contains(*it)).map(|it| it.1).collect();
        let colour = match cell.fg {
            _ if !self.colour => "",
            Color::Red => ";31",
            Color::Green => ";32",
            Color::Yellow => ";33",
            Color::Cyan => ";36",
            _ => "",
        };
        write!(self.out, "\x1b[0{codes}{colour}m")
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.out.write_all(LEAVE).and_then(|()| self.out.flush()).log_failure();
    }
}

impl Backend for Screen {
    type Error = io::Error;

    fn draw<'a, I: Iterator<Item = (u16, u16, &'a Cell)>>(&mut self, changes: I) -> io::Result<()> {
        let (mut next, mut style) = (None, None);
        for (x, y, cell) in changes {
            if next != Some((x, y)) {
                self.set_cursor_position((x, y))?;
            }
            if style.replace((cell.fg, cell.modifier)) != Some((cell.fg, cell.modifier)) {
                self.set_style(cell)?;
            }
            self.out.write_all(cell.symbol().as_bytes())?;
            // Terminals disagree on the width of characters outside ASCII, so the cursor is set again after one.
            next = cell.symbol().is_ascii().then_some((x + 1, y));
        }
        if style.is_some() { self.out.write_all(b"\x1b[0m") } else { Ok(()) }
    }

    fn hide_cursor(&mut self) -> io::Result<()> {
        self.out.write_all(b"\x1b[?25l")
    }

    /// Never fails: ratatui would print the error as it is dropped, and panic after a hangup.
    fn show_cursor(&mut self) -> io::Result<()> {
        self.out.write_all(b"\x1b[?25h").log_failure();
        Ok(())
    }

    fn get_cursor_position(&mut self) -> io::Result<Position> {
        Ok(self.cursor)
    }

    fn set_cursor_position<P: Into<Position>>(&mut self, position: P) -> io::Result<()> {
        self.cursor = position.into();
        write!(self.out, "\x1b[{};{}H", self.cursor.y + 1, self.cursor.x + 1)
    }

    fn clear(&mut self) -> io::Result<()> {
        self.clear_region(ClearType::All)
    }

    fn clear_region(&mut self, region: ClearType) -> io::Result<()> {
        self.out.write_all(match region {
            ClearType::All => b"\x1b[2J",
            ClearType::AfterCursor => b"\x1b[0J",
            ClearType::BeforeCursor => b"\x1b[1J",
            ClearType::CurrentLine => b"\x1b[2K",
            ClearType::UntilNewLine => b"\x1b[0K",
        })
    }

    fn size(&self) -> io::Result<Size> {
        let (columns, rows) = terminal::size();
        Ok(Size::new(columns.min(MAX_SIDE), rows.min(MAX_SIDE)))
    }

    fn window_size(&mut self) -> io::Result<WindowSize> {
        Ok(WindowSize { columns_rows: self.size()?, pixels: Size::ZERO })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// A sequence that is not known is one key, so that none of its letters is taken for a command.
fn parse_keys(mut typed: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    loop {
        let (key, length) = match typed {
            [] => return keys,
            [0, rest @ ..] => {
                typed = rest;
                continue;
            }
            [0x1b, b'[' | b'O', rest @ ..] => {
                let length = rest.iter().position(|byte| *byte >= b'@').map_or(rest.len(), |last| last + 1);
                let key = match &rest[..length] {
                    b"A" => Key::Up,
                    b"B" => Key::Down,
                    b"5~" => Key::PageUp,
                    b"6~" => Key::PageDown,
                    _ => Key::Other,
                };
                (key, 2 + length)
            }
            [0x1b, ..] => (Key::Escape, 1),
            [0x03, ..] => (Key::Interrupt, 1),
            [b'k', ..] => (Key::Up, 1),
            [b'j', ..] => (Key::Down, 1),
            [byte, ..] => (Key::Plain(*byte), 1),
        };
        keys.push(key);
        typed = &typed[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_sequence_is_no_command() {
        let keys = parse_keys(b"\x1b[A\x1bOB\x1b[1;5sq\x1b[6~\x1b[");
        assert_eq!(keys, [Key::Up, Key::Down, Key::Other, Key::Plain(b'q'), Key::PageDown, Key::Other]);
    }
}
