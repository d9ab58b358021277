//! The peer is the part of a connection that a shard can reach between the connection's requests.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Notify;

use super::idle::IdleTimer;
use crate::shard::ConnectionHandle;

/// The means to wake or disconnect the task that waits on behalf of a client.
pub struct SocketPeer {
    pub socket: ClientSocket,
    /// Notified when the client has a published message, or its blocked command has an answer.
    pub woken: Notify,
    is_disconnected: AtomicBool,
}

/// The writing half of a client's socket, with its idle timer. The socket stays open for as long as
/// any shard holds a clone.
#[derive(Clone)]
pub struct ClientSocket(Arc<SocketState>);

struct SocketState {
    writer: OwnedWriteHalf,
    /// The same socket in the event loop of another thread, once the connection has moved there.
    moved: OnceLock<TcpStream>,
    idle: IdleTimer,
}

/// The reading half of a client's socket, which follows the socket if that moves to another thread.
pub struct ClientReader {
    pub half: OwnedReadHalf,
    pub socket: ClientSocket,
}

impl SocketPeer {
    pub fn new(writer: OwnedWriteHalf) -> Self {
        let idle = IdleTimer::default();
        Self::for_socket(ClientSocket(Arc::new(SocketState {
            writer,
            moved: OnceLock::new(),
            idle,
        })))
    }

    /// Returns a peer for the same socket that wakes a different task.
    pub fn with_own_waker(&self) -> Self {
        Self::for_socket(self.socket.clone())
    }

    fn for_socket(socket: ClientSocket) -> Self {
        Self {
            socket,
            woken: Notify::new(),
            is_disconnected: false.into(),
        }
    }

    /// Whether the server has disconnected the client.
    #[inline]
    pub fn is_disconnected(&self) -> bool {
        self.is_disconnected.load(Relaxed)
    }
}

impl ClientSocket {
    fn stream(&self) -> &TcpStream {
        self.0.moved.get().unwrap_or(self.0.writer.as_ref())
    }

    /// Has the calling thread's event loop serve both halves of the socket from now on. Whatever is
    /// wrapped around them, such as TLS, goes on working.
    pub fn register_with_this_thread(&self) -> io::Result<()> {
        let stream = TcpStream::from_std(self.stream().as_fd().try_clone_to_owned()?.into())?;
        self.0.moved.get_or_init(|| stream);
        Ok(())
    }

    #[inline]
    pub fn idle(&self) -> &IdleTimer {
        &self.0.idle
    }
}

impl AsyncRead for ClientReader {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { half, socket } = self.get_mut();
        let Some(moved) = socket.0.moved.get() else {
            return Pin::new(half).poll_read(context, buffer);
        };
        loop {
            match moved.try_read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(moved.poll_read_ready(context))?
                }
                read => return Poll::Ready(read.map(|len| buffer.advance(len))),
            }
        }
    }
}

impl AsyncWrite for ClientSocket {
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

    /// Does nothing, because dropping the last clone shuts the socket down.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl ConnectionHandle for SocketPeer {
    /// Asks the kernel, since the client may have closed within this event-loop iteration. If that
    /// fails, the client counts as connected.
    fn is_gone(&self) -> bool {
        let mut socket = [PollFd::new(self.socket.stream(), PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    fn wake(&self) {
        self.woken.notify_one();
    }

    /// Shuts the socket down, so that whatever the connection's task awaits on it fails.
    fn disconnect(&self) {
        self.is_disconnected.store(true, Relaxed);
        if let Err(error) = shutdown(self.socket.stream(), Shutdown::Both) {
            tracing::debug!("a connection had ended already: {error}");
        }
    }
}
