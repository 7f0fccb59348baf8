//! Whether a service speaks HTTP, as far as that can be told without sending it anything.
//!
//! A request would make a database log an attack, a debugger end its session, and a dev server compile a page.

use tenure_sys::log::LogFailure;
use tenure_sys::{procfs, sockets};

use super::{owner, url};
use crate::model::record::Record;
use crate::store::live::{Entry, Live};

/// The names of the processes and images of servers that speak something else.
const OTHER_SERVERS: &[&str] = &[
    "beanstalkd",
    "cassandra",
    "cockroach",
    "dragonfly",
    "kafka",
    "keydb",
    "mariadb",
    "mariadbd",
    "memcached",
    "mongo",
    "mongod",
    "mongodb",
    "mongos",
    "mosquitto",
    "mysql",
    "mysqld",
    "nats",
    "pgbouncer",
    "pgvector",
    "postgis",
    "postgres",
    "postgresql",
    "postmaster",
    "rabbitmq",
    "redis",
    "sccache",
    "sqlservr",
    "sshd",
    "timescaledb",
    "valkey",
];
/// Words that may follow such a name. Any other makes it another program, as in `mongo-express` or `redis-commander`.
const SERVER_SUFFIXES: &[&str] = &["", "-server", "-stack", "-stack-server", "-ha"];

/// `record` is the service's, with the address that it has now. `entries` are all the live workloads.
pub(crate) fn speaks_http(record: &Record, service: &Live, entries: &[Entry]) -> bool {
    let Some(lease) = &record.lease else { return false };
    if lease.url.is_none() {
        return false;
    }
    if let Some(template) = url::template_of(service) {
        return template.is_http();
    }
    match &record.containment.container {
        Some(container) => !is_other_server(image_name(&container.image)),
        None => !is_held_by_other_server(service, lease.port, entries),
    }
}

/// This goes by the process that listens, since the command may be only a script that starts it.
fn is_held_by_other_server(service: &Live, port: Option<u16>, entries: &[Entry]) -> bool {
    let mut members = owner::members_of(service, entries).unwrap_or_default();
    members.retain(|member| procfs::stat(member.pid()).is_some_and(|stat| is_other_server(&stat.name)));
    // Sockets are slow to list, and most services have no such process at all.
    if members.is_empty() {
        return false;
    }
    // Its sockets are not listed here, and such a server is seldom started beside another.
    if service.realm.net_namespace != procfs::realm().net_namespace {
        return true;
    }
    let listeners = sockets::listeners(port).log_failure().unwrap_or_default();
    let inodes: Vec<u64> = listeners.iter().map(|listener| listener.inode).collect();
    !owner::search(&members, &inodes).found.is_empty()
}

/// It is `postgres` for `docker.io/library/postgres:17`.
fn image_name(image: &str) -> &str {
    let last = image.rsplit('/').next().unwrap_or(image);
    last.split([':', '@']).next().unwrap_or(last)
}

pub(crate) fn is_other_server(name: &str) -> bool {
    OTHER_SERVERS.iter().any(|server| name.strip_prefix(server).is_some_and(|rest| SERVER_SUFFIXES.contains(&rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_is_told_from_the_web_tools_that_are_named_after_it() {
        for image in ["postgres:17", "localhost:5000/library/redis@sha256:0f", "valkey/valkey", "redis-server"] {
            assert!(is_other_server(image_name(image)), "{image}");
        }
        for image in ["postgrest/postgrest", "mongo-express:1", "redis/redisinsight", "node", ""] {
            assert!(!is_other_server(image_name(image)), "{image}");
        }
    }
}
