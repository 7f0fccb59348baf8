//! Messages between the relay and init that arrive exactly once and in order, over connections that break. No I/O.
//!
//! Each side numbers its messages, and keeps them until the other has acknowledged them. On a new connection it sends
//! those again, and the other drops what it has had. An acknowledgement is also the heartbeat.
//!
//! A frame has a number of 8 bytes, two lengths of 4, a message in JSON, and the bytes of a stream. A frame without a
//! message acknowledges all up to its number.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::{InitConfig, InitEvent, InitRequest};
use super::streams::Stream;
use super::timing::Timing;
use crate::model::verdict::Disruption;
use crate::wire;

/// The relay refuses an init from an image that has another number.
pub(crate) const PROTOCOL: u32 = 1;
const HEAD: usize = 16;
/// This is above the longest command line, with each of its bytes written as a number.
const MAX_FRAME: usize = 64 << 20;

/// The line with which a bridge opens a connection, or an init that needs none.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub protocol: u32,
    /// It is empty outside a pod.
    pub pod_uid: String,
}

impl Greeting {
    pub fn line(pod_uid: String) -> io::Result<Vec<u8>> {
        wire::encode(&Self { protocol: PROTOCOL, pod_uid })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// With `is_merged`, the command's stderr is its stdout, which keeps the order of the two.
    Start {
        config: InitConfig,
        /// The working folder, relative to init's own.
        folder: Option<PathBuf>,
        timing: Timing,
        is_merged: bool,
        /// The ports inside that are published.
        ports: Vec<u16>,
    },
    Request(InitRequest),
    Event(InitEvent),
    /// Init is stopping the command, and not at the relay's request.
    Disrupted(Disruption),
    /// No process is left, and all output has been sent.
    Finished,
    /// A service may run for this long from now, with or without a heartbeat.
    Lease(Duration),
    /// Which of the published ports the command listens on.
    Listening(Vec<u16>),
    /// A client has connected. Its bytes are those of [`Stream::Connection`] with this number.
    Connect {
        number: u64,
        to: Destination,
    },
    Data(Stream, #[serde(skip)] Vec<u8>),
    End(Stream),
    /// This many bytes have been passed on, so as many more may be sent.
    Taken(Stream, usize),
    /// Nobody reads this stream any more.
    Closed(Stream),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Destination {
    Port(u16),
    /// A new init, for one `tenure exec`. The connection then carries a link of its own.
    Exec,
}

#[derive(Default)]
pub(crate) struct Link {
    /// The frames of the last messages, up to number `sent`.
    unacknowledged: VecDeque<Vec<u8>>,
    sent: u64,
    received: u64,
    /// What is to be written to the current connection. The caller removes what it has written.
    pub outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

fn frame(number: u64, json: &[u8], data: &[u8]) -> Vec<u8> {
    let lengths = [json.len(), data.len()].map(|length| (length as u32).to_be_bytes());
    [&number.to_be_bytes()[..], &lengths[0], &lengths[1], json, data].concat()
}

fn read_number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

impl Link {
    pub fn send(&mut self, message: &Message) {
        let data = if let Message::Data(_, data) = message { data.as_slice() } else { &[] };
        self.sent += 1;
        // Every key is a string and no field's serialiser can fail.
        let frame = frame(self.sent, &wire::encode(message).unwrap_or_default(), data);
        self.outgoing.extend_from_slice(&frame);
        self.unacknowledged.push_back(frame);
    }

    pub fn acknowledge(&mut self) {
        self.outgoing.extend(frame(self.received, &[], &[]));
    }

    pub fn is_acknowledged(&self) -> bool {
        self.unacknowledged.is_empty()
    }

    /// Call this for each new connection.
    pub fn restart(&mut self) {
        self.incoming.clear();
        self.outgoing = self.unacknowledged.iter().flatten().copied().collect();
        self.acknowledge();
    }

    /// Takes in the bytes of one read, and adds the new messages to `messages`. After an error the connection is useless.
    pub fn receive(&mut self, bytes: &[u8], messages: &mut Vec<Message>) -> io::Result<()> {
        self.incoming.extend_from_slice(bytes);
        let (before, mut rest) = (self.received, self.incoming.as_slice());
        while let Some((head, body)) = rest.split_at_checked(HEAD) {
            let number = read_number(&head[..8]);
            let [json_length, data_length] = [&head[8..12], &head[12..]].map(|bytes| read_number(bytes) as usize);
            let is_in_range = if json_length == 0 { number <= self.sent } else { number <= self.received + 1 };
            if !is_in_range || json_length + data_length > MAX_FRAME {
                return Err(io::Error::other("the other side has sent something that is not a frame"));
            }
            let Some((body, after)) = body.split_at_checked(json_length + data_length) else { break };
            rest = after;
            if json_length == 0 {
                let waiting = ((self.sent - number) as usize).min(self.unacknowledged.len());
                self.unacknowledged.drain(..self.unacknowledged.len() - waiting);
            } else if number > self.received {
                messages.push(match wire::decode(&body[..json_length])? {
                    Message::Data(stream, _) => Message::Data(stream, body[json_length..].to_vec()),
                    message => message,
                });
                self.received = number;
            }
        }
        self.incoming.drain(..self.incoming.len() - rest.len());
        if self.received > before {
            self.acknowledge();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn carry(from: &mut Link, to: &mut Link, most: usize, arrived: &mut Vec<Message>) {
        let bytes: Vec<u8> = from.outgoing.drain(..most.min(from.outgoing.len())).collect();
        to.receive(&bytes, arrived).unwrap();
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn each_message_arrives_once_wherever_the_connection_breaks(steps in prop::collection::vec((0..4, 0..90usize), 0..200)) {
            let (mut near, mut far) = (Link::default(), Link::default());
            let (mut sent, mut arrived) = (Vec::new(), Vec::new());
            for (step, size) in steps {
                match step {
                    0 => {
                        sent.push(vec![sent.len() as u8; size]);
                        near.send(&Message::Data(Stream::Input, sent[sent.len() - 1].clone()));
                    }
                    1 => carry(&mut near, &mut far, size, &mut arrived),
                    2 => carry(&mut far, &mut near, size, &mut Vec::new()),
                    _ => [&mut near, &mut far].into_iter().for_each(Link::restart),
                }
            }
            carry(&mut near, &mut far, usize::MAX, &mut arrived);
            carry(&mut far, &mut near, usize::MAX, &mut Vec::new());
            let data = |message| if let Message::Data(_, data) = message { data } else { unreachable!() };
            prop_assert_eq!(arrived.into_iter().map(data).collect::<Vec<_>>(), sent);
            prop_assert!(near.is_acknowledged());
        }
    }

    #[test]
    fn a_gap_or_text_is_refused() {
        for bytes in [frame(2, b"\"Finished\"", &[]), frame(1, &[], &[]), b"sh: not found, and more".to_vec()] {
            assert!(Link::default().receive(&bytes, &mut Vec::new()).is_err());
        }
    }
}
