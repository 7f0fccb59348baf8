//! Asking a server for its marker.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use tenure_sys::clock;

/// For the whole head. A dev server compiles a page on its first request.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_HEAD: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;

#[derive(Debug, PartialEq)]
pub(crate) struct Answer {
    pub status: u16,
    pub markers: Vec<String>,
}

/// One GET. `host` and `path` must be fit for a request's head. A redirect is not followed.
pub(crate) fn ask(address: SocketAddr, host: &str, path: &str) -> io::Result<Answer> {
    let deadline = clock::awake() + PATIENCE;
    let too_slow = || io::Error::new(io::ErrorKind::TimedOut, format!("it took over {}s", PATIENCE.as_secs()));
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nCache-Control: no-cache\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    let (mut head, mut length) = (vec![0; MAX_HEAD], 0);
    while length < MAX_HEAD {
        let left = deadline.checked_sub(clock::awake()).filter(|left| !left.is_zero()).ok_or_else(too_slow)?;
        stream.set_read_timeout(Some(left))?;
        length += match stream.read(&mut head[length..]) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(too_slow()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            read => read?,
        };
        if let Some(answer) =
            parse(&head[..length]).map_err(|why| io::Error::other(format!("it is not HTTP ({why})")))?
        {
            // Closing on an unread body would reset the connection, which many servers log as an error.
            stream.set_read_timeout(Some(Duration::from_millis(5)))?;
            (0..32).take_while(|_| stream.read(&mut head).is_ok_and(|read| read > 0)).count();
            return Ok(answer);
        }
    }
    Err(io::Error::other("its headers are larger than 64 KiB"))
}

/// `None` until the head of the final response is whole.
fn parse(mut bytes: &[u8]) -> Result<Option<Answer>, httparse::Error> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = response.parse(bytes)? else { return Ok(None) };
        if let Some(status) = response.code.filter(|status| *status >= 200) {
            let markers = response.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("tenure-marker"));
            let markers = markers.map(|header| String::from_utf8_lossy(header.value).into_owned()).collect();
            return Ok(Some(Answer { status, markers }));
        }
        bytes = &bytes[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_head_of_the_final_response_counts() {
        let sent = b"HTTP/1.1 103 Early\r\nTenure-Marker: a\r\n\r\nHTTP/1.0 404 No\r\ntenure-marker: b\r\n\r\nTenure-Marker: c";
        assert_eq!(parse(sent), Ok(Some(Answer { status: 404, markers: vec!["b".into()] })));
        assert_eq!(parse(&sent[..60]), Ok(None));
        assert!(parse(b"-ERR unknown command\r\n").is_err());
    }
}
