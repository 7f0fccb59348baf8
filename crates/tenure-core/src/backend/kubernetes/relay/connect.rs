//! Making a connection to a pod's init.

use std::io;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tenure_sys::debug;

use crate::backend::container::remote::connection::{read_greeting, time_left};
use crate::backend::kubernetes::api::{Api, Failure};
use crate::backend::kubernetes::describe::CONTAINER;
use crate::backend::kubernetes::pod::BRIDGE_ARGUMENT;
use crate::backend::kubernetes::websocket::PodStream;
use crate::model::teardown::Time;

/// A pod whose container has been seen running.
pub(super) struct Target {
    pub name: String,
    pub uid: String,
    /// What runs this program there.
    pub program: Vec<String>,
}

impl Target {
    /// The pod that has its name, unless that is another by now.
    pub fn own<'a>(&self, pod: Option<&'a Value>) -> Option<&'a Value> {
        pod.filter(|pod| pod["metadata"]["uid"] == self.uid)
    }
}

pub(super) fn open(api: &Api, path: &str, until: Time) -> io::Result<PodStream> {
    debug!("opens {path}");
    PodStream::open(api, path, time_left(until)?)
}

/// Whether the server has refused a connection for now. It does so for some time after a node has joined.
pub(super) fn is_transient(error: &io::Error) -> bool {
    error.get_ref().and_then(|cause| cause.downcast_ref::<Failure>()).is_some_and(Failure::is_transient)
}

/// What the other end has said tells more than how the connection has ended.
pub(super) fn explain(connection: &PodStream, cause: io::Error) -> io::Error {
    if connection.complaint.is_empty() {
        cause
    } else {
        io::Error::other(Failure::of_answer(500, &connection.complaint).message)
    }
}

/// Starts a bridge, and returns the connection with what came after the greeting. A request names a pod only by its
/// name, so nothing is sent until the bridge has said which pod it is in.
pub(super) fn to_init(api: &Api, target: &Target, until: Time) -> io::Result<(PodStream, Vec<u8>)> {
    let mut path =
        format!("{}/{}/exec?container={CONTAINER}&stdin=true&stdout=true&stderr=true", api.pods(), target.name);
    for word in target.program.iter().map(String::as_str).chain([BRIDGE_ARGUMENT]) {
        path += &format!("&command={}", utf8_percent_encode(word, NON_ALPHANUMERIC));
    }
    let mut connection = open(api, &path, until)?;
    let (greeting, rest) = read_greeting(&mut connection, until).map_err(|cause| explain(&connection, cause))?;
    if greeting.pod_uid != target.uid {
        return Err(io::Error::other("another pod has taken its name"));
    }
    Ok((connection, rest))
}
