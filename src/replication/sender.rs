//! A shard's side of the link to one replica. It reads a step only once the last one is sent, so
//! a replica that stalls costs no memory.

use std::convert::Infallible;
use std::io::{Error, Result};
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cluster::{Role, RoleChange};
use crate::commands::Client;
use crate::config::Endpoint;
use crate::log::{DataDir, Follower, FollowerKind, LogPoint};
use crate::net::frame::encode_frame;
use crate::net::link::{FrameReader, HEARTBEAT_INTERVAL, unexpected_message, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::replication::wire::{Handshake, ToPrimary, ToReplica};
use crate::replication::{LogSender, SnapshotSender};
use crate::runtime::SYNC_PAUSE;
use crate::runtime::ShardHandle;

struct Sender<'s> {
    handle: &'s ShardHandle,
    writer: Mutex<SocketWriter>,
    link: u64,
    index: usize,
    dir: Arc<DataDir>,
    /// These two are as they were in the greeting.
    generation: u64,
    is_primary: bool,
}

pub async fn serve_replica(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    client: &Client,
) {
    let (index, dir) = handle.with(|shard| (shard.index(), shard.data_dir().cloned()));
    let Some(dir) = dir else { return };
    let sender = Sender {
        handle,
        writer: writer.into(),
        link: client.id,
        index,
        generation: dir.generation(),
        is_primary: handle.shard.borrow().standing().role == Role::Primary,
        dir,
    };
    let mut frames = FrameReader {
        reader,
        input: Default::default(),
        bytes_max: ToPrimary::BYTES_MAX,
    };
    let mut address = None;
    let ended = sender.serve(&mut frames, client, &mut address).await;
    handle.with(|shard| shard.replicas().disconnect(client.id));
    match (ended, address) {
        (Err(error), Some(address)) => tracing::warn!("lost the replica at {address}: {error}"),
        (Err(error), None) => tracing::debug!("a replica has left after the greeting: {error}"),
        (Ok(()), _) => {}
    }
}

impl Sender<'_> {
    async fn serve(
        &self,
        frames: &mut FrameReader<SocketReader>,
        client: &Client,
        known_as: &mut Option<Endpoint>,
    ) -> Result<()> {
        // So a copy is complete only with all that was written before it began.
        let last = self.handle.shard.borrow().last_sequence();
        while self.handle.with(|shard| shard.sync(last)) == Ok(false) && !self.dir.is_retired() {
            self.handle.request_end_of_iteration();
            self.handle.progress.notified().await;
        }
        self.say(&ToReplica::Handshake(self.greeting(client)))
            .await?;
        let mut identify = |mut address: Endpoint| {
            // The default, which says nothing of a replica on another machine.
            if address.host == "127.0.0.1" {
                address.host = client.address.ip().to_canonical().to_string();
            }
            known_as.insert(address).clone()
        };
        match frames.next().await?.decode()? {
            ToPrimary::Log { after, address } => {
                let (address, own) = (identify(address), self.handle.with(|it| it.own_address()));
                if client.address.ip() == client.local_address.ip()
                    && address.port == own.for_shard(self.index).port
                {
                    return self.or_refuse(Err("a server cannot follow itself")).await;
                }
                tokio::select! {
                    ended = self.send_log(after, address) => ended,
                    Err(error) = self.take_confirmations(frames) => Err(error),
                }
            }
            ToPrimary::Snapshot { at_least, address } => {
                self.send_snapshot(at_least, identify(address)).await
            }
            ToPrimary::Outranked(generation) => {
                let order = RoleChange::StepDown(generation);
                let ordered = self.handle.with(|shard| shard.host().order_role(order));
                ordered.map(drop).map_err(Error::other)
            }
            ToPrimary::Synced(_) => Err(unexpected_message()),
        }
    }

    fn greeting(&self, client: &Client) -> Handshake {
        let (shard, manifest) = (self.handle.shard.borrow(), self.dir.manifest());
        Handshake {
            lineage: manifest.lineage(),
            shard: self.index,
            databases: shard.config().databases,
            is_primary: self.is_primary,
            client_address: client.is_on_replica_port.then(|| shard.own_address()),
            retained_after: manifest.shards[self.index].retained_after,
            synced: shard.synced_sequence(),
        }
    }

    /// The last record that may be sent. A replica must hear of another history before any of it.
    fn synced(&self) -> Result<u64> {
        let shard = self.handle.shard.borrow();
        let now = (
            self.dir.generation(),
            shard.standing().role == Role::Primary,
        );
        match self.dir.is_retired() || now != (self.generation, self.is_primary) {
            true => Err(Error::other("this server's role or history has changed")),
            false => Ok(shard.synced_sequence()),
        }
    }

    fn register(&self, address: Endpoint, link: Option<u64>, sequence: u64) {
        let pin = Follower::after(
            self.dir.clone(),
            self.index,
            sequence,
            FollowerKind::Replica,
        );
        self.handle.with(|shard| {
            let now_ms = shard.host().elapsed_ms();
            shard.replicas().add(address, link, pin, now_ms);
        });
    }

    async fn send_log(&self, after: LogPoint, address: Endpoint) -> Result<()> {
        let mut shipment = LogSender::after(self.dir.clone(), self.index, after.sequence);
        // A replica that is ahead of another waits for it, and is checked then.
        let is_ahead = self.synced()? < after.sequence;
        if is_ahead {
            self.say(&ToReplica::Accepted).await?;
            self.await_records(after.sequence - 1).await?;
        }
        let starts_there;
        (starts_there, shipment) =
            spawn_blocking(move || (shipment.starts_at(after), shipment)).await?;
        if !self.or_refuse(starts_there).await? {
            return self.say(&ToReplica::Diverged).await;
        }
        self.synced()?;
        tracing::info!(
            "a replica at {address} follows from record {}",
            after.sequence
        );
        self.register(address, Some(self.link), after.sequence);
        if !is_ahead {
            self.say(&ToReplica::Accepted).await?;
        }
        loop {
            let synced = self.await_records(shipment.sequence()).await?;
            let committed = self.handle.with(|shard| shard.replicas().committed);
            let recent = self.handle.with(|shard| {
                let records = shard.recent_records(shipment.sequence(), synced)?;
                Some(encode_frame(&ToReplica::Records { records, committed }))
            });
            let records;
            (records, shipment) = match recent {
                Some(records) => {
                    shipment.skip_to(synced);
                    (Ok(records), shipment)
                }
                None => {
                    spawn_blocking(move || (shipment.step(synced, committed), shipment)).await?
                }
            };
            (self.handle).with(|shard| shard.replicas().note_sent(self.link, shipment.sequence()));
            self.write(&self.or_refuse(records).await?).await?;
        }
    }

    /// Gives the last synced record, once that is past `sent`, and sends signs of life meanwhile.
    async fn await_records(&self, sent: u64) -> Result<u64> {
        let (next_sync, mut next_heartbeat) = (Instant::now() + SYNC_PAUSE, None);
        loop {
            let (progress, synced) = (self.handle.progress.notified(), self.synced()?);
            if synced > sent {
                return Ok(synced);
            }
            let (now, last) = (Instant::now(), self.handle.shard.borrow().last_sequence());
            if now >= next_sync && last > sent && self.handle.with(|shard| shard.hasten_sync()) {
                self.handle.request_end_of_iteration();
            }
            // The first comes soon, with what the last records' confirmation has committed.
            let due = *next_heartbeat.get_or_insert(now + HEARTBEAT_INTERVAL / 50);
            if now >= due {
                let committed = self.handle.with(|shard| shard.replicas().committed);
                let records = &[];
                self.say(&ToReplica::Records { records, committed }).await?;
                next_heartbeat = Some(now + HEARTBEAT_INTERVAL);
                continue;
            }
            tokio::select! {
                () = progress => {}
                () = sleep_until(if now < next_sync { next_sync } else { due }) => {}
            }
        }
    }

    async fn take_confirmations(
        &self,
        frames: &mut FrameReader<SocketReader>,
    ) -> Result<Infallible> {
        let mut is_registered = false;
        loop {
            let ToPrimary::Synced(sequence) = frames.next().await?.decode()? else {
                return Err(unexpected_message());
            };
            let is_its_link = (self.handle).with(|shard| shard.confirm(self.link, sequence));
            if std::mem::replace(&mut is_registered, is_its_link) && !is_its_link {
                return Err(Error::other("it has come again on another link"));
            }
            self.handle.progress.notify_waiters();
            if self.handle.migration.is_busy() {
                self.handle.request_end_of_iteration();
            }
        }
    }

    async fn send_snapshot(&self, at_least: u64, address: Endpoint) -> Result<()> {
        tracing::info!("a replica at {address} takes a full copy");
        let retained_after = self.dir.manifest().shards[self.index].retained_after;
        self.register(address.clone(), None, retained_after);
        let has_it = || {
            self.handle
                .with(|shard| shard.host().has_snapshot(at_least))
        };
        if has_it() != Ok(true) {
            let requested = self.handle.with(|shard| shard.host().request_snapshot());
            if self.or_refuse(requested).await? < at_least {
                return self.or_refuse(Err("it is behind this replica")).await;
            }
            while !self.or_refuse(has_it()).await? {
                self.say(&ToReplica::SnapshotPiece(&[])).await?;
                sleep(HEARTBEAT_INTERVAL / 20).await;
            }
        }
        let (dir, index) = (self.dir.clone(), self.index);
        let mut opening = spawn_blocking(move || SnapshotSender::open(&dir, index, at_least));
        let opened = loop {
            tokio::select! {
                opened = &mut opening => break opened?,
                () = sleep(HEARTBEAT_INTERVAL) => self.say(&ToReplica::SnapshotPiece(&[])).await?,
            }
        };
        let mut shipment = self.or_refuse(opened).await?;
        if shipment.sequence < at_least {
            return self.or_refuse(Err("its newest snapshot is damaged")).await;
        }
        self.synced()?;
        self.register(address, None, shipment.sequence);
        loop {
            let piece;
            (piece, shipment) = spawn_blocking(move || (shipment.step(), shipment)).await?;
            match self.or_refuse(piece).await? {
                Some(piece) => self.write(&piece).await?,
                None => return self.say(&ToReplica::SnapshotEnd).await,
            }
        }
    }

    /// Tells the replica too.
    async fn or_refuse<T>(&self, result: std::result::Result<T, impl ToString>) -> Result<T> {
        let reason = match result {
            Ok(value) => return Ok(value),
            Err(error) => error.to_string(),
        };
        self.say(&ToReplica::Refused(reason.clone())).await?;
        Err(Error::other(reason))
    }

    async fn say(&self, message: &ToReplica<'_>) -> Result<()> {
        self.write(&encode_frame(message)).await
    }

    async fn write(&self, frames: &[u8]) -> Result<()> {
        write_frames(&mut *self.writer.lock().await, frames).await
    }
}
