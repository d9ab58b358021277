//! The side of a connection that the shard can reach between its requests.

use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Notify;

use crate::shard::Peer;

pub struct Link {
    pub writer: Arc<OwnedWriteHalf>,
    pub woken: Notify,
}

impl Link {
    pub fn new(writer: OwnedWriteHalf) -> Self {
        let (writer, woken) = (Arc::new(writer), Notify::new());
        Self { writer, woken }
    }

    /// To the same socket, for someone else to be woken by.
    pub fn another(&self) -> Self {
        let (writer, woken) = (self.writer.clone(), Notify::new());
        Self { writer, woken }
    }
}

impl Peer for Link {
    /// It asks the kernel, since the close may have come in this very turn. If that fails, the
    /// client is taken to be there.
    fn is_gone(&self) -> bool {
        let mut socket = [PollFd::new((*self.writer).as_ref(), PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    fn wake(&self) {
        self.woken.notify_one();
    }

    /// Whatever its task is waiting for on the socket then fails.
    fn disconnect(&self) {
        if let Err(error) = shutdown((*self.writer).as_ref(), Shutdown::Both) {
            tracing::debug!("a connection had ended already: {error}");
        }
    }
}
