//! A migration link carries the messages of a coordinated migration between two servers.
//!
//! Each frame holds an `Option<MigrationMessage>`. A frame with `None` is a heartbeat.

use std::io::Result;

use tokio::sync::mpsc;
use tokio::time::timeout;

use super::effects::DialRequest;
use super::message::MigrationMessage;
use crate::net::frame::{FRAME_BYTES_MAX, encode_frame};
use crate::net::link::{FrameReader, HEARTBEAT_INTERVAL, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::runtime::ShardHandle;

/// A link sender queues messages for a link, and dropping it closes the link. The queue needs no
/// bound, because the migrator sends only a few messages ahead of their answers.
pub type LinkSender = mpsc::UnboundedSender<MigrationMessage>;
/// A link takes the messages that it is to send from this queue.
pub type LinkQueue = mpsc::UnboundedReceiver<MigrationMessage>;

/// A migration link is one end of an open connection between a source and a target.
pub struct MigrationLink {
    frames: FrameReader<SocketReader>,
    writer: SocketWriter,
}

impl MigrationLink {
    /// Opens the source's end, by sending `RUVIO IMPORT` to the target.
    pub async fn dial(handle: &ShardHandle, request: &DialRequest) -> Result<Self> {
        let config = handle.with(|shard| shard.config().clone());
        let name = handle.with(|shard| format!("source-{}", shard.context.own_address()));
        let id = request.migration_id.to_string();
        let tls = handle.tls.clone();
        let opened = FrameReader::open(&request.target, name, &config, tls, "IMPORT", &id).await?;
        let (frames, writer) = opened.split();
        Ok(Self { frames, writer })
    }

    /// Makes the target's end out of the connection on which `RUVIO IMPORT` has arrived.
    pub fn accepted(reader: SocketReader, writer: SocketWriter) -> Self {
        let frames = FrameReader {
            reader,
            input: Default::default(),
            bytes_max: FRAME_BYTES_MAX,
        };
        Self { frames, writer }
    }

    /// Sends the messages in `queue`, and passes each message that arrives to `deliver`. Returns
    /// when the link fails, or when the queue is empty and its sender has been dropped.
    pub async fn run(
        mut self,
        mut queue: LinkQueue,
        deliver: impl Fn(MigrationMessage),
    ) -> Result<()> {
        let send = async {
            loop {
                let message = match timeout(HEARTBEAT_INTERVAL, queue.recv()).await {
                    Ok(Some(message)) => Some(message),
                    Ok(None) => return Ok(()),
                    Err(_heartbeat_is_due) => None,
                };
                write_frames(&mut self.writer, &encode_frame(&message)).await?;
            }
        };
        let receive = async {
            loop {
                if let Some(message) = self.frames.next().await?.decode()? {
                    deliver(message);
                }
            }
        };
        tokio::select! {
            ended = send => ended,
            failure = receive => failure,
        }
    }
}
