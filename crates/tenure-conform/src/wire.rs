//! What fixtures and the observer say to each other, over loopback or a Unix socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::evidence::Reading;
use crate::http::Answer;
use crate::kernel::procs::Process;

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
