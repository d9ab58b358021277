//! The side of a connection that the shard can reach between its requests.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Notify;

use super::idle::IdleTimer;
use crate::shard::Peer;

pub struct Link {
    pub socket: Socket,
    pub woken: Notify,
    is_cut: AtomicBool,
}

/// It stays open for as long as any shard has a link to it.
#[derive(Clone)]
pub struct Socket(Arc<SocketState>);

struct SocketState {
    writer: OwnedWriteHalf,
    idle: IdleTimer,
}

impl Link {
    pub fn new(writer: OwnedWriteHalf) -> Self {
        let idle = IdleTimer::default();
        Self::to(Socket(Arc::new(SocketState { writer, idle })))
    }

    /// To the same socket, for someone else to be woken by.
    pub fn another(&self) -> Self {
        Self::to(self.socket.clone())
    }

    fn to(socket: Socket) -> Self {
        Self {
            socket,
            woken: Notify::new(),
            is_cut: false.into(),
        }
    }

    /// Whether the server has disconnected it.
    #[inline]
    pub fn is_cut(&self) -> bool {
        self.is_cut.load(Relaxed)
    }
}

impl Socket {
    fn stream(&self) -> &TcpStream {
        self.0.writer.as_ref()
    }

    #[inline]
    pub fn idle(&self) -> &IdleTimer {
        &self.0.idle
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            match self.stream().try_write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(self.stream().poll_write_ready(context))?;
                }
                written => {
                    self.idle().note_traffic();
                    return Poll::Ready(written);
                }
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Dropping the last one does that.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Peer for Link {
    /// It asks the kernel, since the close may have come in this very turn. If that fails, the
    /// client is taken to be there.
    fn is_gone(&self) -> bool {
        let mut socket = [PollFd::new(self.socket.stream(), PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    fn wake(&self) {
        self.woken.notify_one();
    }

    /// Whatever its task is waiting for on the socket then fails.
    fn disconnect(&self) {
        self.is_cut.store(true, Relaxed);
        if let Err(error) = shutdown(self.socket.stream(), Shutdown::Both) {
            tracing::debug!("a connection had ended already: {error}");
        }
    }
}
