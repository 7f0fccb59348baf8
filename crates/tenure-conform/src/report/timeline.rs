//! A trial as a picture: the subject's commands, the processes and the probes, against time.

use super::page::escape;
use crate::evidence::{Call, Ended, Finished, Halt, Log, Mark, Probe, Started, ToolCall};

pub const LEGEND: &str = "<p class=legend>\
    <span><i class=command></i>command to the subject</span> \
    <span><i class=process></i>process that ended</span> \
    <span><i class=alive></i>process alive at the end</span> \
    <span><i class=answered></i>answered probe, tool call</span> \
    <span><i class=unanswered></i>unanswered probe</span></p>";

const LABELS: f64 = 190.0;
const PLOT: f64 = 740.0;
const LANE: usize = 15;

/// Lanes in the order of their first use, each with its bars.
struct Chart {
    end: u64,
    lanes: Vec<(String, String)>,
}

impl Chart {
    fn x(&self, ms: u64) -> f64 {
        LABELS + PLOT * ms.min(self.end) as f64 / self.end as f64
    }

    fn bar(&mut self, lane: &str, class: &str, (from, to): (u64, u64), note: &str) {
        let (x, width) = (self.x(from), (self.x(to) - self.x(from)).max(2.5));
        let note = escape(note);
        let bar = format!(
            "<rect class='{class}' x='{x:.1}' width='{width:.1}' height='10'>\
             <title>{from} ms: {note}</title></rect>"
        );
        match self.lanes.iter_mut().find(|(name, _)| name == lane) {
            Some((_, bars)) => *bars += &bar,
            None => self.lanes.push((lane.to_owned(), bar)),
        }
    }

    /// A vertical line across the lanes, with a caption at height `y`.
    fn rule(&self, class: &str, ms: u64, y: usize, caption: &str) -> String {
        let (x, caption) = (self.x(ms), escape(caption));
        let (top, bottom) = (2 * LANE - 4, (self.lanes.len() + 2) * LANE);
        format!(
            "<g class='{class}'><path d='M{x:.1} {top}V{bottom}'/>\
             <text x='{x:.1}' y='{y}'>{caption}</text></g>\n"
        )
    }
}

pub fn render(log: &Log) -> Result<String, Halt> {
    let halted = log.last::<Halt>(|_| true)?.map(|halt| halt.ms);
    let finished = log.last::<Finished>(|_| true)?.map(|finished| finished.ms);
    let end = halted.or(finished).ok_or("the trial has no end")?.max(1);
    let mut chart = Chart { end, lanes: Vec::new() };

    for call in log.all::<Call>()?.iter().filter(|call| call.ms <= end) {
        let lane = format!("$ {}", call.step);
        chart.bar(&lane, "command", (call.began_ms, call.ms), &call.describe_end());
    }
    let (mut starts, ends) = (log.all::<Started>()?, log.all::<Ended>()?);
    starts.sort_by(|a, b| a.role.cmp(&b.role));
    for start in starts {
        let ended = ends.iter().find(|e| e.instance == start.instance && e.ms <= end);
        let (class, until) = ended.map_or(("alive", end), |ended| ("process", ended.ms));
        let pid = start.process.as_ref().map_or(start.inner_pid, |process| process.pid);
        chart.bar(&start.role, class, (start.ms, until), &format!("pid {pid}"));
    }
    for probe in log.all::<Probe>()? {
        let class = if probe.answer.got().is_some() { "answered" } else { "unanswered" };
        let span = (probe.sent_ms, probe.sent_ms);
        chart.bar(&format!("probes of {}", probe.role), class, span, class);
    }
    for call in log.all::<ToolCall>()? {
        chart.bar("tool calls", "answered", (call.ms, call.ms), &call.role);
    }
    if chart.lanes.len() < 2 {
        return Ok(String::new());
    }

    let height = (chart.lanes.len() + 3) * LANE;
    let mut svg = format!("<svg viewBox='0 0 960 {height}' role='img' aria-label='timeline'>\n");
    let steps = [50, 100, 500, 1_000, 5_000, 20_000];
    let step = steps.into_iter().find(|step| end / step <= 12).unwrap_or(end / 10);
    for ms in (0..=end).step_by(step as usize) {
        svg += &chart.rule("grid", ms, height - 3, &format!("{} s", ms as f64 / 1000.0));
    }
    for (index, mark) in log.all::<Mark>()?.iter().enumerate() {
        // On two heights in turn, so that neighbours don't overlap.
        svg += &chart.rule("mark", mark.ms, 22 - 12 * (index % 2), &mark.step);
    }
    for (index, (name, bars)) in chart.lanes.iter().enumerate() {
        let (y, name) = ((index + 2) * LANE, escape(name));
        svg += &format!("<g transform='translate(0 {y})'><text y='9'>{name}</text>{bars}</g>\n");
    }
    Ok(svg + "</svg>\n")
}
