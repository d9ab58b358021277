//! A connection's state lives here, with the reading and writing of its socket.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::changes::FeedDriver;
use crate::net::tls::{SocketReader, SocketWriter};
use crate::runtime::ShardHandle;
use crate::server::requests::{FanOut, RequestBuffer};
use crate::server::socket::SocketPeer;
use crate::shard::{ChangeFeedState, Session};

/// Many clients send a whole pipeline before they read a reply. The connection reads up to this
/// much input while its replies wait, so that the two ends do not wait for each other.
const READ_AHEAD_BYTES: usize = 512 << 20;

const SUBSCRIBED_READ_AHEAD_BYTES: usize = 4 << 20;

/// A connection with more unused buffer space than this frees it after `SHRINK_DELAY` without
/// input.
const IDLE_SPARE_BYTES_MAX: usize = 16 << 10;

const SHRINK_DELAY: Duration = Duration::from_secs(2);

/// One client's connection, which is owned by its task on the origin shard's thread.
pub struct Connection<'s> {
    pub handle: &'s ShardHandle,
    pub reader: SocketReader,
    pub writer: SocketWriter,
    pub peer: Arc<SocketPeer>,
    pub session: Session,
    pub requests: RequestBuffer,
    pub fan_out: FanOut,
    /// By shard, the sequence number of the client's last forwarded write.
    pub last_writes: BTreeMap<usize, u64>,
    /// How often the shard had reloaded its data when the connection last checked.
    pub reloads: u32,
    /// Whether the client has closed its side. The requests that it sent before still run.
    pub has_ended: bool,
    /// The change feed, if the client has subscribed to one.
    pub feed: Option<Box<FeedDriver>>,
}

impl Connection<'_> {
    /// Updates what `CLIENT LIST` and the buffer budget know about this connection.
    pub fn publish_status(&self, is_blocked: bool) {
        let input_bytes = self.requests.memory_bytes();
        self.handle
            .with(|shard| shard.update_client_info(&self.session, input_bytes, is_blocked));
    }

    /// Reads more input, and returns whether still more is likely to be there already.
    pub async fn read(&mut self) -> io::Result<bool> {
        let spare_reply_bytes = self.session.reply.capacity() - self.session.reply.len();
        let len = if self.requests.spare_bytes() + spare_reply_bytes > IDLE_SPARE_BYTES_MAX {
            self.read_or_shrink().await?
        } else {
            read_into(&mut self.requests, &mut self.reader).await?
        };
        self.has_ended = len == 0;
        Ok(self.requests.note_read(len))
    }

    /// Reads, and frees the buffers' unused space if the client sends nothing for a while.
    async fn read_or_shrink(&mut self) -> io::Result<usize> {
        let reading = read_into(&mut self.requests, &mut self.reader);
        if let Ok(read) = timeout(SHRINK_DELAY, reading).await {
            return read;
        }
        self.requests.shrink_to_fit();
        self.session.reply.shrink_to_fit();
        read_into(&mut self.requests, &mut self.reader).await
    }

    fn read_ahead_bytes_max(&self) -> usize {
        let shard = self.handle.shard.borrow();
        match self.session.client.change_feed {
            _ if shard.needs_auth(&self.session) => 0,
            ChangeFeedState::Off => READ_AHEAD_BYTES.min(shard.config().max_request_bytes),
            _ => SUBSCRIBED_READ_AHEAD_BYTES,
        }
    }

    pub fn may_read_ahead(&self) -> bool {
        !self.has_ended
            && self.requests.len() < self.read_ahead_bytes_max()
            && !self
                .handle
                .shard
                .borrow()
                .must_pause_input(self.requests.len())
    }

    /// Sends the buffered replies, once the log and the replicas have all that they reflect.
    pub async fn send_reply(&mut self) -> io::Result<()> {
        if self.session.reply.len() == 0 {
            return Ok(());
        }
        if self.session.awaits_replicas() {
            self.handle.await_replicas(&mut self.session, &mut []).await;
        }
        self.handle.await_release(&mut self.session).await?;
        let client = &self.session.client;
        if !client.is_subscriber && matches!(client.change_feed, ChangeFeedState::Off) {
            self.peer.socket.idle().start();
        }
        let written = self.write_reply().await;
        self.peer.socket.idle().stop();
        written
    }

    /// Writes the buffered replies to the socket, and reads ahead while the socket is full.
    pub async fn write_reply(&mut self) -> io::Result<()> {
        let handle = self.handle;
        let mut sent = 0;
        loop {
            let unsent = &self.session.reply.bytes()[sent..];
            let written = match at_once(write_some(&mut self.writer, unsent)).await {
                Some(written) => written?,
                None => {
                    let may_read = self.may_read_ahead();
                    let is_paused = handle.shard.borrow().must_pause_input(self.requests.len());
                    tokio::select! {
                        biased;
                        written = write_some(&mut self.writer, unsent) => written?,
                        len = read_into(&mut self.requests, &mut self.reader), if may_read => {
                            self.has_ended = len? == 0;
                            self.peer.socket.idle().note_traffic();
                            self.publish_status(false);
                            yield_now().await;
                            continue;
                        }
                        () = handle.progress.notified(), if is_paused => continue,
                    }
                }
            };
            self.session.account.note_progress();
            if written == 0 {
                self.session.reply.clear();
                return Ok(());
            }
            sent += written;
        }
    }
}

/// Reads more input. Returns 0 at its end, even if the client has closed without telling TLS.
async fn read_into(requests: &mut RequestBuffer, reader: &mut SocketReader) -> io::Result<usize> {
    match reader.read_buf(requests.with_room()).await {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
        read => read,
    }
}

/// Writes a part of `bytes` and returns its length, or flushes and returns 0 if `bytes` is empty.
/// Unlike `write_all`, it is cancel safe.
async fn write_some(writer: &mut SocketWriter, bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() {
        return writer.flush().await.map(|()| 0);
    }
    match writer.write(bytes).await? {
        0 => Err(io::ErrorKind::WriteZero.into()),
        written => Ok(written),
    }
}

/// Polls `work` once, and returns `None` if it would have to wait.
pub async fn at_once<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = async {} => None,
    }
}
