//! Carries a move's letters between two servers.

use std::io::Result;
use std::rc::Rc;

use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Shared;
use super::frames::{Frames, HEARTBEAT, write};
use super::tls::{Reader, Writer};
use crate::config::Endpoint;
use crate::handover::{Interruption, Letter, LinkId, ToSource};
use crate::replication::wire::{ToReplica, frame};

/// The mover sends only a few letters ahead of their answers.
pub type Outbox = mpsc::UnboundedSender<Letter>;
type Outgoing = mpsc::UnboundedReceiver<Letter>;

/// The source's end.
pub async fn dial(
    shared: Rc<Shared>,
    (link, target, id): (LinkId, Endpoint, u64),
    outgoing: Outgoing,
) {
    let (config, own) = shared.with(|shard| (shard.config().clone(), shard.own_address()));
    let converse = async {
        let (name, id) = (format!("source-{own}"), id.to_string());
        let tls = shared.tls.clone();
        let opened = Frames::open(&target, name, &config, tls, ["IMPORT", &id]).await?;
        let (frames, writer) = opened.split();
        carry(&shared, link, frames, writer, outgoing).await
    };
    if let Err(error) = converse.await {
        deliver(&shared, link, Err(error));
    }
}

/// The target's end.
pub async fn accept(shared: &Shared, reader: Reader, writer: Writer, client_id: u64, id: u64) {
    let (link, (outbox, outgoing)) = (LinkId::Accepted { client_id }, mpsc::unbounded_channel());
    match shared.with(|shard| shared.mover.borrow_mut().accept(shard, link, id)) {
        Ok(()) => drop(shared.links.borrow_mut().insert(link, outbox)),
        Err(reason) => {
            let refusal = Letter::ToSource(ToSource::Interrupted(Interruption::Failure(reason)));
            outbox.send(refusal).expect("the receiver is here");
            drop(outbox);
        }
    }
    shared.turn_is_over.notify_one();
    let frames = Frames {
        reader,
        input: Default::default(),
        bytes_max: ToReplica::BYTES_MAX,
    };
    if let Err(error) = carry(shared, link, frames, writer, outgoing).await {
        tracing::debug!("the link of move {id} has ended: {error}");
        deliver(shared, link, Err(error));
    }
}

/// Ends when the mover has no more use for the link. A frame without a letter is a sign of life.
async fn carry(
    shared: &Shared,
    link: LinkId,
    mut frames: Frames<Reader>,
    mut writer: Writer,
    mut outgoing: Outgoing,
) -> Result<()> {
    let send = async {
        loop {
            let letter = match timeout(HEARTBEAT, outgoing.recv()).await {
                Ok(None) => return Ok(()),
                received => received.unwrap_or(None),
            };
            write(&mut writer, &frame(&letter)).await?;
        }
    };
    let receive = async {
        loop {
            if let Some(letter) = frames.next().await?.decode()? {
                deliver(shared, link, Ok(letter));
            }
        }
    };
    tokio::select! {
        ended = send => ended,
        failure = receive => failure,
    }
}

fn deliver(shared: &Shared, link: LinkId, letter: Result<Letter>) {
    let letter = letter.map_err(|error| error.to_string());
    shared.with(|shard| shared.mover.borrow_mut().receive_over(shard, link, letter));
    shared.turn_is_over.notify_one();
}
