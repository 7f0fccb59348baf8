//! The live view: what is on the screen, and what each key does to it.

mod rows;
mod screen;
mod view;

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::thread::JoinHandle;
use std::time::Duration;

use clap::Args;
use ratatui_core::terminal::Terminal;
use tenure_core::api::activity::{self, Activity};
use tenure_core::api::caller::Caller;
use tenure_core::api::find::Target;
use tenure_core::api::overview::Staleness;
use tenure_core::api::{logs, stop};
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::names::{Id, SessionName};
use tenure_core::model::record::{Exit, Record};
use tenure_core::model::signal::Signal;
use tenure_core::model::text::without_colours;
use tenure_sys::fd::{self, AsFd};
use tenure_sys::interrupts::Interrupts;
use tenure_sys::{clock, signals};

use self::rows::{Meter, Row, Subject};
use self::screen::{Key, Screen};
use crate::cli::{Common, Format, output};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// How soon a new size of the terminal, or the end of a stop, is shown.
const DRAW_EVERY: Duration = Duration::from_millis(250);
const LOG_LINES: usize = 2000;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(crate) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    if arguments.format.json {
        return arguments.format.print(&activity::sample(&caller, None)?, String::new).map(|()| 0);
    }
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Error::usage("top needs a terminal: use `tenure top --json` or `tenure ps --all`"));
    }
    let mut top = Top::default();
    let activities = activity::sample(&caller, Some(&mut top.staleness))?;
    top.show(activities);
    match top.watch(&caller).cannot("use the terminal")? {
        Some(signal) => signals::exit_as(Exit::by_signal(signal)),
        None => Ok(0),
    }
}

#[derive(Default)]
struct Top {
    activities: Vec<Activity>,
    staleness: Staleness,
    meter: Meter,
    folded: HashSet<Id>,
    rows: Vec<Row>,
    selected: usize,
    /// The first row on the screen, and how many fit.
    first: usize,
    page: usize,
    mode: Mode,
    /// Shown in place of the keys until one is pressed.
    notice: Option<String>,
    stops: Vec<JoinHandle<Result<Vec<Record>>>>,
}

#[derive(Default)]
enum Mode {
    #[default]
    List,
    /// It holds the workload that was asked about, since the rows may move before the answer.
    Confirm { id: Id, title: String, session: SessionName },
    /// `back` counts the lines below the screen. While there are any, the log stands still.
    Log { id: Id, title: String, lines: Vec<String>, back: usize },
}

impl Top {
    /// Returns the signal that ended it, if one did, with the terminal as it was before.
    fn watch(&mut self, caller: &Caller) -> io::Result<Option<Signal>> {
        let (interrupts, stdin) = (Interrupts::catch()?, io::stdin());
        let mut terminal = Terminal::new(Screen::open(output::use_colour())?)?;
        let mut sampled = clock::awake();
        loop {
            terminal.draw(|frame| view::draw(self, frame.buffer_mut()))?;
            let [typed, _] = fd::wait([Some(stdin.as_fd()), Some(interrupts.as_fd())], Some(DRAW_EVERY))?;
            if let Some(signal) = interrupts.take() {
                return Ok(Some(signal));
            }
            let keys = if typed { terminal.backend().keys() } else { Vec::new() };
            for key in keys {
                if key == Key::Interrupt || (key == Key::Plain(b'q') && matches!(self.mode, Mode::List)) {
                    return Ok(None);
                }
                self.press(key, caller);
            }
            self.collect_stops();
            if clock::awake() - sampled >= SAMPLE_EVERY {
                self.refresh(caller);
                sampled = clock::awake();
            }
        }
    }

    fn refresh(&mut self, caller: &Caller) {
        match activity::sample(caller, Some(&mut self.staleness)) {
            Ok(activities) => self.show(activities),
            Err(error) => self.notice = Some(format!("This is out of date: {error}")),
        }
        if let Mode::Log { id, lines, back: 0, .. } = &mut self.mode
            && let Ok(latest) = read_log(caller, id)
        {
            *lines = latest;
        }
    }

    fn show(&mut self, activities: Vec<Activity>) {
        self.meter.update(&activities, clock::awake());
        self.activities = activities;
        self.arrange();
    }

    /// The selection stays on its subject, else on that process's workload, else in its place.
    fn arrange(&mut self) {
        let before = self.rows.get(self.selected).map(|row| row.subject.clone());
        self.rows = rows::rows(&self.activities, &self.meter, &self.folded);
        let place = |subject: &Subject| self.rows.iter().position(|row| row.subject == *subject);
        let same = before.and_then(|it| place(&it).or_else(|| place(&Subject::Workload(it.workload()?.clone()))));
        self.selected = same.unwrap_or(self.selected).min(self.rows.len().saturating_sub(1));
    }

    fn press(&mut self, key: Key, caller: &Caller) {
        self.notice = None;
        let page = self.page as isize;
        let step = match key {
            Key::Up => -1,
            Key::Down => 1,
            Key::PageUp => -page,
            Key::PageDown => page,
            _ => 0,
        };
        self.mode = match (std::mem::take(&mut self.mode), key) {
            (Mode::Confirm { id, title, session }, Key::Plain(b'y')) => {
                self.stop(id, &title, caller.actor.named.clone().unwrap_or(session));
                Mode::List
            }
            (Mode::Confirm { .. }, _) | (Mode::Log { .. }, Key::Escape | Key::Plain(b'q' | b'l')) => Mode::List,
            (Mode::Log { id, title, lines, back }, _) => {
                let back = back.saturating_add_signed(-step).min(lines.len().saturating_sub(self.page + 1));
                Mode::Log { id, title, lines, back }
            }
            (Mode::List, Key::Plain(letter)) => self.act(letter, caller).unwrap_or_else(|error| {
                self.notice = Some(error.to_string());
                Mode::List
            }),
            (Mode::List, _) => {
                self.selected = self.selected.saturating_add_signed(step).min(self.rows.len().saturating_sub(1));
                Mode::List
            }
        };
    }

    fn act(&mut self, letter: u8, caller: &Caller) -> Result<Mode> {
        if !b"sl \r".contains(&letter) {
            return Ok(Mode::List);
        }
        let id = self.rows.get(self.selected).and_then(|row| row.subject.workload());
        let record = self.activities.iter().map(|activity| &activity.record).find(|record| Some(&record.id) == id);
        let record = record.ok_or_else(|| Error::usage("Move to a workload first."))?;
        let (id, title, session) = (record.id.clone(), record.title().to_owned(), record.session.clone());
        Ok(match letter {
            b's' if record.ended.is_some() => return Err(Error::usage(format!("{title} has ended already."))),
            b's' => Mode::Confirm { id, title, session },
            b'l' => Mode::Log { lines: read_log(caller, &id)?, id, title, back: 0 },
            _ => {
                if !self.folded.remove(&id) {
                    self.folded.insert(id);
                }
                self.arrange();
                Mode::List
            }
        })
    }

    /// The confirmation prompt named the session, so this has the authority of `tenure stop ID --session SESSION`.
    fn stop(&mut self, id: Id, title: &str, session: SessionName) {
        let stop =
            move || stop::stop(&Caller::identify(Some(session))?, &Target::Id(id)).map(|stopped| stopped.records);
        self.notice = Some(match std::thread::Builder::new().spawn(stop) {
            Ok(thread) => {
                self.stops.push(thread);
                format!("Stopping {title}…")
            }
            Err(error) => format!("cannot stop {title}: {error}"),
        });
    }

    fn collect_stops(&mut self) {
        for ended in self.stops.extract_if(.., |stop| stop.is_finished()).flat_map(JoinHandle::join) {
            let told = ended.map(|records| records.iter().map(output::ending).collect::<String>());
            self.notice = Some(told.unwrap_or_else(|error| error.to_string()).trim_end().into());
        }
    }
}

fn read_log(caller: &Caller, id: &Id) -> Result<Vec<String>> {
    let bytes = logs::open(caller, &Target::Id(id.clone()), false)?.so_far(Some(LOG_LINES)).cannot("read the log")?;
    // A progress bar rewrites its line, and only its last state would be on a terminal.
    let plain = |line: &str| without_colours(line.rsplit('\r').next().unwrap_or(line)).replace('\t', "    ");
    Ok(String::from_utf8_lossy(&bytes).lines().map(plain).collect())
}
