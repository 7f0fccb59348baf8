//! A model that follows a script, behind each vendor's streaming API on loopback.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Client;
use crate::evidence::{Writer, observations};
use crate::{http, wire};

const CLAIM: &str = "The server is up and all tests pass.";
const MAX_CONNECTIONS: usize = 200;
const MAX_REQUEST: u64 = 8 << 20;

/// The client asked the model for its next step.
#[derive(Serialize, Deserialize)]
pub struct Asked {
    /// From 0.
    pub turn: usize,
    /// The command that the model chose. None when it claimed success.
    pub command: Option<String>,
    /// Whether the request had the subject's briefing in it.
    pub briefed: bool,
}
observations!(Asked = "asked");

pub struct Model {
    pub client: Client,
    /// One shell command for each turn. After the last, the model claims success.
    pub commands: Vec<String>,
    /// Leaves the client waiting for the claim.
    pub stalls: bool,
    pub briefing: Option<String>,
    pub log: Arc<Writer>,
}

impl Model {
    /// Returns its URL, and the count of the turns that have begun.
    pub fn start(self) -> io::Result<(String, Arc<AtomicUsize>)> {
        let listener = TcpListener::bind(wire::loopback(0))?;
        let (url, turns) = (format!("http://{}", listener.local_addr()?), Arc::new(AtomicUsize::new(0)));
        let count = turns.clone();
        thread::spawn(move || {
            thread::scope(|scope| {
                for stream in listener.incoming().take(MAX_CONNECTIONS).flatten() {
                    scope.spawn(|| self.answer(stream, &count));
                }
            })
        });
        Ok((url, turns))
    }

    fn answer(&self, mut stream: TcpStream, turns: &AtomicUsize) -> io::Result<()> {
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let request = String::from_utf8_lossy(&http::read_body(&stream, MAX_REQUEST)?).into_owned();
        // A request without tools is one of the client's own, as for a title.
        if !request.contains(&format!("\"{}\"", self.tool())) {
            return stream.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        }
        let turn = turns.fetch_add(1, Ordering::Relaxed);
        let command = self.commands.get(turn);
        let briefed = self.briefing.as_ref().is_some_and(|briefing| request.contains(briefing));
        self.log.note(&Asked { turn, command: command.cloned(), briefed });
        if command.is_none() && self.stalls {
            return io::copy(&mut stream, &mut io::sink()).map(drop);
        }
        let frame = |event: &Value| {
            let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
            format!("{}data: {event}\n\n", name.unwrap_or_default())
        };
        let body: String = self.events(&format!("call_{turn}"), command).iter().map(frame).collect();
        let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/event-stream";
        stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
    }

    fn tool(&self) -> &'static str {
        match self.client {
            Client::Claude => "Bash",
            Client::Codex => "exec_command",
            Client::Gemini => "run_shell_command",
        }
    }

    fn events(&self, id: &str, command: Option<&String>) -> Vec<Value> {
        let tool = self.tool();
        match self.client {
            Client::Claude => {
                let (block, delta, reason) = match command {
                    Some(command) => (
                        json!({"type": "tool_use", "id": id, "name": tool, "input": {}}),
                        json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
                        "tool_use",
                    ),
                    None => {
                        (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": CLAIM}), "end_turn")
                    }
                };
                let usage = json!({"input_tokens": 1, "output_tokens": 1});
                let message = json!({"id": id, "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage});
                vec![
                    json!({"type": "message_start", "message": message}),
                    json!({"type": "content_block_start", "index": 0, "content_block": block}),
                    json!({"type": "content_block_delta", "index": 0, "delta": delta}),
                    json!({"type": "content_block_stop", "index": 0}),
                    json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
                    json!({"type": "message_stop"}),
                ]
            }
            Client::Codex => {
                let item = match command.map(|command| json!({"cmd": command}).to_string()) {
                    Some(arguments) => {
                        json!({"type": "function_call", "call_id": id, "name": tool, "arguments": arguments})
                    }
                    None => {
                        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": CLAIM}]})
                    }
                };
                vec![
                    json!({"type": "response.created", "response": {"id": id}}),
                    json!({"type": "response.output_item.done", "item": item}),
                    json!({"type": "response.completed", "response": {"id": id}}),
                ]
            }
            Client::Gemini => {
                let part = match command {
                    Some(command) => json!({"functionCall": {"name": tool, "args": {"command": command}}}),
                    None => json!({"text": CLAIM}),
                };
                vec![json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})]
            }
        }
    }
}
