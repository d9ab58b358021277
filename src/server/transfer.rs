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
use crate::handover::Mover;
use crate::handover::{Interruption, Letter, LinkId, ToSource};
use crate::net::frame::{FRAME_BYTES_MAX, encode_frame};
use crate::net::link::{FrameReader, HEARTBEAT_INTERVAL, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::runtime::{MigrationHook, ShardHandle, ShardMessage, send_now};
use crate::shard::Shard;

/// The mover sends only a few letters ahead of their answers.
pub type LinkSender = mpsc::UnboundedSender<Letter>;
type Outgoing = mpsc::UnboundedReceiver<Letter>;

/// Drives one shard's part in migrations from that shard's event loop.
#[derive(Default)]
pub struct MigrationDriver {
    mover: RefCell<Mover>,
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

fn mover(handle: &ShardHandle) -> RefMut<'_, Mover> {
    MigrationDriver::of(handle).mover.borrow_mut()
}

impl MigrationHook for MigrationDriver {
    fn step(&self, handle: &ShardHandle, shard: &mut Shard) {
        let agenda = self.mover.borrow_mut().step(shard);
        for (to, letter) in agenda.letters {
            let receive = move |handle: &Rc<ShardHandle>| {
                handle.with(|shard| mover(handle).receive(shard, letter));
            };
            handle.outbox.push(to, ShardMessage::task(receive));
        }
        let mut links = self.links.borrow_mut();
        if let Some(call) = agenda.dial {
            let (outbox, outgoing) = mpsc::unbounded_channel();
            links.insert(call.0, outbox);
            let dial =
                |handle: &Rc<ShardHandle>| drop(spawn_local(dial(handle.clone(), call, outgoing)));
            handle.outbox.push(shard.index(), ShardMessage::task(dial));
        }
        for (link, letter) in agenda.over_links {
            // If the link has ended, the mover is told so.
            if let Some(outbox) = links.get(&link) {
                _ = outbox.send(letter);
            }
        }
        if !links.is_empty() {
            links.retain(|link, _| self.mover.borrow().uses(*link));
        }
        for job in agenda.jobs {
            let address = handle.outbox.senders[shard.index()].clone();
            spawn_blocking(move || {
                let done = job.run();
                let complete = move |handle: &Rc<ShardHandle>| {
                    handle.with(|shard| mover(handle).complete(shard, done));
                };
                send_now(&address, vec![ShardMessage::task(complete)]);
            });
        }
        if agenda.has_more {
            handle.request_end_of_iteration();
        }
    }

    fn is_busy(&self) -> bool {
        self.mover.borrow().is_busy()
    }

    fn has_paused_slots(&self) -> bool {
        self.mover.borrow().is_handing_over()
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
    match handle.with(|shard| mover(handle).accept(shard, link, id)) {
        Ok(()) => drop(
            MigrationDriver::of(handle)
                .links
                .borrow_mut()
                .insert(link, outbox),
        ),
        Err(reason) => {
            let refusal = Letter::ToSource(ToSource::Interrupted(Interruption::Failure(reason)));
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

/// Ends when the mover has no more use for the link. A frame without a letter is a sign of life.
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

fn deliver(handle: &ShardHandle, link: LinkId, letter: Result<Letter>) {
    let letter = letter.map_err(|error| error.to_string());
    handle.with(|shard| mover(handle).receive_over(shard, link, letter));
    handle.request_end_of_iteration();
}
