//! What this machine lets the suite do, and the executables that it tests with.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use tempfile::TempDir;

use super::World;
use super::cgroup::Cgroup;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum User {
    Root,
    /// Whoever runs the suite; `nobody` if that is root.
    Ordinary,
}

impl User {
    pub fn current() -> Self {
        if rustix::process::geteuid().is_root() { Self::Root } else { Self::Ordinary }
    }

    /// The user and group id to switch to, if any.
    pub(super) fn switch(self) -> Option<u32> {
        (self == Self::Ordinary && Self::current() == Self::Root).then_some(65534)
    }
}

/// Something without which a test is reported as ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    Linux,
    /// A cgroup v2 folder that is delegated to the test's user.
    Cgroup,
    /// A cgroup that the test's user may not write to, which takes root to arrange.
    ForeignCgroup,
    /// PID and mount namespaces: `fixture with pid-namespace`, `bind=`, `read-only=`, `tmpfs=`.
    Namespaces,
    /// A network namespace, and for an ordinary user a user namespace.
    PrivatePorts,
    /// `fixture with deny=`.
    Seccomp,
    /// Landlock signal scoping, for `--fence`.
    Fence,
    /// `::1` on the loopback interface.
    Ipv6,
    /// The test's user's systemd manager, and leave to make scopes in its `agent.slice`.
    Systemd,
    /// The `darwin` back end. On Linux that takes a debug build, and a cgroup to tell other tests' orphans by.
    Tracking,
    /// A file capability that takes effect for `nobody` in the test's folder.
    FileCapabilities,
    /// A suite that glibc's loader starts, so that a fixture can be given a shared library.
    SharedLibraries,
    Program(&'static str),
    /// The source that the suite was built from, which a guest does not have.
    Checkout,
    /// The released executable, which is then on the `PATH` as `released`.
    Released,
}

const RELEASED_VARIABLE: &str = "TENURE_TEST_RELEASED";

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub struct Machine {
    /// Holds `tenure` and `fixture`, where every user can run them.
    programs: TempDir,
    probed: HashMap<(User, Option<Need>), Option<String>>,
}

impl Machine {
    /// Call this before there are threads: a file that a fork holds open for writing can't be run.
    pub fn prepare() -> io::Result<Self> {
        let programs = TempDir::with_prefix("tenure suite ")?;
        fs::set_permissions(&programs, Permissions::from_mode(0o755))?;
        let tenure = env::var_os("TENURE_TEST_BINARY");
        let tenure = tenure.unwrap_or(env!("CARGO_BIN_EXE_tenure").into());
        install(&fs::canonicalize(tenure)?, &programs.path().join("tenure"))?;
        install(&env::current_exe()?, &programs.path().join("fixture"))?;
        if let Some(released) = env::var_os(RELEASED_VARIABLE) {
            install(&fs::canonicalize(released)?, &programs.path().join("released"))?;
        }
        Ok(Self { programs, probed: HashMap::new() })
    }

    /// The `PATH` of every test.
    pub fn search_path(&self) -> OsString {
        let inherited = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        // A folder that `nobody` can't search would turn "not found" into "permission denied".
        let usable = env::split_paths(&inherited)
            .filter(|folder| User::current() != User::Root || folder.ancestors().all(is_public));
        env::join_paths([PathBuf::from(self.programs.path())].into_iter().chain(usable)).unwrap()
    }

    /// Why a test can't run here, if it can't.
    pub fn error(&mut self, user: User, needs: &[Need]) -> Option<String> {
        let path = self.search_path();
        [None]
            .into_iter()
            .chain(needs.iter().copied().map(Some))
            .find_map(|need| self.probed.entry((user, need)).or_insert_with(|| probe(&path, user, need)).clone())
    }
}

fn probe(path: &OsString, user: User, need: Option<Need>) -> Option<String> {
    let unless_it_runs = |line: &str, what: &str| {
        let world = World::new(path, user, None, &[]);
        let failure = world.command(line).failure()?;
        Some(format!("needs {what}: {failure}"))
    };
    match need {
        None if user == User::current() => None,
        None if user == User::Root => Some("needs root".into()),
        None => unless_it_runs("fixture tree", "to run programs as `nobody`"),
        Some(Need::Linux) => (!cfg!(target_os = "linux")).then(|| "needs Linux".into()),
        Some(Need::Cgroup) => Cgroup::create().err().map(|error| format!("needs a cgroup v2 to write to: {error}")),
        Some(Need::ForeignCgroup) => (user.switch().is_none()).then(|| "needs root, to switch to `nobody`".into()),
        Some(Need::Namespaces) => unless_it_runs("fixture with pid-namespace -- true", "PID and mount namespaces"),
        Some(Need::PrivatePorts) if user == User::Root => unless_it_runs("unshare -n true", "network namespaces"),
        Some(Need::PrivatePorts) => unless_it_runs("unshare -rn true", "user and network namespaces"),
        Some(Need::Seccomp) => unless_it_runs("fixture with deny=socket -- true", "seccomp"),
        #[cfg(target_os = "macos")]
        Some(Need::Fence) => Some("needs Linux".into()),
        #[cfg(target_os = "linux")]
        Some(Need::Fence) => (super::sys::landlock_version() < 6).then(|| "needs Landlock 6 (Linux 6.12)".into()),
        Some(Need::Ipv6) => std::net::TcpListener::bind("[::1]:0").err().map(|error| format!("needs IPv6: {error}")),
        Some(Need::Systemd) if user != User::current() => Some("needs a systemd manager; `nobody` has none".into()),
        Some(Need::Systemd) => {
            env::var_os("TENURE_TEST_SYSTEMD").is_none().then(|| "needs systemd, and TENURE_TEST_SYSTEMD=1".into())
        }
        Some(Need::Checkout) => (!checkout().join("docs").exists()).then(|| "needs the checkout".into()),
        Some(Need::Released) => {
            env::var_os(RELEASED_VARIABLE).is_none().then(|| "needs the release: run scripts/check-upgrade".into())
        }
        Some(Need::Tracking) if cfg!(target_os = "macos") => None,
        Some(Need::Tracking) if !cfg!(debug_assertions) || env::var_os("TENURE_TEST_BINARY").is_some() => {
            unless_it_runs("tenure run --backend darwin -- true", "macOS, or a debug build")
        }
        Some(Need::Tracking) => probe(path, user, Some(Need::Cgroup)),
        Some(Need::FileCapabilities) => {
            let script = r#"chown 65534 .. . && cp "$(command -v cat)" . && setcap cap_net_bind_service+p cat &&
                setpriv --reuid 65534 ./cat /proc/self/status | grep -q '^CapPrm:.*400$'"#;
            let failure = World::new(path, user, None, &[]).sh(script).failure()?;
            Some(format!("needs `setcap`, `setpriv` and a folder that heeds file capabilities: {failure}"))
        }
        Some(Need::SharedLibraries) => {
            let is_dynamic = cfg!(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")));
            (!is_dynamic).then(|| "needs a suite that is linked dynamically with glibc".into())
        }
        Some(Need::Program(name)) => {
            let found = env::split_paths(path).any(|folder| folder.join(name).is_file());
            (!found).then(|| format!("needs `{name}`"))
        }
    }
}

fn is_public(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.permissions().mode() & 0o001 != 0)
}

/// Root's checkout may be closed to `nobody`, so for root a symbolic link won't do.
fn install(program: &Path, place: &Path) -> io::Result<()> {
    if User::current() != User::Root {
        return symlink(program, place);
    }
    if is_public(program) && fs::hard_link(program, place).is_ok() {
        return Ok(());
    }
    fs::copy(program, place)?;
    fs::set_permissions(place, Permissions::from_mode(0o755))
}
