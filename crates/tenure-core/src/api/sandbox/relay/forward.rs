//! The side of a later call: it hands itself over to the held sandbox, and passes on streams, signals and the exit.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::interrupts::Interrupts;
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, procfs};

use super::input::Input;
use super::{Reply, Request};
use crate::api::caller::Caller;
use crate::model::error::{Cannot, Error, Result};
use crate::model::record::Exit;
use crate::store::held_sandbox::{CallPipes, HeldSandbox, Holder};
use crate::wire::{self, Inbox, Version};

const ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// The most that an unprivileged process can make a pipe hold, by default.
const LARGEST_PIPE: u64 = 1 << 20;

/// Runs this process's command line in the held sandbox. `None` if there is none, and the caller has to run it here.
/// `runs_command` says that the line has a command of the caller's, which gets its stdin and which it waits for.
pub fn forward(caller: &Caller, runs_command: bool) -> Result<Option<Exit>> {
    let Some(sandbox) = super::sandbox_of(caller) else { return Ok(None) };
    let deadline = clock::awake() + ACCEPT_TIMEOUT;
    // A holder that is starting has no inbox yet, and one that is ending takes no more calls.
    while sandbox.holder().cannot("look for the sandbox of this session's server")? == Some(Holder::Elsewhere) {
        if runs_command && let Some(task) = caller.enclosing.iter().find(|live| live.realm.same_pids(procfs::realm())) {
            return Err(Error::usage(format!(
                "this command has to run in the sandbox of this session's server, where {} could not end it: run it by \
                 itself, with options such as --timeout of its own",
                task.record.title()
            )));
        }
        if let Some(pipes) = connect(&sandbox, deadline).cannot("reach the sandbox of this session's server")? {
            return run(pipes, own_request(runs_command)?).map(Some);
        }
        if clock::awake() >= deadline {
            return Err(Error::unknown(
                "the `tenure serve --foreground` of this session does not answer: end its background call, and start it \
                 again",
            ));
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
    Ok(None)
}

/// `None` if the holder has not accepted the call.
fn connect(sandbox: &HeldSandbox, deadline: Duration) -> io::Result<Option<CallPipes>> {
    let Some(inbox) = sandbox.open_inbox()? else { return Ok(None) };
    let (offer, pipes) = sandbox.offer()?;
    if wire::send_shared(&inbox, &offer.id).log_failure().is_none() {
        return Ok(None);
    }
    let timeout = deadline.saturating_sub(clock::awake());
    let [has_reply, _] = fd::wait([Some(pipes.replies.as_fd()), Some(inbox.as_fd())], Some(timeout))?;
    // The holder sends nothing more until it has the request, so the buffer takes no other reply along with this one.
    if has_reply && matches!(wire::read(&mut BufReader::new(&pipes.replies)), Ok(Reply::Accepted)) {
        return Ok(Some(pipes));
    }
    Ok(None)
}

fn metadata(stream: impl AsFd) -> Option<Metadata> {
    File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()
}

fn own_request(takes_input: bool) -> Result<Request> {
    let file_of = |found: Metadata| (found.dev(), found.ino());
    // Some programs search their stdin if it is a pipe, and the files if it is `/dev/null`.
    let is_null = metadata(io::stdin()).is_none_or(|found| found.file_type().is_char_device());
    Ok(Request {
        version: Version::CURRENT,
        arguments: std::env::args_os().skip(1).collect(),
        variables: std::env::vars_os().collect(),
        folder: std::env::current_dir().cannot("read the current folder")?.into(),
        has_input: takes_input && (!is_null || io::stdin().is_terminal()),
        has_one_output: metadata(io::stdout()).map(file_of) == metadata(io::stderr()).map(file_of),
    })
}

fn run(CallPipes { requests, replies, stdin, stdout, stderr }: CallPipes, request: Request) -> Result<Exit> {
    let interrupts = Interrupts::catch().cannot("catch signals")?;
    let lost = || Error::unknown("the sandbox of this session's server ended before this command did");
    wire::write(&requests, &request).map_err(|_| lost())?;
    let _input = request.has_input.then(|| Input::start(stdin)).transpose().cannot("pass stdin on")?;
    let (mut replies, mut stdout, mut stderr) = (Inbox::<Reply>::new(replies), Some(stdout), Some(stderr));
    let mut written = Ok(());
    loop {
        let [out, err] = [&stdout, &stderr].map(|pipe| pipe.as_ref().map(Pipe::as_fd));
        let [has_reply, ..] = fd::wait([Some(replies.as_fd()), Some(interrupts.as_fd()), out, err], None)
            .cannot("wait for the command")?;
        while let Some(signal) = interrupts.take() {
            wire::write(&requests, &signal).log_failure();
        }
        // The reply comes after the command's last write, so this also takes the end of the output. The FIFOs can't show
        // that end, since a kept program may hold them open.
        written = written.and(copy_output(&mut stdout, io::stdout())).and(copy_output(&mut stderr, io::stderr()));
        if has_reply {
            match replies.receive().ok_or_else(lost)?.pop() {
                // The command's own write went into the FIFO, so it does not know that its output was lost.
                Some(Reply::Ended(exit)) => return written.map(|()| exit).cannot("write the command's output"),
                Some(Reply::Refused(why)) => return Err(Error::system(why)),
                Some(Reply::Accepted) | None => {}
            }
        }
    }
}

/// Passes on what is in the FIFO now. It closes the FIFO when either side has closed, as a pipe between them would.
fn copy_output(from: &mut Option<Pipe>, mut to: impl Write) -> io::Result<()> {
    let Some(pipe) = from else { return Ok(()) };
    let mut bytes = Vec::new();
    let is_closed = pipe.take(LARGEST_PIPE).read_to_end(&mut bytes).is_ok() && bytes.is_empty();
    let written = to.write_all(&bytes).and_then(|()| to.flush());
    if is_closed || written.is_err() {
        *from = None;
    }
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
