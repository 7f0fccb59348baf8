//! Running an adapter's commands.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::{env, io};

use super::Stage;
use crate::evidence::{Call, Exit, Halt};
use crate::kernel::procs::Process;
use crate::scenarios::Supervisor;
use crate::subject::{Values, search_path};
use crate::text::Context;

/// What a subject needs to find its user, its bus and its engine. The rest would change results.
const INHERITED: [&str; 7] =
    ["HOME", "USER", "LOGNAME", "TMPDIR", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST"];
/// A command that prints more is given up on, before it fills the disk.
const OUTPUT_LIMIT: u64 = 1 << 20;
/// How much of each stream the evidence keeps.
const EXCERPT: usize = 4096;

/// A command that has been started.
pub struct Running {
    /// None if it ended at once.
    pub process: Option<Process>,
    pid: u32,
    step: String,
    command: Vec<String>,
    began_ms: u64,
    /// Files, not pipes: they cost no descriptor, and a leaked process can't hold them up.
    output: [PathBuf; 2],
}

impl Running {
    /// Its stdout so far.
    pub(super) fn printed(&self) -> String {
        fs::read_to_string(&self.output[0]).unwrap_or_default()
    }
}

impl Stage {
    /// The placeholders that every command has.
    pub(super) fn values(&self) -> Values {
        Values::default()
            .with("self", &self.program)
            .with("here", self.adapter_folder.display())
            .with("home", self.home.display())
            .with("label", &self.config.label)
    }

    pub(super) fn start(&self, step: &str, command: Vec<String>) -> Result<Running, Halt> {
        self.start_in(&self.home, step, command)
    }

    pub(super) fn start_in(&self, folder: &Path, step: &str, command: Vec<String>) -> Result<Running, Halt> {
        let number = self.calls_made.fetch_add(1, Ordering::Relaxed);
        let name = |stream| format!("call-{}-{number}.{stream}", std::process::id());
        let output = ["out", "err"].map(|stream| self.home.join(name(stream)));
        let began_ms = self.log.now();
        let (program, arguments) = command.split_first().ok_or("a command is empty")?;
        let spawn = || -> io::Result<_> {
            let mut command = self.command(program);
            command.args(arguments).current_dir(folder);
            command.stdout(File::create(&output[0])?);
            command.stderr(File::create(&output[1])?);
            self.children.spawn(&mut command)
        };
        let (pid, process) = spawn().cannot(format!("run {program}"))?;
        Ok(Running { process, pid, step: step.to_owned(), command, began_ms, output })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.process_group(0);
        command.stdin(Stdio::null()).env_clear();
        command.env("PATH", env::join_paths(search_path()).unwrap_or_default());
        command.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        for (name, value) in &self.adapter.env {
            command.env(name, self.values().fill(value.get_ref()));
        }
        if let Supervisor::StandIn(quirk) = self.supervisor {
            command.env(crate::standin::QUIRK_VARIABLE, quirk.name());
            command.env(crate::standin::SCALE_VARIABLE, self.config.time_scale.to_string());
        }
        command
    }

    pub(super) fn has_returned(&self, running: &Running) -> bool {
        self.children.exit_of(running.pid).is_some()
    }

    /// Waits for the command. One that hangs is left as it is, for the inventory to see.
    pub fn finish(&self, running: Running) -> Result<Call, Halt> {
        let floods = |path| fs::metadata(path).is_ok_and(|file| file.len() > OUTPUT_LIMIT);
        let ended = self.wait_until(self.after(self.adapter.patience()), || {
            if running.output.iter().any(floods) {
                Some(Err(format!("`{}` printed more than 1 MiB", running.step)))
            } else {
                self.children.exit_of(running.pid).map(Ok)
            }
        })?;
        if let (Some(Err(_)), Some(process)) = (&ended, &running.process) {
            process.signal(rustix::process::Signal::KILL);
        }
        let [stdout, stderr] = running.output.map(|path| {
            let mut bytes = Vec::new();
            let _ = File::open(path).map(|file| file.take(OUTPUT_LIMIT).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let call = Call {
            step: running.step,
            command: running.command,
            began_ms: running.began_ms,
            exit: ended.transpose()?.unwrap_or(Exit::Hung),
            stdout: stdout.chars().take(EXCERPT).collect(),
            stderr: stderr.chars().take(EXCERPT).collect(),
        };
        self.log.note(&call);
        Ok(Call { stdout, ..call })
    }

    /// Runs a command to its end, whatever its status.
    pub fn call(&self, step: &str, command: Vec<String>) -> Result<Call, Halt> {
        self.finish(self.start(step, command)?)?.returned()
    }

    /// Runs a command that the scenario can't go on without.
    pub(super) fn call_for_success(&self, step: &str, command: Vec<String>) -> Result<Call, Halt> {
        Ok(self.call(step, command)?.succeeded()?)
    }
}

impl Call {
    pub fn returned(self) -> Result<Self, Halt> {
        match self.exit {
            Exit::Hung => Err(self.describe_end().into()),
            Exit::Code(_) | Exit::Signal(_) => Ok(self),
        }
    }

    pub fn succeeded(self) -> Result<Self, String> {
        match self.exit {
            Exit::Code(0) => Ok(self),
            _ => Err(self.describe_end()),
        }
    }

    pub fn json(self) -> Result<serde_json::Value, String> {
        let call = self.succeeded()?;
        serde_json::from_str(&call.stdout).cannot(format!("read what `{}` printed", call.step))
    }

    /// How it ended, with the start of its complaint.
    pub fn describe_end(&self) -> String {
        let ending = format!("`{}` {}", self.step, self.exit);
        match self.stderr.lines().find(|line| !line.trim().is_empty()) {
            Some(line) => format!("{ending}: {}", line.chars().take(200).collect::<String>()),
            None => ending,
        }
    }
}
