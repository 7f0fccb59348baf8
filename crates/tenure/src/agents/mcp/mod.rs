//! A Model Context Protocol server on stdin and stdout.
//!
//! Clients start it outside the sandbox of their shell tool, so a service that it starts can last. The server only
//! speaks the protocol. Each call is carried out by a [`worker`], in a process of its own.

mod answer;
mod arguments;
mod call;
mod catalogue;
mod conversation;
mod tail;
mod tools;
mod transport;
pub(crate) mod worker;

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::names::SessionName;
use tenure_core::model::policy::{self, Policy, Surroundings};
use tenure_core::model::process::Identity;
use tenure_core::model::text::{clip, printable, without_colours};
use tenure_sys::log::LogFailure;
use tokio::sync::{Semaphore, watch};

use self::answer::Answer;
use self::call::Observer;
use self::transport::Requests;
use self::worker::Request;

const MAX_CALLS: usize = 64;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const MAX_PROGRESS_LINE: usize = 200;

pub(crate) struct Options {
    pub session: Option<SessionName>,
    /// Every call must bring the policy of Codex's sandbox, and all that it starts runs under that.
    pub keeps_sandbox: bool,
    pub is_read_only: bool,
}

/// Returns when the client closes stdin. A task that still runs then ends with this process.
pub(crate) fn serve(options: Options) -> Result<()> {
    let surroundings = if options.keeps_sandbox { Some(surroundings()?) } else { None };
    let calls = Arc::new(Semaphore::new(MAX_CALLS));
    let server = Server { options, surroundings, ancestors: conversation::up_to_client(), calls };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().cannot("start a runtime")?;
    let served = runtime.block_on(async {
        match server.serve(Requests::new()).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            started => started.cannot("greet the MCP client")?.waiting().await.cannot("serve MCP").map(drop),
        }
    });
    runtime.shutdown_background();
    served
}

fn surroundings() -> Result<Surroundings> {
    if !tenure_sys::IS_LINUX {
        return Err(Error::usage("--sandbox works only on Linux, where a process can hold a sandbox's orphans"));
    }
    Ok(Surroundings {
        program: std::env::current_exe().cannot("find this program")?,
        folder: std::env::current_dir().cannot("find the current folder")?,
        temporary_folder: std::env::temp_dir(),
        state_folder: tenure_core::api::mcp::state_folder()?,
    })
}

struct Server {
    options: Options,
    /// Only with `--sandbox`.
    surroundings: Option<Surroundings>,
    /// The last is the client.
    ancestors: Vec<Identity>,
    calls: Arc<Semaphore>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder().enable_tools().build();
        if self.options.keeps_sandbox {
            capabilities.experimental = Some([(policy::CAPABILITY.to_owned(), JsonObject::new())].into());
        }
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("tenure", env!("CARGO_PKG_VERSION")))
            .with_instructions(catalogue::instructions(&self.options))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalogue::tools(self.options.is_read_only)))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if tools::named(&call.name, self.options.is_read_only).is_none() {
            return Err(ErrorData::invalid_params(format!("there is no tool named {}", clip(&call.name, 64)), None));
        }
        let mut answer = self.answer(call, &context).await.unwrap_or_else(|error| Answer::refusal(&error));
        answer.cap();
        let result = if answer.is_good { CallToolResult::structured } else { CallToolResult::structured_error };
        Ok(result(answer.value).into())
    }
}

impl Server {
    fn request(&self, call: CallToolRequestParams, meta: &JsonObject) -> Result<Request> {
        let Options { session, keeps_sandbox, is_read_only } = &self.options;
        Ok(Request {
            policy: match &self.surroundings {
                Some(surroundings) => Policy::of_call(meta, surroundings)?,
                None => None,
            },
            tool: call.name.into(),
            arguments: Value::Object(call.arguments.unwrap_or_default()),
            is_read_only: *is_read_only,
            named: session.clone(),
            // From a conversation, `--session` could name only a child of that, which would end with it.
            conversation: match session {
                Some(_) => None,
                None => conversation::stated_in(meta).or_else(|| conversation::noted_for(&self.ancestors)),
            },
            client: self.ancestors.last().copied(),
            // Codex runs no hook until the user has trusted it.
            watches_client: *keeps_sandbox,
        })
    }

    async fn answer(&self, call: CallToolRequestParams, context: &RequestContext<RoleServer>) -> Result<Answer> {
        let request = self.request(call, &context.meta)?;
        let busy = |_| Error::failed(format!("{MAX_CALLS} calls are under way: wait for one, or cancel it"));
        let permit = Arc::clone(&self.calls).try_acquire_owned().map_err(busy)?;
        let (cancellation, (lines, latest)) = (context.ct.clone(), watch::channel(String::new()));
        let mut work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let on_line = &|line| drop(lines.send_replace(line));
            call::carry_out(&request, &Observer { is_cancelled: &|| cancellation.is_cancelled(), on_line })
        });
        let mut waited = Duration::ZERO;
        loop {
            if let Ok(finished) = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
                return finished.cannot("finish the call").flatten();
            }
            waited += PROGRESS_INTERVAL;
            if let Some(token) = context.meta.get_progress_token()
                && !context.ct.is_cancelled()
            {
                let line = without_colours(&latest.borrow());
                let progress = ProgressNotificationParam::new(token, waited.as_secs_f64())
                    .with_message(clip(&printable(line.trim()), MAX_PROGRESS_LINE));
                context.peer.notify_progress(progress).await.log_failure();
            }
        }
    }
}
