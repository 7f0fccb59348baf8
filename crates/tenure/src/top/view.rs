//! Drawing. Text from users and processes is made printable here.

use ratatui_core::buffer::Buffer;
use ratatui_core::layout::Rect;
use ratatui_core::style::{Color, Style};
use tenure_core::model::status::Level;
use tenure_core::model::text::{counted, printable};
use unicode_width::UnicodeWidthStr;

use super::rows::{Load, Row, Subject};
use super::{Mode, Top};
use crate::cli::table::fit;

const HEADINGS: [&str; 7] = ["NAME", "STATE/PID", "PORTS", "CPU", "MEM", "LEASE", "COMMAND"];
const NAME: usize = 0;
const STATE: usize = 1;
const PORTS: usize = 2;
const CPU: usize = 3;
const MEMORY: usize = 4;
const LEASE: usize = 5;
const COMMAND: usize = 6;
const GAP: usize = 2;
/// The title, the headings and the foot.
pub(super) const FRAME_LINES: u16 = 3;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dim();

pub(super) fn draw(top: &mut Top, buffer: &mut Buffer) {
    let area = buffer.area;
    top.page = area.height.saturating_sub(FRAME_LINES).max(1).into();
    let keys = match &top.mode {
        Mode::Log { title, lines, back, .. } => {
            put(buffer, 0, &format!("Log of {title}"), BOLD);
            let end = lines.len().saturating_sub(*back);
            let shown = &lines[end.saturating_sub(top.page + 1)..end];
            for (line, y) in shown.iter().zip(1..) {
                put(buffer, y, line, Style::new());
            }
            "↑↓ scroll  q back"
        }
        Mode::List | Mode::Confirm { .. } => {
            list(top, buffer);
            if area.width < 48 { "l logs  s stop  q quit" } else { "↑↓ move  space fold  l logs  s stop  q quit" }
        }
    };
    let (foot, style) = match (&top.mode, &top.notice) {
        (Mode::Confirm { title, session, .. }, _) => {
            (format!("Stop {title} of session {session}? y/n"), BOLD.fg(Color::Yellow))
        }
        (_, Some(notice)) => (notice.clone(), BOLD),
        (_, None) => (keys.into(), DIM),
    };
    // A question or a refusal is wrapped and not cut: its end matters.
    let foot: Vec<char> = printable(&foot).chars().collect();
    let lines = foot.chunks(area.width.max(1).into()).take(area.height.into());
    for (line, y) in lines.rev().zip((0..area.height).rev()) {
        for x in 0..area.width {
            buffer[(x, y)].reset();
        }
        put(buffer, y, &String::from_iter(line), style);
    }
}

fn put(buffer: &mut Buffer, y: u16, text: &str, style: Style) {
    if y < buffer.area.height {
        buffer.set_string(0, y, fit(&printable(text), buffer.area.width.into()), style);
    }
}

fn list(top: &mut Top, buffer: &mut Buffer) {
    let sessions = top.rows.iter().filter(|row| row.subject.workload().is_none()).count();
    let live = top.activities.iter().filter(|activity| activity.record.ended.is_none()).count();
    let workloads = counted(live, "workload", "workloads");
    put(buffer, 0, &format!("tenure: {workloads} in {}", counted(sessions, "session", "sessions")), BOLD);
    if top.rows.is_empty() {
        return put(buffer, 2, "Nothing is running.", Style::new());
    }
    let longest = |column: usize| top.rows.iter().map(|row| cell(row, column).width()).max().unwrap_or(0);
    let widths = widths(buffer.area.width.into(), longest(NAME), longest(STATE), longest(PORTS));
    line(buffer, 1, &widths, |column| (HEADINGS[column].into(), DIM));

    top.first = top.first.min(top.rows.len().saturating_sub(top.page));
    top.first = top.first.clamp((top.selected + 1).saturating_sub(top.page), top.selected);
    for ((index, row), y) in top.rows.iter().enumerate().skip(top.first).take(top.page).zip(2..buffer.area.height) {
        line(buffer, y, &widths, |column| (cell(row, column), style(row, column)));
        if index == top.selected {
            buffer.set_style(Rect::new(0, y, buffer.area.width, 1), Style::new().fg(Color::Reset).not_dim().reversed());
        }
    }
}

/// A column that does not fit gets no width. The command's is the first to be dropped, and the name's never is.
fn widths(screen: usize, name: usize, state: usize, ports: usize) -> [usize; 7] {
    let mut widths = [0; 7];
    widths[NAME] = screen.min(14);
    let mut left = screen - widths[NAME];
    for (column, width) in [(PORTS, ports.clamp(5, 11)), (CPU, 4), (MEMORY, 5), (LEASE, 8), (STATE, 9)] {
        if left >= GAP + width {
            (widths[column], left) = (width, left - GAP - width);
        }
    }
    // What is wrong with a service matters more than the end of a long name, or the command.
    if widths[STATE] > 0 {
        let more = left.min(state.min(40).saturating_sub(widths[STATE]));
        (widths[STATE], left) = (widths[STATE] + more, left - more);
    }
    let more = left.min(name.min(32).saturating_sub(widths[NAME]));
    widths[NAME] += more;
    let rest = (left - more).saturating_sub(GAP);
    if rest >= 10 {
        widths[COMMAND] = rest;
    }
    widths
}

fn line(buffer: &mut Buffer, y: u16, widths: &[usize; 7], cell: impl Fn(usize) -> (String, Style)) {
    let mut x = 0;
    for (column, width) in widths.iter().copied().enumerate().filter(|(_, width)| *width > 0) {
        let (text, style) = cell(column);
        let text = fit(&printable(&text), width);
        let text = if matches!(column, CPU | MEMORY) { format!("{text:>width$}") } else { text };
        if y < buffer.area.height {
            buffer.set_string(x as u16, y, text, style);
        }
        x += width + GAP;
    }
}

fn cell(row: &Row, column: usize) -> String {
    let measured = |show: fn(&Load) -> String| row.load.as_ref().map_or("?".into(), show);
    match column {
        NAME => format!("{}{}", row.indent, row.name),
        STATE => row.state.clone(),
        PORTS => measured(|load| load.ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",")),
        CPU => measured(|load| load.cpu.map(cpu).unwrap_or_default()),
        MEMORY => measured(|load| size(load.memory)),
        LEASE => row.lease.clone(),
        _ => row.command.clone(),
    }
}

fn style(row: &Row, column: usize) -> Style {
    match (&row.subject, column, row.level) {
        (Subject::Session(_), ..) => BOLD.fg(Color::Cyan),
        (Subject::Process(..), ..) => DIM,
        (_, NAME, _) => BOLD,
        (_, STATE, Level::Good) => Style::new().fg(Color::Green),
        (_, STATE, Level::Doubt) => Style::new().fg(Color::Yellow),
        (_, STATE, Level::Bad) => Style::new().fg(Color::Red),
        _ => Style::new(),
    }
}

fn cpu(cpus: f64) -> String {
    if cpus < 9.995 { format!("{:.0}%", cpus * 100.0) } else { format!("{cpus:.0}×") }
}

fn size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mebibytes if mebibytes < 9.95 => format!("{mebibytes:.1}M"),
        mebibytes if mebibytes < 1000.0 => format!("{mebibytes:.0}M"),
        mebibytes if mebibytes < 99.0 * 1024.0 => format!("{:.1}G", mebibytes / 1024.0),
        mebibytes => format!("{:.0}G", mebibytes / 1024.0),
    }
}

#[cfg(test)]
mod tests {
    use tenure_core::api::activity::{Activity, Sample};
    use tenure_core::model::record::{Outcome, Record};
    use tenure_core::model::status::Status;

    use super::*;

    #[test]
    fn every_size_of_screen_is_drawn_without_a_control_character() {
        let command = String::from("漢字\x1b[2J\n");
        let sample = |pid| Sample {
            pid,
            parent: pid - 1,
            start: 0,
            command: command.clone(),
            cpu_seconds: 0.0,
            resident_bytes: 1 << 40,
            ports: vec![80, 443, 8080, 9000],
        };
        let mut record = Record::sample("web", Outcome::Running);
        record.command = vec![command.clone()];
        let mut top = Top::default();
        top.show(vec![Activity {
            record,
            status: Status::new("ready", Level::Good),
            processes: Some((1..30).map(sample).collect()),
        }]);
        for (width, height) in (0..100u16).flat_map(|width| [0, 1, 2, 3, 4, 12].map(|height| (width, height))) {
            (top.selected, top.notice) = (usize::from(width) % 31, width.is_multiple_of(2).then(|| command.clone()));
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            draw(&mut top, &mut buffer);
            assert!(buffer.content.iter().all(|cell| !cell.symbol().contains(char::is_control)));
        }
    }
}
