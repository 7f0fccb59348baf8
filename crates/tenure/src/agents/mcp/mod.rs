//! A Model Context Protocol server on stdin and stdout.
//!
//! Clients start it outside the sandbox of their shell tool, so a service that it starts can last.

mod arguments;
mod catalogue;
mod task;
mod tools;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonRpcMessage, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, RxJsonRpcMessage, ServerInitializeError, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tenure_core::api::caller::Caller;
use tenure_core::api::network;
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::names::SessionName;
use tenure_core::model::text::clip;
use tenure_sys::log::LogFailure;
use tokio::io::{Stdin, Stdout};
use tokio::sync::Semaphore;

use self::tools::{Answer, Call};

const MAX_MESSAGE: usize = 1 << 20;
const MAX_CALLS: usize = 64;

/// Returns when the client closes stdin. A task that still runs then ends with this process.
pub(crate) fn serve(session: Option<SessionName>) -> Result<()> {
    // If this fails, each call that asks for private ports says so.
    Caller::identify(session.clone()).and_then(|caller| network::enter_for_good(&caller)).log_failure();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().cannot("start a runtime")?;
    let served = runtime.block_on(async {
        let lines = AsyncRwTransport::new(tokio::io::stdin(), tokio::io::stdout()).with_max_line_length(MAX_MESSAGE);
        match (Server { session, calls: Arc::new(Semaphore::new(MAX_CALLS)) }).serve(Requests(lines)).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            started => started.cannot("greet the MCP client")?.waiting().await.cannot("serve MCP").map(drop),
        }
    });
    runtime.shutdown_background();
    served
}

struct Server {
    session: Option<SessionName>,
    calls: Arc<Semaphore>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("tenure", env!("CARGO_PKG_VERSION")))
            .with_instructions(catalogue::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalogue::tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = || ErrorData::invalid_params(format!("there is no tool named {}", clip(&request.name, 64)), None);
        let tool = tools::named(&request.name).ok_or_else(unknown)?;
        let Ok(permit) = Arc::clone(&self.calls).try_acquire_owned() else {
            let busy = Error::failed(format!("{MAX_CALLS} calls are under way: wait for one, or cancel it"));
            return Ok(result(Err(busy)).into());
        };
        let (session, arguments) = (self.session.clone(), Value::Object(request.arguments.unwrap_or_default()));
        let answer = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            // The caller is identified for each call, since the workloads around this process can end.
            let mut caller = Caller::identify(session)?;
            caller.is_mcp_client = true;
            let call = Call { caller, arguments, is_cancelled: &|| context.ct.is_cancelled() };
            let mut answer = tool(&call)?;
            // The model does not see stderr.
            let notes = call.caller.told();
            if !notes.is_empty() {
                answer.value["notes"] = json!(notes);
            }
            Ok(answer)
        });
        Ok(result(answer.await.cannot("finish the call").flatten()).into())
    }
}

/// A refusal is a result and not a protocol error, so that the model gets to read it.
fn result(answer: Result<Answer>) -> CallToolResult {
    match answer {
        Ok(Answer { value, is_good: true }) => CallToolResult::structured(value),
        Ok(Answer { value, is_good: false }) => CallToolResult::structured_error(value),
        Err(error) => CallToolResult::structured_error(json!({"error": tools::describe(&error)})),
    }
}

/// Drops responses. This server asks nothing, and the SDK gives up on one that comes before `initialize`.
struct Requests(AsyncRwTransport<RoleServer, Stdin, Stdout>);

impl Transport<RoleServer> for Requests {
    type Error = std::io::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = std::io::Result<()>> + Send + 'static {
        self.0.send(item)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            if let message @ (JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_)) = self.0.receive().await? {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> std::io::Result<()> {
        self.0.close().await
    }
}
