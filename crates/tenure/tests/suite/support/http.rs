//! Just enough HTTP/1.1 to see what is on the wire. It connects to 127.0.0.1 only.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use super::time::deadline;

/// The head of a request or a response.
#[derive(Debug)]
pub struct Head(pub String);

impl Head {
    /// `None` at the end of the stream.
    pub fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            stream.read_line(&mut text).ok().filter(|length| *length > 0)?;
        }
        Some(Self(text))
    }

    /// A request's path, or a response's status.
    pub fn second_word(&self) -> &str {
        self.0.split(' ').nth(1).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.0.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn length(&self) -> u64 {
        self.header("content-length").map_or(0, |length| length.parse().expect("a length"))
    }
}

#[derive(Debug)]
pub struct Response {
    pub head: Head,
    pub body: String,
}

impl Response {
    #[track_caller]
    pub fn has(&self, status: u16, words: &str) -> &Self {
        assert!(self.head.second_word() == status.to_string() && self.body.contains(words), "{self:?}");
        self
    }
}

pub struct Client {
    pub host: String,
    pub stream: BufReader<TcpStream>,
}

/// Of a URL without a path.
#[track_caller]
pub fn port_of(url: &str) -> u16 {
    url.rsplit(':').next().unwrap().parse().expect("a port")
}

#[track_caller]
pub fn get(url: &str, path: &str) -> Response {
    Client::open(url).get(path)
}

impl Client {
    #[track_caller]
    pub fn open(url: &str) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port_of(url))).expect("connect");
        stream.set_read_timeout(Some(deadline() * 2)).and(stream.set_write_timeout(Some(deadline()))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { host: url.trim_start_matches("http://").into(), stream: BufReader::new(stream) }
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.get_mut().write_all(bytes.as_ref()).expect("send");
    }

    /// `start` is a method and a target. Each line of `headers` ends with CR LF.
    #[track_caller]
    pub fn request(&mut self, start: &str, headers: &str) {
        self.send(format!("{start} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n", self.host));
    }

    #[track_caller]
    pub fn head(&mut self) -> Head {
        Head::read(&mut self.stream).expect("a response")
    }

    #[track_caller]
    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).expect("more of the body");
        bytes
    }

    /// One that has a `Content-Length`.
    #[track_caller]
    pub fn response(&mut self) -> Response {
        let head = self.head();
        Response { body: String::from_utf8(self.bytes(head.length() as usize)).unwrap(), head }
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Response {
        self.request(&format!("GET {path}"), "");
        self.response()
    }

    /// Reads until the text has come, whatever is around it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            seen.extend(self.bytes(1));
        }
    }

    /// Waits for the other side to close or reset the connection, with nothing more sent.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        let end = self.stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    }
}
