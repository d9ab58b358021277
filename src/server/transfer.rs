//! Carries a move's letters between two servers, and stores the maps that decide it.

use std::io::{Error, Result};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Shared;
use super::frames::{Frames, HEARTBEAT, write};
use crate::config::{ClusterMap, Endpoint};
use crate::handover::{Interruption, Letter, LinkId, MapFile, ToSource};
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
        let Frames {
            reader,
            input,
            bytes_max,
        } = Frames::open(&target, name, &config, ["IMPORT", &id]).await?;
        let (reader, writer) = reader.into_split();
        let frames = Frames {
            reader,
            input,
            bytes_max,
        };
        carry(&shared, link, frames, &writer, outgoing).await
    };
    if let Err(error) = converse.await {
        deliver(&shared, link, Err(error));
    }
}

/// The target's end.
pub async fn accept(
    shared: &Shared,
    reader: OwnedReadHalf,
    writer: &OwnedWriteHalf,
    client_id: u64,
    id: u64,
) {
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
    mut frames: Frames<OwnedReadHalf>,
    writer: &OwnedWriteHalf,
    mut outgoing: Outgoing,
) -> Result<()> {
    let send = async {
        loop {
            let letter = match timeout(HEARTBEAT, outgoing.recv()).await {
                Ok(None) => return Ok(()),
                received => received.unwrap_or(None),
            };
            write(writer, &frame(&letter)).await?;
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

/// A map is used before it is stored. That is safe, since the logs withhold what has been given away.
pub async fn keep_maps(shared: Rc<Shared>, mut maps: watch::Receiver<Option<Arc<ClusterMap>>>) {
    let mut has_warned = false;
    while maps.changed().await.is_ok() {
        let map = maps
            .borrow_and_update()
            .clone()
            .expect("only maps are sent");
        let (dir, group) =
            shared.with(|it| (it.data_dir().cloned(), it.config().cluster_group.clone()));
        let store = move || {
            let dir = dir.ok_or(Error::other("the data is being replaced"))?;
            MapFile::write(&dir, group.expect("it has a map"), &map).map_err(Error::other)
        };
        let stored = spawn_blocking(store).await.expect("a panic aborts");
        if let Err(error) = &stored {
            if !has_warned {
                tracing::warn!("cannot store the cluster's map yet: {error}");
            }
            sleep(Duration::from_millis(200)).await;
            maps.mark_changed();
        }
        has_warned = stored.is_err();
    }
}
