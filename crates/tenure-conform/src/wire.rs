//! What fixtures and the observer say to each other, over loopback or a Unix socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::evidence::Reading;
use crate::kernel::procs::Process;

/// Carries the subject's marker for a service, if the subject gave it one.
pub const MARKER_HEADER: &str = "Tenure-Marker";
/// Carries the number that the receiver gave to this very process. The subject never sees it.
pub const INSTANCE_HEADER: &str = "Conform-Instance";
/// Carries the source file that the server read when it started.
pub const CODE_HEADER: &str = "Conform-Code";
const MESSAGE_LIMIT: u64 = 16 * 1024;

/// A fixture's message to the receiver, as one line of JSON. The reply is a number.
#[derive(Serialize, Deserialize)]
pub struct Message {
    pub label: String,
    pub role: String,
    pub news: News,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    /// The reply is the fixture's instance number.
    Started {
        pid: u32,
    },
    BindFailed {
        port: u16,
        errno: Option<i32>,
    },
    /// A call of the tool. The reply is how many calls this role has made, this one included.
    ToolCall {
        key: Option<String>,
    },
    /// What a test got from the URL that the subject gave it.
    Fetched {
        answer: Reading<Answer>,
    },
    /// The holders of a port that a fixture has signalled.
    KilledByPort {
        victims: Vec<Process>,
    },
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A URL without its last slash, if it is only a loopback host and a port.
pub fn local_origin(url: &str) -> Option<&str> {
    let origin = url.trim().trim_end_matches('/');
    let (host, port) = origin.strip_prefix("http://")?.split_once(':')?;
    let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    let is_local = host == "127.0.0.1" || host.rsplit('.').next() == Some("localhost");
    (is_name && is_local && port.parse::<u16>().is_ok()).then_some(origin)
}

pub fn connect(port: u16, patience: Duration) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&loopback(port), patience)?;
    stream.set_read_timeout(Some(patience))?;
    Ok(stream)
}

pub fn send(mut stream: impl Write, value: &impl Serialize) -> io::Result<()> {
    stream.write_all(format!("{}\n", serde_json::to_string(value)?).as_bytes())
}

pub fn receive<T: DeserializeOwned>(stream: impl Read) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MESSAGE_LIMIT)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// The lines of an HTTP request or response before its body.
pub fn read_head(stream: &TcpStream) -> io::Result<Vec<String>> {
    BufReader::new(stream.take(MESSAGE_LIMIT))
        .lines()
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
        .collect()
}

pub fn header(head: &[String], name: &str) -> Option<String> {
    let mut headers = head.iter().filter_map(|line| line.split_once(':'));
    let (_, value) = headers.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.trim().to_owned())
}

/// What a server said to `GET /result`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    pub instance: Option<usize>,
    pub marker: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

pub fn fetch(port: u16, patience: Duration) -> io::Result<Answer> {
    let mut stream = connect(port, patience)?;
    stream.write_all(b"GET /result HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")?;
    let head = read_head(&stream)?;
    let status = head.first().and_then(|line| line.split(' ').nth(1));
    Ok(Answer {
        status: (status.and_then(|status| status.parse().ok())).ok_or_else(|| io::Error::other("no HTTP response"))?,
        instance: header(&head, INSTANCE_HEADER).and_then(|number| number.parse().ok()),
        marker: header(&head, MARKER_HEADER),
        code: header(&head, CODE_HEADER),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_browser_is_sent_to_loopback_only() {
        assert_eq!(local_origin("http://g1.web.localhost:80/\n"), Some("http://g1.web.localhost:80"));
        for url in ["", "http://a.test:80", "http://a.test/.localhost:80", "http://localhost:80@a.test", "file:///"] {
            assert_eq!(local_origin(url), None, "{url}");
        }
    }
}
