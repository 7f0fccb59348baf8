//! What the exit status of a shell line says about each command in it. Nothing is run.

mod route;
mod simple;
mod substitutions;
mod tree;

use std::collections::BTreeMap;

use rable::{ListOperator, Node, NodeKind};

use self::route::Route;
use self::tree::{Item, always_exits_with_failure, flatten, is_group};
use super::embedded::Quotes;
use super::folder::{self, Folders};
use super::heredocs::Body;
use super::syntax::{parse, redirects_of_group};
use super::{MAX_COMMANDS, MAX_NESTING};
use crate::model::names::stable_hash;

/// What the name of a loop's variable starts with, among a step's inputs.
pub(crate) const LOOP_VARIABLE: &str = "for ";
/// The name of the input that a step reads from a pipe.
pub const PIPE: &str = "|";

/// One simple command of a line, without wrappers such as `time` and `env`.
#[derive(Debug, Clone)]
pub struct Step {
    /// Never empty. Expansions stay as they are written.
    pub words: Vec<String>,
    pub folder: String,
    /// A hash of each thing that the line gives it besides arguments: a variable, by its name, or input.
    pub inputs: BTreeMap<String, u64>,
    pub status: Status,
    /// It runs alongside others, so a later step's start does not show that it passed.
    pub in_pipeline: bool,
    /// It is in a loop, a function or a branch, so it may have run any number of times.
    pub may_repeat: bool,
    /// The folder that it changes to, if it is a `cd`.
    pub target: Option<String>,
}

/// How a command's status is tied to that of the whole line.
#[derive(Debug, Clone, Copy)]
pub struct Status {
    /// If the line succeeded, this command ran.
    ran: bool,
    /// If the line succeeded, this command ran and succeeded.
    pub proven: bool,
    /// If the line failed, this command may be the cause.
    pub blamed: bool,
}

impl Status {
    const OF_THE_LINE: Self = Self { ran: true, proven: true, blamed: true };
    const MASKED: Self = Self { ran: false, proven: false, blamed: false };

    /// For a command that runs whenever this one does, and whose status is dropped.
    fn dropped(self) -> Self {
        Self { ran: self.ran, ..Self::MASKED }
    }

    /// For a command that may be skipped, and that otherwise gives this one its status.
    fn conditional(self) -> Self {
        Self { blamed: self.blamed, ..Self::MASKED }
    }
}

/// The steps of a program with its arguments, in the order of the text. `sh -c LINE` is looked into.
pub(crate) fn of_command(words: &[String], start: &str) -> Vec<Step> {
    of_line(words, start, &Folders::new(), false)
}

/// [`of_command`] for a client's line. Its own shell may ignore `set -e`; a shell that the line starts does not.
pub fn of_line(words: &[String], start: &str, folders: &Folders, may_ignore_errexit: bool) -> Vec<Step> {
    let shell = Shell {
        folder: folder::join(start, "."),
        inputs: BTreeMap::new(),
        exit: Status::OF_THE_LINE,
        errexit: false,
        may_ignore_errexit,
        pipefail: false,
        in_condition: false,
        in_pipeline: false,
        may_repeat: false,
        may_have_exited: false,
        is_unreachable: false,
    };
    let mut reader = Reader { steps: Vec::new(), shell, nesting: 0, folders, bodies: Vec::new() };
    reader.program(words, None, Status::OF_THE_LINE);
    reader.steps
}

/// The state that a subshell inherits and does not pass back.
#[derive(Clone)]
struct Shell {
    folder: String,
    inputs: BTreeMap<String, u64>,
    /// How this shell's own exit status is tied to the line's.
    exit: Status,
    errexit: bool,
    may_ignore_errexit: bool,
    pipefail: bool,
    /// `set -e` has no effect in a condition, or on the left of `&&` and `||`.
    in_condition: bool,
    in_pipeline: bool,
    may_repeat: bool,
    /// It may already have exited with 0, so its status proves nothing about what follows.
    may_have_exited: bool,
    /// What follows needs a `cd` that is known to have failed, so it did not run.
    is_unreachable: bool,
}

struct Reader<'a> {
    steps: Vec<Step>,
    shell: Shell,
    nesting: usize,
    folders: &'a Folders,
    /// The bodies that were taken out of the text, and whose here-documents have not been read yet.
    bodies: Vec<Body>,
}

impl Reader<'_> {
    fn script(&mut self, line: &str, status: Status) {
        let parsed = if self.nesting <= MAX_NESTING { parse(line) } else { None };
        let Some((nodes, bodies)) = parsed else {
            // Only a line without any of these is sure to be one command.
            let is_single = !line.trim().contains([';', '|', '&', '!', '\n']);
            self.push(vec![line.into()], if is_single { status } else { status.conditional() });
            return;
        };
        let outer_bodies = self.bodies.len();
        self.bodies.extend(bodies);
        self.nesting += 1;
        self.list(&nodes, status);
        self.nesting -= 1;
        // What was taken for a body and is none may have held commands.
        if self.bodies.len() > outer_bodies {
            self.bodies.truncate(outer_bodies);
            self.push(vec![line.into()], status.conditional());
        }
    }

    fn list(&mut self, nodes: &[Node], status: Status) {
        let mut items = Vec::new();
        for node in nodes {
            flatten(node, None, &mut items);
        }
        let ends_chain = |item: &Item<'_>| !matches!(item.operator, Some(ListOperator::And | ListOperator::Or));
        let mut chains = items.split_inclusive(ends_chain).peekable();
        while let Some(chain) = chains.next() {
            if chain.last().is_some_and(|item| item.operator == Some(ListOperator::Background)) {
                self.subshell(Status::MASKED, |reader| reader.chain(chain, Status::MASKED, false));
            } else if chains.peek().is_some() {
                self.chain(chain, status.dropped(), false);
            } else {
                self.chain(chain, status, false);
            }
        }
    }

    /// Commands that are joined by `&&` and `||`. With `is_fatal`, the shell exits if they fail.
    fn chain(&mut self, chain: &[Item<'_>], status: Status, mut is_fatal: bool) {
        let last_or = chain.iter().rposition(|item| item.operator == Some(ListOperator::Or));
        if let [left @ .., last] = chain
            && last_or.is_some_and(|place| place + 1 == left.len())
            && always_exits_with_failure(last.node)
        {
            // `A || exit 1` gives a failure of A to the shell, as `set -e` does.
            let mut left = left.to_vec();
            if let Some(item) = left.last_mut() {
                item.operator = None;
            }
            let status = self.ending_the_shell(status);
            self.condition(|reader| reader.chain(&left, status, true));
            return;
        }
        let mut route = Route::starting_in(&self.shell);
        for (place, Item { node, operator }) in chain.iter().enumerate() {
            let before = self.shell.folder.clone();
            let proven = status.proven && last_or.is_none_or(|or| place > or + 1);
            // A failure of `A || B` is one of both. In `A || B && C` it may be C's alone.
            let blamed = status.blamed && last_or.is_none_or(|or| place > or || or + 2 == chain.len());
            let own = Status { ran: proven || (status.ran && place == 0), proven, blamed };
            if place + 1 < chain.len() {
                self.condition(|reader| reader.node(node, own));
            } else if self.shell.errexit && !self.shell.in_condition && !is_group(node) {
                let fatal = self.ending_the_shell(own);
                let unproven = Status { proven: own.proven, ..fatal };
                self.node(node, if self.shell.may_ignore_errexit { unproven } else { fatal });
                is_fatal |= chain.len() == 1 && !self.shell.may_ignore_errexit;
            } else {
                self.node(node, own);
            }
            route.follow(&mut self.shell, before, *operator, self.folders);
        }
        if !is_fatal {
            route.finish(&mut self.shell);
        }
    }

    /// The status of a command whose failure ends the shell.
    fn ending_the_shell(&self, own: Status) -> Status {
        let exit = self.shell.exit;
        Status { ran: own.ran, proven: own.proven || (own.ran && exit.proven), blamed: own.blamed || exit.blamed }
    }

    fn condition(&mut self, read: impl FnOnce(&mut Self)) {
        let before = std::mem::replace(&mut self.shell.in_condition, true);
        read(self);
        self.shell.in_condition = before;
    }

    fn subshell(&mut self, status: Status, read: impl FnOnce(&mut Self)) {
        let outer = self.shell.clone();
        self.shell.exit = status;
        read(self);
        self.shell = outer;
    }

    fn body(&mut self, node: &Node, status: Status) {
        self.list(std::slice::from_ref(node), status);
    }

    /// A body that may not run, or may run many times.
    fn branch(&mut self, node: &Node, status: Status) {
        let before = self.shell.folder.clone();
        self.repeated(node, status.conditional());
        if self.shell.folder != before {
            self.shell.folder = folder::uncertain(&self.shell.folder);
        }
    }

    fn repeated(&mut self, node: &Node, status: Status) {
        let before = (self.shell.may_repeat, self.shell.is_unreachable);
        self.shell.may_repeat = true;
        self.body(node, status);
        (self.shell.may_repeat, self.shell.is_unreachable) = before;
    }

    fn node(&mut self, node: &Node, status: Status) {
        use NodeKind::*;
        self.redirects(redirects_of_group(node));
        match &node.kind {
            Command { assignments, words, redirects } => self.simple(assignments, words, redirects, status),
            Pipeline { commands, .. } => self.pipeline(commands, status),
            List { .. } => self.body(node, status),
            BraceGroup { body, .. } => self.body(body, status),
            Subshell { body, .. } => self.subshell(status, |reader| reader.body(body, status)),
            Time { pipeline, .. } => self.node(pipeline, status),
            Negation { pipeline } => self.condition(|reader| reader.node(pipeline, status.dropped())),
            Coproc { command, .. } => self.subshell(Status::MASKED, |reader| reader.node(command, Status::MASKED)),
            Function { body, .. } => {
                self.subshell(status.conditional(), |reader| reader.branch(body, status));
            }
            If { condition, then_body, else_body, .. } => {
                self.condition(|reader| reader.body(condition, status.dropped()));
                self.branch(then_body, status);
                if let Some(else_body) = else_body {
                    self.branch(else_body, status);
                }
            }
            While { condition, body, .. } | Until { condition, body, .. } => {
                self.condition(|reader| reader.repeated(condition, status.dropped()));
                self.branch(body, status);
            }
            For { var, words, body, .. } | Select { var, words, body, .. } => {
                let values: Vec<String> = words.iter().flatten().map(|word| self.word(word, Status::MASKED)).collect();
                self.assign(&format!("{LOOP_VARIABLE}{var}={values:?}"));
                // With `set -e` or `|| exit 1`, every round has passed if the line has.
                self.repeated(body, Status { proven: false, ..status });
            }
            ForArith { body, .. } => self.branch(body, status),
            Case { word, patterns, .. } => {
                self.word(word, Status::MASKED);
                for body in patterns.iter().filter_map(|pattern| pattern.body.as_ref()) {
                    self.branch(body, status);
                }
            }
            ConditionalExpr { body, .. } => {
                self.operands(body);
                self.push(vec!["test".into(), format!("{:?}", node.kind)], status);
            }
            ArithmeticCommand { raw_content, .. } => {
                self.substitutions(raw_content, Quotes::Plain);
                self.push(vec!["test".into(), raw_content.clone()], status);
            }
            _ => {}
        }
    }

    fn pipeline(&mut self, commands: &[Node], status: Status) {
        let mut upstream = None;
        for (place, command) in commands.iter().enumerate() {
            let decides = self.shell.pipefail || place + 1 == commands.len();
            let own = if decides { status } else { status.dropped() };
            let first = self.steps.len();
            self.subshell(own, |reader| {
                reader.shell.in_pipeline |= commands.len() > 1;
                if let Some(hash) = upstream {
                    reader.shell.inputs.insert(PIPE.to_owned(), hash);
                }
                reader.node(command, own);
            });
            let text: Vec<_> = self.steps[first..].iter().map(|step| (&step.words, &step.inputs)).collect();
            upstream = Some(stable_hash(format!("{text:?}").bytes()));
        }
    }

    fn push(&mut self, mut words: Vec<String>, mut status: Status) -> Option<&mut Step> {
        if self.shell.is_unreachable {
            return None;
        }
        if self.steps.len() >= MAX_COMMANDS {
            // One step stands for all the rest, so that none of them can pass unseen.
            self.steps.truncate(MAX_COMMANDS);
            (words, status) = (vec!["…".into()], Status::OF_THE_LINE.conditional());
        }
        status.proven &= !self.shell.may_have_exited;
        let Shell { folder, inputs, in_pipeline, may_repeat, .. } = self.shell.clone();
        self.steps.push(Step { words, folder, inputs, status, in_pipeline, may_repeat, target: None });
        self.steps.last_mut()
    }
}
