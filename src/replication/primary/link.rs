//! This is the serving shard's end of the link to one replica. It reads a step only once the
//! previous step is sent, so a replica that stalls costs no memory.

use std::convert::Infallible;
use std::io::{Error, Result};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::senders::{LogSender, SnapshotSender};
use crate::cluster::{Role, RoleChange};
use crate::config::Endpoint;
use crate::log::{DataDir, Follower, FollowerKind, LogPoint};
use crate::net::frame::encode_frame;
use crate::net::link::{FrameReader, HEARTBEAT_INTERVAL, unexpected_message, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::replication::wire::{Handshake, ToPrimary, ToReplica};
use crate::runtime::{SYNC_PAUSE, ShardHandle};
use crate::shard::Client;

/// The first heartbeat follows soon after the last records, to tell the replica what its
/// confirmation has committed.
const FIRST_HEARTBEAT_DELAY: Duration = Duration::from_millis(20);
/// How often a replica that waits for a new snapshot gets a heartbeat, and the snapshot is checked.
const SNAPSHOT_POLL_INTERVAL: Duration = Duration::from_millis(50);

struct ReplicaLink<'s> {
    handle: &'s ShardHandle,
    writer: Mutex<SocketWriter>,
    client_id: u64,
    index: usize,
    dir: Arc<DataDir>,
    /// The generation that the handshake reported.
    generation: u64,
    /// Whether the handshake reported a primary.
    is_primary: bool,
}

/// Serves a connection that has sent `RUVIO FOLLOW`, until the link ends.
pub async fn serve_replica(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    client: &Client,
) {
    let index = handle.shard.borrow().index();
    let Some(dir) = handle.shard.borrow().log().data_dir().cloned() else {
        return;
    };
    let link = ReplicaLink {
        handle,
        writer: writer.into(),
        client_id: client.id,
        index,
        generation: dir.generation(),
        is_primary: handle.shard.borrow().role.state().role == Role::Primary,
        dir,
    };
    let mut frames = FrameReader {
        reader,
        input: Default::default(),
        bytes_max: ToPrimary::BYTES_MAX,
    };
    let mut address = None;
    let ended = link.serve(&mut frames, client, &mut address).await;
    handle.with(|shard| shard.role.replicas_mut().disconnect(client.id));
    match (ended, address) {
        (Err(error), Some(address)) => tracing::warn!("lost the replica at {address}: {error}"),
        (Err(error), None) => tracing::debug!("a replica has left after the handshake: {error}"),
        (Ok(()), _) => {}
    }
}

impl ReplicaLink<'_> {
    async fn serve(
        &self,
        frames: &mut FrameReader<SocketReader>,
        client: &Client,
        known_as: &mut Option<Endpoint>,
    ) -> Result<()> {
        // Syncing first makes a full resync complete only once it has all that was written before
        // it began.
        let last = self.handle.shard.borrow().log().last_sequence();
        while self.handle.with(|shard| shard.db.log_mut().poll_sync(last)) == Ok(false)
            && !self.dir.is_retired()
        {
            self.handle.request_end_of_iteration();
            self.handle.progress.notified().await;
        }
        self.send(&ToReplica::Handshake(self.handshake(client)))
            .await?;
        let mut identify = |mut address: Endpoint| {
            // This host is the default, which says nothing about a replica on another machine.
            if address.host == "127.0.0.1" {
                address.host = client.address.ip().to_canonical().to_string();
            }
            known_as.insert(address).clone()
        };
        match frames.next().await?.decode()? {
            ToPrimary::Log { after, address } => {
                let address = identify(address);
                let own = self.handle.shard.borrow().context.own_address();
                if client.address.ip() == client.local_address.ip() && address.port == own.port {
                    return self.or_refuse(Err("a server cannot follow itself")).await;
                }
                tokio::select! {
                    ended = self.send_log(after, address) => ended,
                    Err(error) = self.receive_confirmations(frames) => Err(error),
                }
            }
            ToPrimary::Snapshot { at_least, address } => {
                self.send_snapshot(at_least, identify(address)).await
            }
            ToPrimary::Superseded(generation) => {
                let change = RoleChange::StepDown(generation);
                let shard = self.handle.shard.borrow();
                match shard.context.process().request_role_change(change) {
                    Some(_) => Ok(()),
                    None => Err(Error::other("too many changes of role are waiting")),
                }
            }
            ToPrimary::Synced(_) => Err(unexpected_message()),
        }
    }

    fn handshake(&self, client: &Client) -> Handshake {
        let shard = self.handle.shard.borrow();
        let manifest = self.dir.manifest();
        Handshake {
            lineage: manifest.lineage(),
            shard: self.index,
            databases: shard.config().databases,
            is_primary: self.is_primary,
            client_address: client
                .is_on_replica_port
                .then(|| shard.context.own_address()),
            retained_after: manifest.shards[self.index].retained_after,
            synced: shard.log().synced_sequence(),
        }
    }

    /// Returns the last record that may be sent. Fails if the role or history has changed since the
    /// handshake, because a replica must learn of another history before it gets any of its
    /// records.
    fn synced(&self) -> Result<u64> {
        let shard = self.handle.shard.borrow();
        let is_primary = shard.role.state().role == Role::Primary;
        if self.dir.is_retired()
            || self.dir.generation() != self.generation
            || is_primary != self.is_primary
        {
            return Err(Error::other("this server's role or history has changed"));
        }
        Ok(shard.log().synced_sequence())
    }

    /// Lists the replica with the shard, which then retains the log after `sequence` for it.
    fn register(&self, address: Endpoint, link: Option<u64>, sequence: u64) {
        let pin = Follower::after(
            self.dir.clone(),
            self.index,
            sequence,
            FollowerKind::Replica,
        );
        self.handle.with(|shard| {
            let now_ms = shard.context.elapsed_ms();
            shard.role.replicas_mut().add(address, link, pin, now_ms);
        });
    }

    async fn send_log(&self, after: LogPoint, address: Endpoint) -> Result<()> {
        let mut sender = LogSender::after(self.dir.clone(), self.index, after.sequence);
        // A replica that is ahead of the replica that it follows waits for it, and is checked then.
        let is_ahead = self.synced()? < after.sequence;
        if is_ahead {
            self.send(&ToReplica::Accepted).await?;
            self.await_records(after.sequence - 1).await?;
        }
        let starts_there;
        (starts_there, sender) = spawn_blocking(move || (sender.starts_at(after), sender)).await?;
        if !self.or_refuse(starts_there).await? {
            return self.send(&ToReplica::Diverged).await;
        }
        self.synced()?;
        tracing::info!(
            "a replica at {address} follows from record {}",
            after.sequence
        );
        self.register(address, Some(self.client_id), after.sequence);
        if !is_ahead {
            self.send(&ToReplica::Accepted).await?;
        }
        loop {
            let synced = self.await_records(sender.sequence()).await?;
            let committed = self.handle.with(|shard| shard.role.replicas().committed());
            let recent = self.handle.with(|shard| {
                let log = shard.db.log_mut();
                let records = log.recent_records(sender.sequence(), synced)?;
                Some(encode_frame(&ToReplica::Records { records, committed }))
            });
            let records = match recent {
                Some(records) => {
                    sender.skip_to(synced);
                    Ok(records)
                }
                None => {
                    let records;
                    (records, sender) =
                        spawn_blocking(move || (sender.step(synced, committed), sender)).await?;
                    records
                }
            };
            self.handle.with(|shard| {
                let replicas = shard.role.replicas_mut();
                replicas.note_sent(self.client_id, sender.sequence())
            });
            self.write(&self.or_refuse(records).await?).await?;
        }
    }

    /// Waits until the last synced record is past `sent`, and returns it. Sends heartbeats
    /// meanwhile.
    async fn await_records(&self, sent: u64) -> Result<u64> {
        let next_sync = Instant::now() + SYNC_PAUSE;
        let mut next_heartbeat = None;
        loop {
            let progress = self.handle.progress.notified();
            let synced = self.synced()?;
            if synced > sent {
                return Ok(synced);
            }
            let now = Instant::now();
            let last = self.handle.shard.borrow().log().last_sequence();
            if now >= next_sync
                && last > sent
                && self.handle.with(|shard| shard.db.log_mut().request_sync())
            {
                self.handle.request_end_of_iteration();
            }
            let due = *next_heartbeat.get_or_insert(now + FIRST_HEARTBEAT_DELAY);
            if now >= due {
                let committed = self.handle.with(|shard| shard.role.replicas().committed());
                let records = &[];
                self.send(&ToReplica::Records { records, committed })
                    .await?;
                next_heartbeat = Some(now + HEARTBEAT_INTERVAL);
                continue;
            }
            tokio::select! {
                () = progress => {}
                () = sleep_until(if now < next_sync { next_sync } else { due }) => {}
            }
        }
    }

    async fn receive_confirmations(
        &self,
        frames: &mut FrameReader<SocketReader>,
    ) -> Result<Infallible> {
        let mut is_registered = false;
        loop {
            let ToPrimary::Synced(sequence) = frames.next().await?.decode()? else {
                return Err(unexpected_message());
            };
            let is_its_link = self
                .handle
                .with(|shard| shard.role.confirm(self.client_id, sequence, &shard.context));
            if std::mem::replace(&mut is_registered, is_its_link) && !is_its_link {
                return Err(Error::other("it has reconnected on another link"));
            }
            self.handle.progress.notify_waiters();
            if self.handle.migration.is_busy() {
                self.handle.request_end_of_iteration();
            }
        }
    }

    async fn send_snapshot(&self, at_least: u64, address: Endpoint) -> Result<()> {
        tracing::info!("a replica at {address} begins a full resync");
        let retained_after = self.dir.manifest().shards[self.index].retained_after;
        self.register(address.clone(), None, retained_after);
        let has_snapshot = || self.handle.with(|shard| shard.log().has_snapshot(at_least));
        if has_snapshot() != Ok(true) {
            let requested = self.handle.with(|shard| shard.request_snapshot());
            if self.or_refuse(requested).await? < at_least {
                return self.or_refuse(Err("it is behind this replica")).await;
            }
            while !self.or_refuse(has_snapshot()).await? {
                self.send(&ToReplica::SnapshotPiece(&[])).await?;
                sleep(SNAPSHOT_POLL_INTERVAL).await;
            }
        }
        let dir = self.dir.clone();
        let index = self.index;
        let mut opening = spawn_blocking(move || SnapshotSender::open(&dir, index, at_least));
        let opened = loop {
            tokio::select! {
                opened = &mut opening => break opened?,
                () = sleep(HEARTBEAT_INTERVAL) => self.send(&ToReplica::SnapshotPiece(&[])).await?,
            }
        };
        let mut sender = self.or_refuse(opened).await?;
        if sender.sequence < at_least {
            return self.or_refuse(Err("its newest snapshot is damaged")).await;
        }
        self.synced()?;
        self.register(address, None, sender.sequence);
        loop {
            let piece;
            (piece, sender) = spawn_blocking(move || (sender.step(), sender)).await?;
            match self.or_refuse(piece).await? {
                Some(piece) => self.write(&piece).await?,
                None => return self.send(&ToReplica::SnapshotEnd).await,
            }
        }
    }

    /// Returns the value of `result`. An error is also sent to the replica, as a refusal.
    async fn or_refuse<T>(&self, result: std::result::Result<T, impl ToString>) -> Result<T> {
        let reason = match result {
            Ok(value) => return Ok(value),
            Err(error) => error.to_string(),
        };
        self.send(&ToReplica::Refused(reason.clone())).await?;
        Err(Error::other(reason))
    }

    async fn send(&self, message: &ToReplica<'_>) -> Result<()> {
        self.write(&encode_frame(message)).await
    }

    async fn write(&self, frames: &[u8]) -> Result<()> {
        write_frames(&mut *self.writer.lock().await, frames).await
    }
}
