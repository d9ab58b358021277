//! A connection that sends `RUVIO FOLLOW <link> <format> MESSAGES` becomes a link for messages. It
//! shares that command with replication so that it needs no permission of its own.

use std::convert::Infallible;
use std::io::Result;

use super::link::Link;
use super::wire::{CONTROL_BYTES_MAX, Caller, LINK_ARGUMENT};
use crate::commands::Args;
use crate::net::frame::FRAME_BYTES_MAX;
use crate::net::link::FrameReader;
use crate::net::tls::{SocketReader, SocketWriter};
use crate::pubsub::Peer;
use crate::runtime::ShardHandle;
use crate::shard::{Client, Control, LinkKind};

/// Replies to `RUVIO FOLLOW` if the argument after its versions asks for messages. Returns whether
/// it does.
pub fn take_link_request(cx: &mut Control, args: &Args) -> bool {
    let is_asked = args.clone().eq([LINK_ARGUMENT.as_bytes()]);
    if is_asked {
        cx.client.becomes = Some(LinkKind::Messages);
        cx.client.closing = true;
        cx.reply.ok();
    }
    is_asked
}

/// Serves a connection that has asked for messages, until the link ends.
pub async fn serve_link(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    client: &Client,
) {
    let Err(error) = serve(handle, reader, writer).await;
    tracing::info!(
        "the link for pub/sub messages from {} has ended: {error}",
        client.address
    );
}

async fn serve(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
) -> Result<Infallible> {
    let mut frames = FrameReader {
        reader,
        input: Default::default(),
        bytes_max: CONTROL_BYTES_MAX,
    };
    let peer = match frames.next().await?.decode()? {
        Caller::Replica => Peer::Replica,
        Caller::OtherGroup => Peer::ReceivingGroup,
    };
    let server = handle.shard.borrow().server().clone();
    let is_in_cluster = handle.shard.borrow().config().cluster_group.is_some();
    let now_ms = || handle.shard.borrow().context.elapsed_ms();
    let mut link = Link::new(&server, handle.outbox.senders.clone(), peer, &now_ms);
    if peer == Peer::Replica && is_in_cluster {
        frames.bytes_max = FRAME_BYTES_MAX;
    } else {
        link.refuse_messages();
    }
    Err(link.run(frames, writer).await)
}
