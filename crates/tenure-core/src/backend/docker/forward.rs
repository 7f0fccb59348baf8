//! A container's ports in a private network.
//!
//! The engine can publish only on the host, where the worktrees' numbers would collide. So it picks free ones there, and
//! the relay listens inside on those that were asked for.

use std::net::TcpListener;

use crate::model::error::{Cannot, Error, Result};
use crate::net::private::{Host, relay};
use crate::store::live::Published;

/// Leads each wanted address to where the engine has published its port, for as long as this process lives.
pub(super) fn start(host: &Host, wanted: &[Published], on_host: &[Published]) -> Result<()> {
    for port in wanted {
        let Some(target) = on_host.iter().find(|published| published.inside == port.inside) else {
            return Err(Error::system(format!("the engine has not published the container's port {}", port.inside)));
        };
        let cannot = format!("publish {} in the private network", port.host);
        TcpListener::bind(port.host).and_then(|it| relay::start(it, host, vec![target.host])).cannot(cannot)?;
    }
    Ok(())
}
