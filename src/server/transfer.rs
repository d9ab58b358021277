//! Carries a move's letters between two servers.

use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::io::Result;
use std::rc::Rc;

use tokio::sync::mpsc;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::timeout;

use crate::config::Endpoint;
use crate::migration::Migrator;
use crate::migration::{AbortCause, LinkId, MigrationMessage, ToSource};
use crate::net::frame::{FRAME_BYTES_MAX, encode_frame};
use crate::net::link::{FrameReader, HEARTBEAT_INTERVAL, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::runtime::{MigrationHook, ShardHandle, ShardMessage, send_now};
use crate::shard::Shard;

/// The migrator sends only a few letters ahead of their answers.
pub type LinkSender = mpsc::UnboundedSender<MigrationMessage>;
type Outgoing = mpsc::UnboundedReceiver<MigrationMessage>;

/// Drives one shard's part in migrations from that shard's event loop.
#[derive(Default)]
pub struct MigrationDriver {
    migrator: RefCell<Migrator>,
    /// The open links to other servers.
    links: RefCell<BTreeMap<LinkId, LinkSender>>,
}

impl MigrationDriver {
    fn of(handle: &ShardHandle) -> &Self {
        let hook: &dyn Any = &*handle.migration;
        hook.downcast_ref()
            .expect("the server installs no other hook")
    }
}

fn migrator(handle: &ShardHandle) -> RefMut<'_, Migrator> {
    MigrationDriver::of(handle).migrator.borrow_mut()
}

impl MigrationHook for MigrationDriver {
    fn step(&self, handle: &ShardHandle, shard: &mut Shard) {
        let effects = self.migrator.borrow_mut().step(shard);
        for (to, letter) in effects.to_shards {
            let receive = move |handle: &Rc<ShardHandle>| {
                handle.with(|shard| migrator(handle).receive(shard, letter));
            };
            handle.outbox.push(to, ShardMessage::task(receive));
        }
        let mut links = self.links.borrow_mut();
        if let Some(call) = effects.dial {
            let (outbox, outgoing) = mpsc::unbounded_channel();
            links.insert(call.0, outbox);
            let dial =
                |handle: &Rc<ShardHandle>| drop(spawn_local(dial(handle.clone(), call, outgoing)));
            handle.outbox.push(shard.index(), ShardMessage::task(dial));
        }
        for (link, letter) in effects.to_links {
            // If the link has ended, the migrator is told so.
            if let Some(outbox) = links.get(&link) {
                _ = outbox.send(letter);
            }
        }
        if !links.is_empty() {
            links.retain(|link, _| self.migrator.borrow().uses_link(*link));
        }
        for job in effects.jobs {
            let address = handle.outbox.senders[shard.index()].clone();
            spawn_blocking(move || {
                let done = job.run();
                let complete = move |handle: &Rc<ShardHandle>| {
                    handle.with(|shard| migrator(handle).complete(shard, done));
                };
                send_now(&address, vec![ShardMessage::task(complete)]);
            });
        }
        if effects.has_more {
            handle.request_end_of_iteration();
        }
    }

    fn is_busy(&self) -> bool {
        self.migrator.borrow().is_busy()
    }

    fn has_paused_slots(&self) -> bool {
        self.migrator.borrow().awaits_cutover_sync()
    }
}

/// The source's end.
pub async fn dial(
    handle: Rc<ShardHandle>,
    (link, target, id): (LinkId, Endpoint, u64),
    outgoing: Outgoing,
) {
    let (config, own) = handle.with(|shard| (shard.config().clone(), shard.own_address()));
    let converse = async {
        let (name, id) = (format!("source-{own}"), id.to_string());
        let tls = handle.tls.clone();
        let opened = FrameReader::open(&target, name, &config, tls, ["IMPORT", &id]).await?;
        let (frames, writer) = opened.split();
        carry(&handle, link, frames, writer, outgoing).await
    };
    if let Err(error) = converse.await {
        deliver(&handle, link, Err(error));
    }
}

/// The target's end.
pub async fn accept(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    client_id: u64,
    id: u64,
) {
    let (link, (outbox, outgoing)) = (LinkId::Accepted { client_id }, mpsc::unbounded_channel());
    match handle.with(|shard| migrator(handle).accept(shard, link, id)) {
        Ok(()) => drop(
            MigrationDriver::of(handle)
                .links
                .borrow_mut()
                .insert(link, outbox),
        ),
        Err(reason) => {
            let refusal =
                MigrationMessage::ToSource(ToSource::Interrupted(AbortCause::Failure(reason)));
            outbox.send(refusal).expect("the receiver is here");
            drop(outbox);
        }
    }
    handle.request_end_of_iteration();
    let frames = FrameReader {
        reader,
        input: Default::default(),
        bytes_max: FRAME_BYTES_MAX,
    };
    if let Err(error) = carry(handle, link, frames, writer, outgoing).await {
        tracing::debug!("the link of move {id} has ended: {error}");
        deliver(handle, link, Err(error));
    }
}

/// Ends when the migrator has no more use for the link. A frame without a letter is a sign of life.
async fn carry(
    handle: &ShardHandle,
    link: LinkId,
    mut frames: FrameReader<SocketReader>,
    mut writer: SocketWriter,
    mut outgoing: Outgoing,
) -> Result<()> {
    let send = async {
        loop {
            let letter = match timeout(HEARTBEAT_INTERVAL, outgoing.recv()).await {
                Ok(None) => return Ok(()),
                received => received.unwrap_or(None),
            };
            write_frames(&mut writer, &encode_frame(&letter)).await?;
        }
    };
    let receive = async {
        loop {
            if let Some(letter) = frames.next().await?.decode()? {
                deliver(handle, link, Ok(letter));
            }
        }
    };
    tokio::select! {
        ended = send => ended,
        failure = receive => failure,
    }
}

fn deliver(handle: &ShardHandle, link: LinkId, letter: Result<MigrationMessage>) {
    let letter = letter.map_err(|error| error.to_string());
    handle.with(|shard| migrator(handle).receive_from_link(shard, link, letter));
    handle.request_end_of_iteration();
}
