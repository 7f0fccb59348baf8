//! The server's stdin and stdout.

use rmcp::RoleServer;
use rmcp::model::JsonRpcMessage;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{Stdin, Stdout};

const MAX_MESSAGE: usize = 1 << 20;

/// Drops responses. This server asks nothing, and the SDK gives up on one that comes before `initialize`.
pub(super) struct Requests(AsyncRwTransport<RoleServer, Stdin, Stdout>);

impl Requests {
    pub fn new() -> Self {
        Self(AsyncRwTransport::new(tokio::io::stdin(), tokio::io::stdout()).with_max_line_length(MAX_MESSAGE))
    }
}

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
