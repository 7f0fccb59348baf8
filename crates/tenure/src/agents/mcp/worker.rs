//! The process of one call. It adopts the call's sandbox policy and session, and then does what the tool does.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenure_core::api::caller::Caller;
use tenure_core::api::conversation::Conversation;
use tenure_core::api::mcp::{self, Link};
use tenure_core::api::{self, Attachments};
use tenure_core::model::authority::Standing;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::names::SessionName;
use tenure_core::model::policy::Policy;
use tenure_core::model::process::Identity;
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::answer::Answer;
use super::tools::tasks::Task;
use super::tools::{self, Call, Tool};

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub tool: String,
    pub arguments: Value,
    pub is_read_only: bool,
    /// The server's `--session`.
    pub named: Option<SessionName>,
    /// `None` leaves it to the variables.
    pub conversation: Option<SessionName>,
    pub client: Option<Identity>,
    /// The conversation's session is to end with the client, whether or not that has hooks.
    pub watches_client: bool,
    pub policy: Option<Policy>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// The latest line of a service that is starting.
    Line(String),
    Answer(Result<Answer>),
    /// The worker waits for the server's word, and then becomes the task's front.
    TaskIsPrepared,
}

enum Done {
    Answered(Answer),
    Prepared(Box<Task>),
}

pub(crate) fn main() -> Result<u8> {
    let (link, request): (Link, Request) = Link::open()?;
    if let Some(policy) = &request.policy {
        mcp::adopt_policy(policy);
    }
    if request.is_read_only {
        mcp::forbid_git();
    }
    let tool =
        tools::named(&request.tool, request.is_read_only).ok_or_else(|| Error::usage("there is no such tool"))?;
    let caller = match identify(&request) {
        Ok(caller) => caller,
        Err(error) => {
            link.send(&Message::Answer(Err(error)));
            return Ok(0);
        }
    };
    let watched = watched_client(&caller, &request);
    let call = Call { caller, request: &request, on_line: &|line| link.send(&Message::Line(line.into())) };
    let done = match tool {
        Tool::Answers(answer) => answer(&call).map(Done::Answered),
        Tool::RunsTask(prepare) => prepare(&call).map(|task| Done::Prepared(Box::new(task))),
    };
    if let Some(client) = watched {
        end_session_if_gone(&call.caller, client);
    }
    match done {
        Ok(Done::Prepared(task)) => become_front(link, *task),
        Ok(Done::Answered(answer)) => link.send(&Message::Answer(Ok(answer))),
        Err(error) => link.send(&Message::Answer(Err(error))),
    }
    Ok(0)
}

fn identify(request: &Request) -> Result<Caller> {
    let mut caller = match &request.conversation {
        Some(session) => Caller::in_conversation(request.named.clone(), Some(session.clone()))?,
        None => Caller::identify(request.named.clone())?,
    };
    caller.is_mcp_client = true;
    Ok(caller)
}

/// The client, if the call's session ends with it. If the request asks for that, the watch on the client starts here.
fn watched_client(caller: &Caller, request: &Request) -> Option<Identity> {
    let is_in_conversation =
        caller.actor.standing == Standing::Conversation && request.conversation.as_ref() == Some(caller.scope());
    if !is_in_conversation || request.is_read_only {
        return None;
    }
    let (client, conversation) = (request.client?, Conversation::of(caller).ok()?);
    if request.watches_client {
        api::session::enter(caller).and_then(|()| conversation.watch_client(client, false)).log_failure();
    } else if !conversation.is_watched() {
        return None;
    }
    Some(client)
}

/// A client that has died during the call has had its session ended, perhaps before the call started a service in it.
fn end_session_if_gone(caller: &Caller, client: Identity) {
    if !procfs::is_running(client) && Conversation::of(caller).is_ok_and(|conversation| !conversation.is_watched()) {
        api::session::end(caller).log_failure();
    }
}

fn become_front(link: Link, Task { caller, plan, mut attachments }: Task) -> ! {
    link.send(&Message::TaskIsPrepared);
    if !link.may_go_on() {
        attachments = Attachments::refusing(Error::failed("the call was cancelled before the command ran").into());
    }
    api::run::become_front(caller, &plan, link.attach_to(attachments))
}
