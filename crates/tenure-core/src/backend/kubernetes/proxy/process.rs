//! Running `kubectl proxy` as a child.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{fd, process, sockets};

use crate::backend::kubernetes::kubectl::{self, Cluster};
use crate::model::error::{Cannot, Error, Result};
use crate::store;

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// Only Linux can kill a child when its parent dies. Elsewhere this line does, once its input ends.
const END_WITH_INPUT: &str =
    r#"exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-"#;

/// It ends when this is dropped, or with its parent.
pub(super) struct ProxyProcess {
    command: Command,
    child: Option<Child>,
    pub socket: PathBuf,
    pub log: PathBuf,
}

fn ending_with_input(program: &str) -> Command {
    let mut command = kubectl::as_child(Command::new("/bin/sh"));
    command.args(["-c", END_WITH_INPUT, "sh", program]).stdin(Stdio::piped());
    command
}

impl ProxyProcess {
    /// It starts nothing yet.
    pub fn new(cluster: &Cluster, folder: &Path) -> Self {
        let name = format!("api-{}", process::own_pid());
        let is_linux = cfg!(target_os = "linux");
        let mut command = if is_linux { kubectl::kubectl() } else { ending_with_input("kubectl") };
        // By default it rejects `exec` and `attach`, and drops the path of a server's URL, which may be what names the
        // cluster. A socket's path has room for only about 100 bytes, so it is relative.
        command.args(["proxy", "--append-server-path", "--reject-paths=^$", &format!("--unix-socket={name}")]);
        command.arg(format!("--context={}", cluster.context)).current_dir(folder);
        match &cluster.kubeconfig {
            Some(paths) => command.env("KUBECONFIG", paths),
            None => command.env_remove("KUBECONFIG"),
        };
        Self { command, child: None, socket: folder.join(&name), log: folder.join(format!("{name}.log")) }
    }

    pub fn is_running(&self) -> bool {
        self.child.as_ref().is_some_and(|child| !process::has_exited(child.id().cast_signed()))
    }

    /// Where the system allows it, `handle` becomes the only way to its socket.
    pub fn start(&mut self, handle: &mut OwnedFd) -> Result<()> {
        self.end();
        self.command.stderr(File::create(&self.log).cannot("log for kubectl")?);
        // It prints a line once it listens.
        let output = &mut self.child.insert(kubectl::start(&mut self.command)?).stdout;
        let says_so = |output: &mut std::process::ChildStdout| {
            fd::is_ready(&*output, START_TIMEOUT) && output.read(&mut [0; 256]).is_ok_and(|length| length > 0)
        };
        if !output.as_mut().is_some_and(says_so) {
            self.end();
            let complaint = kubectl::last_line(&fs::read(&self.log).unwrap_or_default());
            return Err(Error::system(format!("`kubectl proxy` did not start: {complaint}")));
        }
        // An agent's sandbox may see the folder, and must not get the user's rights in the cluster.
        if sockets::IS_REACHED_BY_DESCRIPTOR {
            sockets::keep_without_name(&self.socket, handle).cannot("open kubectl's socket")?;
        }
        Ok(())
    }

    fn end(&mut self) {
        if let Some(mut child) = self.child.take() {
            // Its group also has any credential plug-in that it is waiting for.
            process::kill_group_of_child(child.id().cast_signed());
            child.wait().log_failure();
            store::log_unless_missing(fs::remove_file(&self.socket));
        }
    }
}

impl Drop for ProxyProcess {
    fn drop(&mut self) {
        self.end();
        store::log_unless_missing(fs::remove_file(&self.log));
    }
}

#[test]
fn the_shell_line_kills_its_program_when_its_input_ends() {
    use std::os::unix::process::ExitStatusExt;
    let mut child = ending_with_input("sh").args(["-c", "echo up; exec sleep 60"]).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 3]).unwrap();
    assert!(child.try_wait().unwrap().is_none());
    drop(child.stdin.take());
    assert_eq!(child.wait().unwrap().signal(), Some(9));
}
