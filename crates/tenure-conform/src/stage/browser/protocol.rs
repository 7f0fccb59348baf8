//! WebDriver's commands, over HTTP or over Marionette, in which Firefox takes them with no driver.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::evidence::Halt;
use crate::stage::Stage;
use crate::text::Context;
use crate::{http, wire};

/// Seconds for one command. The longest is a page that a dev server must compile first.
pub const PATIENCE: f64 = 45.0;
const REPLY_LIMIT: u64 = 1 << 20;

/// A command's HTTP method, its path below the session, and its name in Marionette.
#[derive(Clone, Copy)]
pub struct Command(&'static str, &'static str, &'static str);

pub const NEW_SESSION: Command = Command("POST", "", "WebDriver:NewSession");
pub const QUIT: Command = Command("DELETE", "", "Marionette:Quit");
pub const NEW_TAB: Command = Command("POST", "/window/new", "WebDriver:NewWindow");
pub const CURRENT_TAB: Command = Command("GET", "/window", "WebDriver:GetWindowHandle");
pub const SWITCH_TAB: Command = Command("POST", "/window", "WebDriver:SwitchToWindow");
pub const CLOSE_TAB: Command = Command("DELETE", "/window", "WebDriver:CloseWindow");
pub const NAVIGATE: Command = Command("POST", "/url", "WebDriver:Navigate");
pub const EXECUTE: Command = Command("POST", "/execute/sync", "WebDriver:ExecuteScript");

pub enum Link {
    /// `session` is the path that commands go below.
    Http {
        port: u16,
        session: String,
    },
    Marionette(TcpStream),
}

/// The browser's answer to a command: a value, or its reason for having none.
pub type Reply = Result<Value, String>;

impl Link {
    pub fn http(port: u16) -> Self {
        let session = "/session".to_owned();
        Self::Http { port, session }
    }

    pub fn marionette(stage: &Stage, port: u16) -> Result<Self, Halt> {
        let stream = connect(port)?;
        receive(stage, &stream, marionette_body).map(|_greeting| Self::Marionette(stream))
    }

    pub fn send(&mut self, stage: &Stage, command: Command, arguments: &Value) -> Result<Reply, Halt> {
        let Command(method, path, name) = command;
        let (mut value, error) = match self {
            Self::Http { port, session } => {
                let body = if method == "POST" { arguments.to_string() } else { String::new() };
                let request = format!(
                    "{method} {session}{path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\
                     Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
                let mut stream = connect(*port)?;
                stream.write_all(request.as_bytes()).cannot("reach the browser")?;
                let reply = receive(stage, &stream, http_body)?;
                if let Some(id) = reply["value"]["sessionId"].as_str() {
                    *session = format!("/session/{id}");
                }
                let error = reply["value"].clone();
                (reply, error)
            }
            Self::Marionette(stream) => {
                let body = json!([0, 1, name, arguments]).to_string();
                write!(stream, "{}:{body}", body.len()).cannot("reach the browser")?;
                let reply = receive(stage, stream, marionette_body)?;
                (reply[3].clone(), reply[2].clone())
            }
        };
        if let Some(error_code) = error["error"].as_str() {
            return Ok(Err(format!("{name}: {error_code}: {}", error["message"].as_str().unwrap_or_default())));
        }
        // Marionette wraps only the results that are not objects of its own making.
        Ok(Ok(value.get_mut("value").map(Value::take).unwrap_or(value)))
    }
}

fn connect(port: u16) -> Result<TcpStream, String> {
    let stream = wire::connect(port, Duration::from_secs(5)).cannot("reach the browser")?;
    stream.set_nodelay(true).cannot("reach the browser")?;
    // Short, so that an interruption is noticed while the browser is busy.
    stream.set_read_timeout(Some(Duration::from_millis(100))).cannot("reach the browser")?;
    Ok(stream)
}

/// Reads until `body` finds a whole message.
fn receive(stage: &Stage, mut stream: &TcpStream, body: fn(&[u8]) -> Option<&[u8]>) -> Result<Value, Halt> {
    let (mut bytes, mut chunk) = (Vec::new(), [0; 16 * 1024]);
    let reply = stage.wait_until(stage.after(PATIENCE), || {
        match stream.read(&mut chunk) {
            Ok(0) => return Some(Err("the browser closed the connection".to_owned())),
            Ok(count) => bytes.extend(&chunk[..count]),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            Err(cause) => return Some(Err(cause).cannot("hear the browser")),
        }
        if bytes.len() as u64 > REPLY_LIMIT {
            return Some(Err("the browser's reply is larger than 1 MiB".to_owned()));
        }
        Some(serde_json::from_slice(body(&bytes)?).cannot("read the browser's reply"))
    })?;
    Ok(reply.ok_or("the browser did not answer")??)
}

fn http_body(bytes: &[u8]) -> Option<&[u8]> {
    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n")?;
    let head: Vec<_> = String::from_utf8_lossy(&bytes[..end]).lines().map(str::to_owned).collect();
    bytes[end + 4..].get(..http::header(&head, "Content-Length")?.parse().ok()?)
}

/// A message is `LENGTH:JSON`.
fn marionette_body(bytes: &[u8]) -> Option<&[u8]> {
    let colon = bytes.iter().position(|&byte| byte == b':')?;
    bytes[colon + 1..].get(..str::from_utf8(&bytes[..colon]).ok()?.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_whole_only_with_its_last_byte() {
        let http = b"HTTP/1.1 200 OK\r\ncontent-length:4\r\n\r\nnull";
        assert_eq!(http_body(http), Some(&b"null"[..]));
        assert!((0..http.len()).all(|end| http_body(&http[..end]).is_none()));
        let marionette = b"7:{\"a\":1}";
        assert_eq!(marionette_body(marionette), Some(&marionette[2..]));
        assert!((0..marionette.len()).all(|end| marionette_body(&marionette[..end]).is_none()));
    }
}
