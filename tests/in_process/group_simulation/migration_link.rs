//! These tasks carry a migration's messages between two `Migrator`s, as `migration::link` does.

use std::io::Result;

use tokio::sync::mpsc;

use super::executor::timeout;
use super::network::Stream;
use super::server::Handle;
use crate::migration::{AbortCause, DialRequest, LinkId, MigrationMessage, ToSource};
use crate::net::frame::encode_frame;
use crate::net::link::HEARTBEAT_INTERVAL;

type Queue = mpsc::UnboundedReceiver<MigrationMessage>;

fn new_queue(handle: &Handle, link: LinkId) -> Queue {
    let (sender, queue) = mpsc::unbounded_channel();
    handle.migration_links.borrow_mut().insert(link, sender);
    queue
}

/// Opens and runs the source's end of a link.
pub fn dial(handle: &Handle, request: DialRequest) {
    let queue = new_queue(handle, request.link);
    let thread = &handle.thread;
    let handle = handle.clone();
    thread.spawn(async move {
        let network = &handle.server.world().network;
        let id = request.migration_id.to_string();
        let host = handle.server.machine.host;
        match network
            .open_link(host, &request.target, "IMPORT", &id)
            .await
        {
            Ok(stream) => run(&handle, request.link, &stream, queue).await,
            Err(error) => deliver(&handle, request.link, Err(error)),
        }
    });
}

/// Runs the target's end of a link.
pub async fn accept(handle: &Handle, stream: &Stream, client_id: u64, migration_id: u64) {
    let link = LinkId::Accepted { client_id };
    let accepted = handle.with(|shard| {
        handle
            .migrator
            .borrow_mut()
            .accept(shard, link, migration_id)
    });
    handle.request_end_of_iteration();
    match accepted {
        Ok(()) => run(handle, link, stream, new_queue(handle, link)).await,
        Err(reason) => {
            let refusal = ToSource::Aborted(AbortCause::Failure(reason));
            stream.send(encode_frame(&Some(MigrationMessage::ToSource(refusal))));
        }
    }
}

async fn run(handle: &Handle, link: LinkId, stream: &Stream, mut queue: Queue) {
    let send = async {
        loop {
            match timeout(HEARTBEAT_INTERVAL.as_millis() as u64, queue.recv()).await {
                Ok(None) => return,
                message => stream.send(encode_frame(&message.ok().flatten())),
            }
        }
    };
    let receive = async {
        loop {
            match stream.next_frame().await.and_then(|frame| frame.decode()) {
                Ok(None) => {}
                Ok(Some(message)) => deliver(handle, link, Ok(message)),
                Err(error) => return deliver(handle, link, Err(error)),
            }
        }
    };
    tokio::select! {
        biased;
        () = send => {}
        () = receive => {}
    }
}

fn deliver(handle: &Handle, link: LinkId, received: Result<MigrationMessage>) {
    let received = received.map_err(|error| error.to_string());
    handle.with(|shard| {
        handle
            .migrator
            .borrow_mut()
            .receive_from_link(shard, link, received)
    });
    handle.request_end_of_iteration();
}
