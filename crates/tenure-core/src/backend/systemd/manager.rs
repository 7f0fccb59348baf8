//! The systemd manager of this user, over D-Bus: the system's for root, else the user's own.
//!
//! Each call blocks on a runtime that starts no thread. Front and keeper never connect.

use std::future::poll_fn;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use futures_core::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use zbus::{Connection, DynamicType, MatchRule, MessageStream, OwnedObjectPath, OwnedVariant, Type, Variant};

use crate::model::process::Pid;
use crate::model::slice::SliceName;

const SERVICE: &str = "org.freedesktop.systemd1";
const ROOT: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
/// The limit for each call, which is also D-Bus's default.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(25);

pub struct Manager {
    bus: Connection,
    runtime: Runtime,
    /// Whether a PID means the same process to the manager as it does here.
    shares_pids: bool,
}

/// A loaded unit.
pub struct Unit {
    pub name: String,
    pub active: bool,
}

pub fn is_system() -> bool {
    tenure_sys::user_id() == 0
}

/// Whether systemd runs this machine, or this container.
pub fn is_booted() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// `DBUS_SESSION_BUS_ADDRESS` is not used, because it may name a bus without systemd. Agent clients strip
/// `XDG_RUNTIME_DIR`, and `su` leaves another user's, so the default path is tried first.
fn reach_bus() -> io::Result<UnixStream> {
    if !is_booted() {
        return Err(io::Error::other("systemd does not run here"));
    }
    let reach = |path: &Path| {
        UnixStream::connect(path).map_err(|why| io::Error::new(why.kind(), format!("{}: {why}", path.display())))
    };
    if is_system() {
        return reach(Path::new("/run/dbus/system_bus_socket"));
    }
    reach(Path::new(&format!("/run/user/{}/bus", tenure_sys::user_id()))).or_else(|why| {
        let named = std::env::var_os("XDG_RUNTIME_DIR").map(|folder| PathBuf::from(folder).join("bus"));
        named
            .and_then(|path| reach(&path).ok())
            .ok_or_else(|| io::Error::new(why.kind(), format!("this user's systemd manager is out of reach ({why})")))
    })
}

pub(crate) fn has_bus() -> bool {
    reach_bus().is_ok()
}

fn wait_for<T>(runtime: &Runtime, work: impl Future<Output = zbus::Result<T>>) -> io::Result<T> {
    match runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await }) {
        Ok(Err(zbus::Error::MethodError(_, Some(text), _))) => Err(io::Error::other(format!("systemd says: {text}"))),
        Ok(result) => result.map_err(io::Error::other),
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, "systemd does not answer")),
    }
}

/// Asking for this path loads the unit.
fn unit_path(unit: &str) -> String {
    let escape = |byte: u8| if byte.is_ascii_alphabetic() { char::from(byte).into() } else { format!("_{byte:02x}") };
    format!("{ROOT}/unit/{}", unit.bytes().map(escape).collect::<String>())
}

impl Manager {
    pub fn connect() -> io::Result<Self> {
        let stream = reach_bus()?;
        let shares_pids = tenure_sys::sockets::is_peer_visible(&stream);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        let bus = wait_for(&runtime, async { zbus::connection::Builder::unix_stream(stream).build().await })?;
        Ok(Self { bus, runtime, shares_pids })
    }

    fn call_on<R>(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> io::Result<R>
    where
        R: DeserializeOwned + Type,
    {
        let reply = wait_for(&self.runtime, self.bus.call_method(Some(SERVICE), path, Some(interface), method, body))?;
        reply.body().deserialize().map_err(io::Error::other)
    }

    fn call<R: DeserializeOwned + Type>(&self, method: &str, body: &(impl Serialize + DynamicType)) -> io::Result<R> {
        self.call_on(ROOT, MANAGER, method, body)
    }

    fn get<T: TryFrom<OwnedVariant>>(&self, path: &str, interface: &str, name: &str) -> io::Result<T> {
        let value: OwnedVariant = self.call_on(path, "org.freedesktop.DBus.Properties", "Get", &(interface, name))?;
        value.try_into().map_err(|_| io::Error::other(format!("systemd's {name} has an unexpected type")))
    }

    /// A unit's property. `interface` is `Unit`, or the unit's type, as `Slice` or `Service`.
    pub fn property<T: TryFrom<OwnedVariant>>(&self, unit: &str, interface: &str, name: &str) -> io::Result<T> {
        self.get(&unit_path(unit), &format!("{SERVICE}.{interface}"), name)
    }

    /// What it passes to the programs that it starts, as `NAME=VALUE`.
    pub fn environment(&self) -> io::Result<Vec<String>> {
        self.get(ROOT, MANAGER, "Environment")
    }

    /// The loaded units whose names match a pattern such as `*.slice`.
    pub fn units(&self, patterns: &[&str]) -> io::Result<Vec<Unit>> {
        type Row = (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);
        let rows: Vec<Row> = self.call("ListUnitsByPatterns", &(&[] as &[&str], patterns))?;
        Ok(rows.into_iter().map(|row| Unit { name: row.0, active: row.3 == "active" }).collect())
    }

    /// Whether a file describes the slice. systemd loads any name, as a slice without caps.
    pub fn is_defined(&self, slice: &SliceName) -> io::Result<bool> {
        if !self.property::<String>(slice.as_str(), "Unit", "FragmentPath")?.is_empty() {
            return Ok(true);
        }
        // Some distributions have a drop-in for every slice, in `slice.d`.
        let is_own = |path: &String| Path::new(path).parent().is_some_and(|up| up.ends_with(format!("{slice}.d")));
        Ok(self.property::<Vec<String>>(slice.as_str(), "Unit", "DropInPaths")?.iter().any(is_own))
    }

    /// A slice that is active and has no file counts too, unless it is a standard one, which should be installed with
    /// caps.
    pub fn has_slice(&self, slice: &SliceName) -> io::Result<bool> {
        Ok(self.is_defined(slice)? || (!SliceName::standard().contains(slice) && self.is_active(slice)?))
    }

    pub fn is_active(&self, slice: &SliceName) -> io::Result<bool> {
        Ok(self.property::<String>(slice.as_str(), "Unit", "ActiveState")? == "active")
    }

    /// Reads the unit files again. Nothing is restarted.
    pub fn reload(&self) -> io::Result<()> {
        self.call("Reload", &())
    }

    /// Only queues the stop. From then on the units inside are not restarted.
    pub fn begin_stop(&self, slice: &SliceName) -> io::Result<()> {
        self.call::<OwnedObjectPath>("StopUnit", &(slice.as_str(), "replace")).map(drop)
    }

    /// Moves this process into a new, delegated scope, and returns once systemd has done so.
    /// With `own_task_cap`, the manager's default cap on a unit's tasks is lifted.
    pub fn enter_scope(&self, unit: &str, slice: &SliceName, description: &str, own_task_cap: bool) -> io::Result<()> {
        // From another PID namespace our PID would name an unrelated process. systemd takes 0 to mean the caller.
        let pid = if self.shares_pids { std::process::id() } else { 0 };
        let mut properties = vec![
            ("Description", Variant::from(description)),
            ("Slice", slice.as_str().into()),
            // It also turns OOMPolicy from stop to continue.
            ("Delegate", true.into()),
            ("CollectMode", "inactive-or-failed".into()),
            ("PIDs", vec![pid].into()),
        ];
        if own_task_cap {
            properties.push(("TasksMax", u64::MAX.into()));
        }
        let mut ends = wait_for(&self.runtime, async {
            let rule = MatchRule::builder().msg_type(zbus::message::Type::Signal).interface(MANAGER);
            MessageStream::for_match_rule(rule.member("JobRemoved").build()?, &self.bus, None).await
        })?;
        let no_others: &[(&str, &[(&str, Variant<'_>)])] = &[];
        let result = wait_for(&self.runtime, async {
            let body = (unit, "replace", &properties[..], no_others);
            let start = self.bus.call_method(Some(SERVICE), ROOT, Some(MANAGER), "StartTransientUnit", &body);
            let mut start = std::pin::pin!(start);
            let mut is_queued = false;
            // The reply and the signals are polled together, because unread signals about other jobs would hold up the
            // reply.
            poll_fn(|context| {
                if !is_queued {
                    is_queued = start.as_mut().poll(context)?.is_ready();
                }
                while let Some(signal) = std::task::ready!(Pin::new(&mut ends).poll_next(context)) {
                    let (_, _, name, result): (u32, OwnedObjectPath, String, String) = signal?.body().deserialize()?;
                    if name == unit {
                        return Ok(result).into();
                    }
                }
                Ok("disconnected".to_owned()).into()
            })
            .await
        });
        // Dropping the stream starts a task that removes its match rule, and that needs a runtime.
        let _within = self.runtime.enter();
        drop(ends);
        match result?.as_str() {
            "done" => Ok(()),
            other => Err(io::Error::other(format!("systemd did not start {unit} ({other}); its journal says why"))),
        }
    }

    /// Moves a process to `below`, a cgroup in a delegated unit, from a cgroup that is not this user's.
    pub fn attach(&self, unit: &str, below: &str, pid: Pid) -> io::Result<()> {
        if !self.shares_pids {
            return Err(io::Error::other("systemd can't be asked to move a process of another PID namespace"));
        }
        self.call("AttachProcessesToUnit", &(unit, below, vec![pid.unsigned_abs()]))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_unit_name_becomes_an_object_path() {
        assert!(super::unit_path("9a-b.slice").ends_with("/unit/_39a_2db_2eslice"));
    }
}
