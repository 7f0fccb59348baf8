//! A running task.

use std::process::{ChildStderr, ChildStdin, ChildStdout};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tenure_core::api::{self, Launched};
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::names::Id;
use tenure_core::model::record::{Outcome, Record};
use tenure_sys::fd::{self, AsFd};
use tenure_sys::log::LogFailure;

use super::output::{Capture, Output};

/// A longer wait is made of several, since no system's timers reach `Duration::MAX`.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// A running task. Dropping it kills the task, and waits until every process of it is gone.
#[must_use = "dropping the handle kills the workload"]
pub struct Handle {
    /// The command's input, if it was piped.
    pub stdin: Option<ChildStdin>,
    /// The command's output, if it was piped.
    pub stdout: Option<ChildStdout>,
    /// The command's error output, if it was piped.
    pub stderr: Option<ChildStderr>,
    id: Id,
    launched: Launched,
    capture: Option<Capture>,
    ended: Option<Result<Record>>,
    /// The task to wake when the record comes. It is set once a thread watches for that.
    waker: Arc<Mutex<Option<Waker>>>,
}

impl Handle {
    pub(super) fn new(mut launched: Launched, capture: Option<Capture>) -> Result<Self> {
        let first = launched.next_record();
        let is_running = first.as_ref().is_ok_and(|record| record.outcome == Outcome::Running);
        let front = &mut launched.front;
        let (stdin, stdout, stderr) = (front.stdin.take(), front.stdout.take(), front.stderr.take());
        if !is_running {
            front.wait().log_failure();
        }
        let first = first?;
        Ok(Self {
            stdin,
            stdout,
            stderr,
            id: first.id.clone(),
            launched,
            capture,
            ended: (!is_running).then_some(Ok(first)),
            waker: Arc::default(),
        })
    }

    /// The workload's id, as `tenure ps` shows it.
    pub fn id(&self) -> &Id {
        &self.id
    }

    /// Closes a piped input, and waits until the task and all that it started have ended.
    ///
    /// # Errors
    ///
    /// If both of Tenure's own processes were killed, so that there is no record.
    pub fn wait(&mut self) -> Result<Record, Error> {
        self.stdin = None;
        self.await_record()
    }

    fn await_record(&mut self) -> Result<Record> {
        let ended = self.ended.get_or_insert_with(|| {
            let record = self.launched.next_record();
            // A host that ignores SIGCHLD has no child to wait for.
            self.launched.front.wait().log_failure();
            record
        });
        ended.clone()
    }

    /// The record if the task has ended. It does not wait.
    ///
    /// # Errors
    ///
    /// As [`Self::wait`].
    pub fn try_wait(&mut self) -> Result<Option<Record>, Error> {
        if self.ended.is_some() || self.launched.has_record(Duration::ZERO) { self.wait().map(Some) } else { Ok(None) }
    }

    /// Waits for at most this long. `None` means that the task runs on. A piped input stays open until then.
    ///
    /// # Errors
    ///
    /// As [`Self::wait`].
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Option<Record>, Error> {
        let began = Instant::now();
        loop {
            let (ended, left) = (self.try_wait()?, timeout.saturating_sub(began.elapsed()));
            if ended.is_some() || left.is_zero() {
                return Ok(ended);
            }
            // One of the host's signals can cut this short, so the loop goes by the clock.
            self.launched.has_record(left.min(LONGEST_WAIT));
        }
    }

    /// What the task has written since the last call. It does not wait, and is empty without [`Workload::capture`].
    ///
    /// [`Workload::capture`]: super::Workload::capture
    pub fn take_output(&mut self) -> Output {
        self.capture.as_ref().map(Capture::take).unwrap_or_default()
    }

    /// [`Self::wait`] for async code, on any runtime. Cancelling it leaves the task running.
    ///
    /// # Errors
    ///
    /// As [`Self::wait`], or if no thread can be started to watch the task.
    pub async fn wait_async(&mut self) -> Result<Record, Error> {
        self.stdin = None;
        std::future::poll_fn(|context| {
            // The waker is stored before the task is checked, so that an end between the two still wakes the caller.
            let watched =
                self.waker.lock().unwrap_or_else(PoisonError::into_inner).replace(context.waker().clone()).is_some();
            match self.try_wait().transpose() {
                Some(ended) => Poll::Ready(ended),
                None if watched => Poll::Pending,
                None => match self.watch() {
                    Ok(()) => Poll::Pending,
                    Err(error) => Poll::Ready(Err(error)),
                },
            }
        })
        .await
    }

    fn watch(&self) -> Result<()> {
        let waker = Arc::clone(&self.waker);
        let started = self.launched.as_fd().try_clone_to_owned().and_then(|reports| {
            std::thread::Builder::new().name("tenure-wait".into()).spawn(move || {
                while matches!(fd::wait([Some(reports.as_fd())], None), Ok([false])) {}
                let waiting = waker.lock().unwrap_or_else(PoisonError::into_inner).take();
                if let Some(waker) = waiting {
                    waker.wake();
                }
            })
        });
        if started.is_err() {
            *self.waker.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        started.map(drop).cannot("watch the workload")
    }

    /// Asks the task to stop, and returns at once. It is killed after its grace period.
    pub fn request_stop(&self) {
        self.launched.stop(true);
    }

    /// A way to stop the task from another thread, while this one waits for it.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.launched.stopper())
    }

    /// Stops the task with its grace period, and waits until it is gone.
    ///
    /// # Errors
    ///
    /// As [`Self::wait`].
    pub fn stop(&mut self) -> Result<Record, Error> {
        self.request_stop();
        self.await_record()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.ended.is_none() {
            self.launched.stop(false);
            self.await_record().log_failure();
        }
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Handle").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Stops one task, from any thread. Dropping it does nothing.
#[derive(Clone)]
pub struct Stopper(api::Stopper);

impl Stopper {
    /// As [`Handle::request_stop`]. It does nothing once the task has ended.
    pub fn request_stop(&self) {
        self.0.stop(true);
    }
}

impl std::fmt::Debug for Stopper {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Stopper").finish_non_exhaustive()
    }
}
