//! These tasks stand in for `server::connection`. Each message is one request. A request for another
//! shard's key is redirected, where a real server would forward it.

use std::io::{Error, Result};

use tokio::sync::mpsc;

use super::executor::{random_index, timeout};
use super::migration_link;
use super::network::{Host, Stream};
use super::replication::{serve_coordinator, serve_replica};
use super::scenario::Safeguard;
use super::server::Handle;
use crate::admin::commands;
use crate::changes::{ChangeFeed, last_deliverable};
use crate::commands::Flags;
use crate::resp::{OwnedRequest, REPLY_BYTES_MAX};
use crate::shard::{ChangeFeedState, LinkKind, Outcome, ReplyState, Session};

const FEED_HEARTBEAT_MS: u64 = 1000;

/// Admits connections to a shard's port, or else to the server port, which any shard may serve.
pub async fn accept(
    handle: Handle,
    mut port: mpsc::UnboundedReceiver<Stream>,
    is_server_port: bool,
) {
    while let Some(stream) = port.recv().await {
        let handle = match is_server_port {
            true => handle.sibling(random_index(handle.server.shards.len())),
            false => handle.clone(),
        };
        if handle.with(|shard| shard.sessions.is_stopping()) {
            return;
        }
        handle.thread.clone().spawn(serve(handle, stream));
    }
}

fn open_session(handle: &Handle, peer: Host) -> Session {
    let own = handle.server.machine.host;
    let session = handle.with(|shard| shard.open_session(peer.socket(), own.socket()));
    let session = session.expect("connections are few");
    handle.with(|shard| shard.register_session(&session));
    session
}

async fn serve(handle: Handle, stream: Stream) {
    let mut session = open_session(&handle, stream.peer());
    let is_open = answer_requests(&handle, &stream, &mut session)
        .await
        .is_ok();
    let client = &session.client;
    match client.becomes.filter(|_| is_open) {
        Some(LinkKind::Replication) => serve_replica(&handle, &stream, client).await,
        Some(LinkKind::Coordinator) => {
            let server = &handle.server;
            server
                .workers
                .spawn(serve_coordinator(server.clone(), stream));
        }
        Some(LinkKind::Import(id)) => migration_link::accept(&handle, &stream, client.id, id).await,
        Some(LinkKind::Messages | LinkKind::Backup) | None => {}
    }
    handle.with(|shard| shard.close_session(session));
    handle.request_end_of_iteration();
}

async fn answer_requests(handle: &Handle, stream: &Stream, session: &mut Session) -> Result<()> {
    while !session.client.closing && !handle.with(|shard| shard.sessions.is_stopping()) {
        let line = stream.receive().await?;
        handle.busy_connections.update(|count| count + 1);
        let outcome = execute(handle, session, &line).await;
        let feed = start_feed(handle, session);
        match outcome {
            Outcome::Elsewhere(slot) => {
                let machine = &handle.server.machine;
                let owner = handle.with(|shard| shard.owner(slot));
                let address = machine
                    .host
                    .endpoint()
                    .for_shard(owner, machine.config.shards);
                session.reply.error(&format!("MOVED {slot} {address}"));
            }
            Outcome::Everywhere => run_everywhere(handle, stream, &line, session).await,
            outcome => assert_eq!(outcome, Outcome::Done),
        }
        let sent = send_reply(handle, stream, session).await;
        handle.busy_connections.update(|count| count - 1);
        sent?;
        if let Some(feed) = feed {
            return send_changes(handle, stream, session, feed).await;
        }
    }
    Ok(())
}

/// Runs a request until it no longer waits.
async fn execute(handle: &Handle, session: &mut Session, line: &[u8]) -> Outcome {
    let request = OwnedRequest::from_iter(line.split(|byte| *byte == b' '));
    let request = request.borrow();
    loop {
        let resolved = commands().table.lookup(request);
        let is_read = resolved
            .as_ref()
            .is_ok_and(|(it, _)| it.flags.contains(Flags::READONLY));
        let outcome = handle.with(|shard| {
            shard.update_routes();
            shard.update_users();
            shard.read_clock();
            shard.execute(session, request, resolved)
        });
        handle.request_end_of_iteration();
        if is_read && handle.server.world().scenario.removed == Some(Safeguard::ReadWait) {
            session.hold.committed = 0;
        }
        match outcome {
            Outcome::Stalled | Outcome::Blocked => handle.progress.notified().await,
            outcome => return outcome,
        }
    }
}

/// Runs a request on each shard in turn. The reply is the first error, or else `OK`.
async fn run_everywhere(handle: &Handle, stream: &Stream, line: &[u8], session: &mut Session) {
    for index in 0..handle.server.shards.len() {
        let (line, peer) = (line.to_vec(), stream.peer());
        let run = async move |handle: Handle| {
            let mut session = open_session(&handle, peer);
            session.client.is_forwarded = true;
            assert_eq!(execute(&handle, &mut session, &line).await, Outcome::Done);
            let reply = String::from_utf8_lossy(session.reply.bytes()).into_owned();
            handle.with(|shard| shard.close_session(session));
            reply
        };
        if let Some(error) = handle.sibling(index).start(run).await.strip_prefix('-') {
            return session.reply.error(error.trim_end());
        }
    }
    session.reply.ok();
}

async fn send_reply(handle: &Handle, stream: &Stream, session: &mut Session) -> Result<()> {
    loop {
        match handle.with(|shard| shard.release_replies(session)) {
            ReplyState::Released => break,
            ReplyState::Held => handle.progress.notified().await,
            ReplyState::Lost => return Err(Error::other("the reply is lost")),
        }
    }
    write_reply(stream, session);
    Ok(())
}

fn write_reply(stream: &Stream, session: &mut Session) {
    if !session.reply.bytes().is_empty() {
        stream.send(session.reply.bytes().to_vec());
        session.reply.clear();
    }
}

fn start_feed(handle: &Handle, session: &mut Session) -> Option<ChangeFeed> {
    let ChangeFeedState::Requested(subscription) = std::mem::take(&mut session.client.change_feed)
    else {
        return None;
    };
    session.client.change_feed = ChangeFeedState::Active;
    let dir = handle.with(|shard| shard.log().data_dir().cloned())?;
    Some(ChangeFeed::new(dir, handle.index, *subscription))
}

/// Sends a feed's messages as `FeedDriver` does, until the feed ends or the client leaves.
async fn send_changes(
    handle: &Handle,
    stream: &Stream,
    session: &mut Session,
    mut feed: ChangeFeed,
) -> Result<()> {
    let deliverable = || handle.with(|shard| last_deliverable(shard, false));
    while !feed.has_ended() && !handle.with(|shard| shard.sessions.is_stopping()) {
        let work = async {
            while !feed.has_work(deliverable()) {
                handle.progress.notified().await;
            }
        };
        let has_work = tokio::select! {
            biased;
            closed = stream.receive() => return closed.map(drop),
            waited = timeout(FEED_HEARTBEAT_MS, work) => waited.is_ok(),
        };
        if has_work {
            let (last, now_ms) = (deliverable(), handle.with(|shard| shard.context.now_ms()));
            session.reply.begin_reply(REPLY_BYTES_MAX);
            let step = || feed.step(last, now_ms, &mut session.reply);
            handle.server.on_disk(u64::MAX, step).await;
            session.reply.end_overcommit();
        } else {
            feed.heartbeat(&mut session.reply);
        }
        write_reply(stream, session);
    }
    Ok(())
}
