//! Network components on loopback ports: servers, a proxy, and a fault-injecting relay.

mod goaway;
mod identity;
mod listener;
mod origin;
mod proxy;
mod relay;

pub use goaway::start_goaway_server;
pub use identity::{HOST_NAME, Identity};
pub use listener::{Listener, drain, read_head};
pub use origin::{Origin, Protocol, ServerAction};
pub use proxy::{Proxy, ProxyAction};
pub use relay::{HandshakeAction, Relay};

use crate::prelude::{ms, sleep};

/// Waits for connections to return to their pool. hyper does that in a task, with no notification.
pub async fn wait_for_pool() {
    sleep(ms(150)).await;
}
