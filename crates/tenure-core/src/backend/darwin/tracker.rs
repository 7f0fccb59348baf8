//! Following the members of one workload, census by census.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::io;
use std::time::Duration;

use tenure_sys::fd::{AsFd, BorrowedFd};
use tenure_sys::lineage::{self, ForkEvents};
use tenure_sys::spawn::{Gated, Parent, Program};
use tenure_sys::{clock, process, procfs};

use super::census::{self, Census};
use super::claims::{self, Parentage};
use super::older::Older;
use super::versions::Versions;
use crate::backend::walk::{Member, Skip};
use crate::model::process::Identity;
use crate::store::live::{Live, Tracked, Tracking};

/// The pause after a census grows with its cost, so that they take about a twentieth of a CPU at most.
const PAUSE_PER_COST: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The shortest pause, where the system does not tell of forks.
const POLL: Duration = Duration::from_millis(100);
/// A process shows no environment in the middle of an exec, so a new suspect gets this long to finish one.
const EXEC_TIME: Duration = Duration::from_millis(500);
const MAX_PUBLISHED: usize = 256;

pub(super) struct Tracker {
    state: RefCell<State>,
    /// Only a keeper has these, and only where the system tells of forks.
    fork_events: OnceCell<ForkEvents>,
}

struct State {
    /// `None` in front, until the keeper has died.
    keeper: Option<Identity>,
    tracking: Tracking,
    census: Census,
    older: Older,
    versions: Versions,
    suspects: Vec<Identity>,
    /// The latest census may be out of date.
    is_out_of_date: bool,
    next_census: Duration,
    has_had_orphans: bool,
}

impl Tracker {
    /// Front calls this before it forks the keeper.
    pub fn new() -> io::Result<Self> {
        let own = process::own_pid();
        let (session, coalition) = (lineage::session_of(own), lineage::coalition_of(own));
        let tracking = Tracking { adopter: lineage::adopter()?, session, coalition, known: Vec::new() };
        // All that exists now is older than the keeper, and so need never be read.
        let mut older = Older::default();
        for process in lineage::list()? {
            older.add(process);
        }
        Ok(Self::with(None, tracking, older))
    }

    /// Makes a tracker for any other process, from what the keeper has published.
    pub fn of(live: &Live) -> Option<Self> {
        let mut tracking = live.tracking.clone()?;
        if !live.realm.same_pids(procfs::realm()) {
            return None;
        }
        tracking.known.extend(live.leader.map(|process| Tracked { process, sponsor: None }));
        Some(Self::with(Some(live.keeper?), tracking, Older::default()))
    }

    fn with(keeper: Option<Identity>, tracking: Tracking, older: Older) -> Self {
        let state = State {
            keeper,
            tracking,
            census: Census::default(),
            older,
            versions: Versions::default(),
            suspects: Vec::new(),
            is_out_of_date: false,
            next_census: Duration::ZERO,
            has_had_orphans: false,
        };
        Self { state: RefCell::new(state), fork_events: OnceCell::new() }
    }

    /// The keeper calls this before it starts anything.
    pub fn begin(&self, keeper: Identity) {
        let state = &mut *self.state.borrow_mut();
        (state.keeper, state.next_census) = (Some(keeper), clock::awake());
        if let Some(events) = ForkEvents::open() {
            self.fork_events.get_or_init(|| events);
        }
    }

    /// Front calls this once the keeper has died. `live` is the latest state that front could read.
    pub fn take_over(&self, live: &Live) {
        match Self::of(live) {
            Some(published) => self.state.swap(&published.state),
            None => self.state.borrow_mut().keeper = live.keeper,
        }
    }

    /// What others need to find the members: the orphans among them, and whom each is under.
    pub fn to_publish(&self) -> Tracking {
        let state = self.state.borrow();
        let orphans = state.census.seen.iter().filter(|seen| seen.parent == Parentage::Orphan);
        let mut known = claims::with_sponsors(&state.tracking.known, orphans.map(|seen| seen.identity).collect());
        known.truncate(MAX_PUBLISHED);
        Tracking { known, ..state.tracking }
    }

    /// Readable when a member has forked or exited.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.fork_events.get().map(AsFd::as_fd)
    }

    /// When [`Self::look_if_due`] is next due, unless [`Self::source`] becomes readable first.
    pub fn next_look(&self) -> Option<Duration> {
        let state = self.state.borrow();
        (state.is_out_of_date || self.fork_events.get().is_none()).then_some(state.next_census)
    }

    /// Takes a census if one is due.
    pub fn look_if_due(&self) {
        let has_forked = self.fork_events.get().is_some_and(ForkEvents::take);
        self.state.borrow_mut().is_out_of_date |= has_forked;
        if self.next_look().is_some_and(|due| clock::awake() >= due) {
            self.look();
        }
    }

    /// Takes a census now. That is worth it just before a member dies, while its children still name it as their
    /// parent.
    pub fn look(&self) {
        let state = &mut *self.state.borrow_mut();
        let (earlier, deadline) = (state.suspects.clone(), clock::awake() + EXEC_TIME);
        let is_busy = |suspect: &Identity| procfs::stat(suspect.pid).is_some_and(|stat| stat.busy);
        // These suspects were idle before a census, so they were not in an exec and showed their real environment.
        let mut at_rest: HashSet<Identity> = earlier.into_iter().collect();
        loop {
            state.look(self.fork_events.get());
            if state.suspects.iter().all(|suspect| at_rest.contains(suspect)) || clock::awake() >= deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(2));
            at_rest.extend(state.suspects.iter().copied().filter(|suspect| !is_busy(suspect)));
        }
    }

    /// The orphans that may be descendants, as of the moment that the tree was found empty.
    pub fn suspects(&self) -> Vec<Identity> {
        let earlier = self.state.borrow().suspects.clone();
        if earlier.is_empty() {
            return earlier;
        }
        // They may have been on their way out. Only a census that finds nothing new clears them.
        let members = self.known(&mut |_| false);
        self.look();
        let has_grown = self.known(&mut |_| false).iter().any(|member| !members.contains(member));
        let state = self.state.borrow();
        if state.suspects.is_empty() && (has_grown || !state.census.is_complete) {
            earlier
        } else {
            state.suspects.clone()
        }
    }

    pub fn spawn(&self, program: &Program, parent: Parent) -> io::Result<Gated> {
        let gated = program.spawn(parent, None)?;
        let state = &mut *self.state.borrow_mut();
        // The process is registered before it may run, so that its first fork is reported and its children's origin is
        // known.
        if let Some(process) = procfs::identity(gated.pid) {
            state.tracking.known.push(Tracked { process, sponsor: None });
        }
        if let Some(fork_events) = self.fork_events.get() {
            fork_events.watch(gated.pid);
        }
        state.census.is_complete = false;
        Ok(gated)
    }

    pub fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        self.look();
        self.known(skip).into_iter().map(Member::Deeper).collect()
    }

    /// Only a complete census can show that the tree is empty. Suspects do not count, since waiting would not settle
    /// them.
    pub fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        let mut nobody = |_| false;
        let skip: Skip<'_> = match skip {
            Some(skip) => skip,
            None => &mut nobody,
        };
        if self.known(skip).into_iter().any(procfs::is_running) {
            return false;
        }
        let is_complete = || self.state.borrow().census.is_complete;
        if !is_complete() || !self.known(&mut |_| false).into_iter().all(procfs::is_running) {
            self.look();
        }
        is_complete() && self.known(skip).is_empty()
    }

    /// A process that forks and exits in a loop has moved on before it can be signalled, but its
    /// process group has not. Only a group in an OS session that a member made holds no stranger.
    pub fn kill_all(&self) {
        self.look();
        let state = self.state.borrow();
        let Some(keeper) = state.keeper else { return };
        let members: HashSet<_> = state.tracking.known.iter().map(|member| member.process).collect();
        let present = state.census.seen.iter().filter(|seen| members.contains(&seen.identity));
        let inside = present.filter(|seen| {
            seen.session.is_some_and(|session| claims::is_made_inside(session, keeper, &state.tracking))
        });
        for group in inside.filter_map(|seen| seen.group).collect::<HashSet<_>>() {
            // A PID is not reused while a group has it as its ID. If an unrelated process has it, our group has ended.
            if procfs::identity(group).is_none_or(|leader| members.contains(&leader)) {
                lineage::kill_group(group);
            }
        }
    }

    pub fn has_had_orphans(&self) -> bool {
        self.state.borrow().has_had_orphans
    }

    /// The living members, as of the latest census.
    fn known(&self, skip: Skip<'_>) -> Vec<Identity> {
        let state = self.state.borrow();
        let living: HashSet<_> = state.census.seen.iter().filter(|it| !it.is_zombie).map(|it| it.identity).collect();
        let members = claims::without(&state.tracking.known, |member| !living.contains(&member));
        claims::unskipped(&members, |member| skip(member.pid))
    }
}

impl State {
    fn look(&mut self, fork_events: Option<&ForkEvents>) {
        let Some(keeper) = self.keeper else { return };
        let began = clock::awake();
        self.census = census::take(keeper, &self.tracking, &mut self.older);
        self.versions.restore_forkers(&mut self.census.seen);
        let found = claims::classify(keeper, &self.tracking, &self.census.seen, &self.census.older_sessions);
        let known: HashSet<_> = self.tracking.known.iter().map(|member| member.process).collect();
        let members: HashSet<_> = found.members.iter().map(|member| member.process).collect();
        let present: Vec<_> = self.census.seen.iter().filter(|seen| members.contains(&seen.identity)).collect();

        self.is_out_of_date = !self.census.is_complete;
        for seen in &present {
            let (is_new, is_orphan) = (!known.contains(&seen.identity), seen.parent == Parentage::Orphan);
            if is_new && let Some(fork_events) = fork_events {
                fork_events.watch(seen.identity.pid);
            }
            // A new member may have forked before it was watched. The event for an exit comes before the
            // process is a zombie, and nothing tells when that follows, or when init has reaped it.
            self.is_out_of_date |= is_new || (is_orphan && self.census.ending.contains(&seen.identity.pid));
            self.has_had_orphans |= is_orphan;
        }
        // A member that has gone is remembered until a complete census has shown all that it forked.
        let present: HashSet<_> = present.iter().map(|seen| seen.identity).collect();
        self.tracking.known =
            claims::without(&found.members, |member| self.census.is_complete && !present.contains(&member));
        self.versions.keep_only(&self.tracking.known);
        self.suspects = found.suspects;

        let now = clock::awake();
        let shortest = if fork_events.is_some() { Duration::ZERO } else { POLL };
        self.next_census = now + ((now - began) * PAUSE_PER_COST).clamp(shortest, MAX_PAUSE);
    }
}
