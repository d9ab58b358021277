//! This is the serving shard's end of the link to one replica, as a synchronous state machine. Its
//! driver polls it only once the previous frame is sent, so a replica that stalls costs no memory.

use std::io::{Error, Result};
use std::net::IpAddr;
use std::sync::Arc;

use super::senders::{LogSender, SnapshotSender};
use crate::cluster::{ReplicaIdentity, Role, RoleChange};
use crate::log::{DataDir, Follower, FollowerKind, LogPoint};
use crate::net::frame::encode_frame;
use crate::net::link::unexpected_message;
use crate::replication::wire::{
    Handshake, Requester, SenderStatus, ToPrimary, ToReplica, heartbeat_interval_ms,
};
use crate::runtime::SYNC_PAUSE;
use crate::shard::{Client, Shard};

/// A replica is told of a new commit point after this long, unless records take it along earlier.
const COMMIT_NOTICE_DELAY_MS: u64 = 2;
/// A busy primary sends records at most this often to a replica that no commit is waiting for, which
/// spares both of them most of the frames and syncs. If the replica that is ahead stalls, commits
/// wait this long, and the other replica is then the one that is ahead.
const SURPLUS_REPLICA_INTERVAL_MS: u64 = 5;

/// What the driver of a link does next.
pub enum LinkStep {
    Send(Vec<u8>),
    /// The driver runs the job on another thread, goes on polling, and passes its result to
    /// `ReplicaLink::complete`.
    Start(LinkJob),
    /// The driver polls again when the shard has made progress, or after this many milliseconds. A
    /// shard makes progress at least at each tick.
    Wait(Option<u64>),
    Close(Result<()>),
}

/// A job reads the shard's files.
pub type LinkJob = Box<dyn FnOnce() -> LinkJobResult + Send>;

/// The stage that a job has led to, and a frame to send first.
pub struct LinkJobResult(Stage, Option<Vec<u8>>);

enum Stage {
    /// The handshake waits for this record to be synced. A full resync is then complete only once
    /// it has all that was written before it began.
    Syncing(u64),
    AwaitingRequest,
    /// A replica that is ahead of the replica that it follows waits for it, and is checked then.
    LogRequested {
        sender: LogSender,
        after: LogPoint,
    },
    /// The replica's log has been found to be a prefix of this one.
    LogChecked(LogSender),
    SendingLog(LogSender),
    AwaitingSnapshot {
        at_least: u64,
    },
    SnapshotOpened(SnapshotSender),
    SendingSnapshot(SnapshotSender),
    /// A job is running.
    Working,
    Closing(Result<()>),
}

/// The state of the link to one replica.
pub struct ReplicaLink {
    client_id: u64,
    peer_ip: IpAddr,
    is_same_host: bool,
    is_on_replica_port: bool,
    dir: Arc<DataDir>,
    index: usize,
    /// The generation, the role and the epoch in which the link began.
    generation: u64,
    is_primary: bool,
    epoch: u64,
    stage: Stage,
    unsent: Option<Vec<u8>>,
    replica: Option<ReplicaIdentity>,
    wants_snapshot: bool,
    is_accepted: bool,
    /// Whether the shard counts the replica's acknowledgements.
    is_registered: bool,
    told_committed: Option<u64>,
    commit_notice_ms: Option<u64>,
    next_heartbeat_ms: u64,
    next_sync_ms: u64,
    records_sent_ms: u64,
}

fn refusal(reason: impl ToString) -> LinkJobResult {
    let reason = reason.to_string();
    let frame = encode_frame(&ToReplica::Refused(reason.clone()));
    LinkJobResult(Stage::Closing(Err(Error::other(reason))), Some(frame))
}

impl ReplicaLink {
    /// Begins the link of a client that has sent `RUVIO FOLLOW`. Returns `None` while the shard has
    /// no log.
    pub fn new(shard: &Shard, client: &Client) -> Option<Self> {
        let dir = shard.log().data_dir()?.clone();
        Some(Self {
            client_id: client.id,
            peer_ip: client.address.ip().to_canonical(),
            is_same_host: client.address.ip() == client.local_address.ip(),
            is_on_replica_port: client.is_on_replica_port,
            index: shard.index(),
            generation: dir.generation(),
            is_primary: shard.role.state().role == Role::Primary,
            epoch: shard.role.state().epoch(),
            dir,
            stage: Stage::Syncing(shard.log().last_sequence()),
            unsent: None,
            replica: None,
            wants_snapshot: false,
            is_accepted: false,
            is_registered: false,
            told_committed: None,
            commit_notice_ms: None,
            next_heartbeat_ms: 0,
            next_sync_ms: 0,
            records_sent_ms: 0,
        })
    }

    /// Returns whether the replica is to send more. It is silent while it receives a snapshot.
    pub fn expects_messages(&self) -> bool {
        !self.wants_snapshot
    }

    /// Ends the link, and logs why.
    pub fn close(self, shard: &mut Shard, ended: Result<()>) {
        shard.role.replicas_mut().disconnect(self.client_id);
        match (ended, self.replica) {
            (Err(error), Some(replica)) => {
                tracing::warn!("lost the replica at {}: {error}", replica.address)
            }
            (Err(error), None) => {
                tracing::debug!("a replica has left after the handshake: {error}")
            }
            (Ok(()), _) => {}
        }
    }

    /// Fails if the role or the history has changed since the link began. A replica must learn of
    /// another history before it gets any of its records, and counts only in its own epoch.
    fn check_unchanged(&self, shard: &Shard) -> Result<()> {
        let state = shard.role.state();
        if self.dir.is_retired()
            || self.dir.generation() != self.generation
            || (state.role == Role::Primary) != self.is_primary
            || state.epoch() != self.epoch
        {
            return Err(Error::other("this server's role or history has changed"));
        }
        Ok(())
    }

    /// Takes a message from the replica. After an error the link must be closed.
    pub fn receive(&mut self, shard: &mut Shard, message: ToPrimary) -> Result<()> {
        self.check_unchanged(shard)?;
        let next = match (message, &self.stage) {
            (ToPrimary::Synced { sequence, probe_ms }, _) => {
                if self.is_registered && !shard.confirm(self.client_id, sequence, probe_ms) {
                    return Err(Error::other("it has reconnected on another link"));
                }
                return Ok(());
            }
            (ToPrimary::Log { after, from }, Stage::AwaitingRequest) => {
                self.identify(shard, from).map(|()| Stage::LogRequested {
                    sender: LogSender::after(self.dir.clone(), self.index, after.sequence),
                    after,
                })
            }
            (ToPrimary::Snapshot { at_least, from }, Stage::AwaitingRequest) => self
                .identify(shard, from)
                .and_then(|()| self.prepare_snapshot(shard, at_least)),
            (ToPrimary::Superseded(generation), Stage::AwaitingRequest) => {
                let queued = shard
                    .server()
                    .role_changes
                    .push(RoleChange::StepDown(generation));
                queued.ok_or(Error::other("too many changes of role are waiting"))?;
                Ok(Stage::Closing(Ok(())))
            }
            _ => return Err(unexpected_message()),
        };
        self.complete(next.map_or_else(refusal, |stage| LinkJobResult(stage, None)));
        Ok(())
    }

    /// Takes the result of the job that `poll` has handed out.
    pub fn complete(&mut self, LinkJobResult(stage, frame): LinkJobResult) {
        self.stage = stage;
        self.unsent = frame;
    }

    fn identify(&mut self, shard: &Shard, from: Requester) -> std::result::Result<(), String> {
        let mut address = from.address;
        // This host is the default, which says nothing about a replica on another machine.
        if address.host == "127.0.0.1" {
            address.host = self.peer_ip.to_string();
        }
        if self.is_same_host && address.port == shard.context.own_address().port {
            return Err("a server cannot follow itself".into());
        }
        if let Some((_, epoch)) = from.member.filter(|(_, epoch)| *epoch != self.epoch) {
            return Err(format!(
                "it is in epoch {}, and this server in epoch {epoch}",
                self.epoch
            ));
        }
        let member = from.member.map(|(member, _)| member);
        self.replica = Some(ReplicaIdentity { address, member });
        Ok(())
    }

    fn replica(&self) -> &ReplicaIdentity {
        self.replica.as_ref().expect("a request names its replica")
    }

    /// Lists the replica with the shard, which then retains the log after `sequence` for it.
    fn register(&self, shard: &mut Shard, link: Option<u64>, sequence: u64) {
        let pin = Follower::after(
            self.dir.clone(),
            self.index,
            sequence,
            FollowerKind::Replica,
        );
        let now_ms = shard.context.elapsed_ms();
        shard
            .role
            .replicas_mut()
            .add(self.replica().clone(), link, pin, now_ms);
    }

    fn prepare_snapshot(
        &mut self,
        shard: &mut Shard,
        at_least: u64,
    ) -> std::result::Result<Stage, String> {
        tracing::info!(
            "a replica at {} begins a full resync",
            self.replica().address
        );
        self.wants_snapshot = true;
        self.register(
            shard,
            None,
            self.dir.manifest().shards[self.index].retained_after,
        );
        if shard.log().has_snapshot(at_least) != Ok(true)
            && shard
                .request_snapshot()
                .map_err(|error| error.to_string())?
                < at_least
        {
            return Err("it is behind this replica".into());
        }
        Ok(Stage::AwaitingSnapshot { at_least })
    }

    /// Returns what the driver must do next. This may request a sync, so the driver must then end
    /// the shard's iteration.
    pub fn poll(&mut self, shard: &mut Shard) -> LinkStep {
        let now_ms = shard.context.elapsed_ms();
        loop {
            if let Some(frame) = self.unsent.take() {
                return LinkStep::Send(frame);
            }
            let stage = std::mem::replace(&mut self.stage, Stage::Working);
            if let Stage::Closing(ended) = stage {
                return LinkStep::Close(ended);
            }
            if let Err(error) = self.check_unchanged(shard) {
                return LinkStep::Close(Err(error));
            }
            if let Some(step) = self.advance(shard, stage, now_ms) {
                return step;
            }
        }
    }

    /// Takes `stage` one step further. Returns `None` if that has only changed the stage.
    fn advance(&mut self, shard: &mut Shard, stage: Stage, now_ms: u64) -> Option<LinkStep> {
        let start = |job: LinkJob| Some(LinkStep::Start(job));
        match stage {
            Stage::Syncing(last) if shard.db.log_mut().poll_sync(last) == Ok(false) => {
                self.stage = stage;
                Some(LinkStep::Wait(None))
            }
            Stage::Syncing(_) => {
                self.stage = Stage::AwaitingRequest;
                Some(send(&ToReplica::Handshake(self.handshake(shard))))
            }
            Stage::AwaitingRequest => {
                self.stage = stage;
                Some(LinkStep::Wait(None))
            }
            Stage::LogRequested { after, .. } if shard.log().synced_sequence() < after.sequence => {
                self.stage = stage;
                Some(self.accept().unwrap_or_else(|| self.idle(shard, now_ms)))
            }
            Stage::LogRequested { sender, after } => {
                start(Box::new(move || match sender.starts_at(after) {
                    Ok(true) => LinkJobResult(Stage::LogChecked(sender), None),
                    Ok(false) => LinkJobResult(
                        Stage::Closing(Ok(())),
                        Some(encode_frame(&ToReplica::Diverged)),
                    ),
                    Err(error) => refusal(error),
                }))
            }
            Stage::LogChecked(sender) => {
                let sequence = sender.sequence();
                tracing::info!(
                    "a replica at {} follows from record {sequence}",
                    self.replica().address
                );
                self.register(shard, Some(self.client_id), sequence);
                self.is_registered = true;
                self.next_heartbeat_ms = now_ms;
                self.stage = Stage::SendingLog(sender);
                self.accept()
            }
            Stage::SendingLog(sender) => Some(self.send_log(shard, sender, now_ms)),
            Stage::AwaitingSnapshot { at_least } => match shard.log().has_snapshot(at_least) {
                Ok(true) => start(self.open_snapshot(at_least)),
                Ok(false) => {
                    self.stage = stage;
                    Some(self.idle(shard, now_ms))
                }
                Err(error) => {
                    self.complete(refusal(error));
                    None
                }
            },
            // A replica outside the group shows a snapshot as soon as it has loaded it.
            Stage::SnapshotOpened(ref sender)
                if self.replica().member.is_none()
                    && !shard.log().is_committed(sender.sequence) =>
            {
                self.stage = stage;
                Some(self.idle(shard, now_ms))
            }
            Stage::SnapshotOpened(sender) => {
                self.register(shard, None, sender.sequence);
                self.stage = Stage::SendingSnapshot(sender);
                None
            }
            Stage::SendingSnapshot(mut sender) => start(Box::new(move || match sender.step() {
                Ok(Some(piece)) => LinkJobResult(Stage::SendingSnapshot(sender), Some(piece)),
                Ok(None) => LinkJobResult(
                    Stage::Closing(Ok(())),
                    Some(encode_frame(&ToReplica::SnapshotEnd)),
                ),
                Err(error) => refusal(error),
            })),
            Stage::Working if self.wants_snapshot || self.is_accepted => {
                Some(self.idle(shard, now_ms))
            }
            Stage::Working => Some(LinkStep::Wait(None)),
            Stage::Closing(ended) => Some(LinkStep::Close(ended)),
        }
    }

    fn handshake(&self, shard: &Shard) -> Handshake {
        let manifest = self.dir.manifest();
        Handshake {
            lineage: manifest.lineage(),
            shard: self.index,
            databases: shard.config().databases,
            is_primary: self.is_primary,
            client_address: self.is_on_replica_port.then(|| shard.context.own_address()),
            retained_after: manifest.shards[self.index].retained_after,
            synced: shard.log().synced_sequence(),
        }
    }

    fn accept(&mut self) -> Option<LinkStep> {
        let was_accepted = std::mem::replace(&mut self.is_accepted, true);
        (!was_accepted).then(|| send(&ToReplica::Accepted))
    }

    fn open_snapshot(&self, at_least: u64) -> LinkJob {
        let dir = self.dir.clone();
        let index = self.index;
        Box::new(move || match SnapshotSender::open(&dir, index, at_least) {
            Ok(sender) if sender.sequence < at_least => refusal("its newest snapshot is damaged"),
            Ok(sender) => LinkJobResult(Stage::SnapshotOpened(sender), None),
            Err(error) => refusal(error),
        })
    }

    /// Returns the last record that this replica may be sent.
    fn last_sendable(&self, shard: &Shard) -> u64 {
        let log = shard.log();
        match self.replica().member {
            // A managed primary never resumes after a crash, so it may send what it could still lose.
            Some(_) if self.is_primary && !log.has_failed() => log.last_sequence(),
            // A replica outside the group does not wait for the commit point before it shows a record.
            None if shard.role.waits_for_replicas() => {
                log.synced_sequence().min(shard.role.replicas().committed())
            }
            _ => log.synced_sequence(),
        }
    }

    /// Returns the status for a frame of records that leaves now.
    fn begin_records_frame(&mut self, shard: &mut Shard, now_ms: u64) -> SenderStatus {
        self.next_heartbeat_ms = now_ms + heartbeat_interval_ms(shard.role.rules());
        self.commit_notice_ms = None;
        self.told_committed = self.commit_point(shard);
        let renews_lease = self.is_registered && self.is_primary && self.replica().member.is_some();
        SenderStatus {
            committed: self.told_committed,
            probe_ms: renews_lease.then_some(now_ms),
            closed_timestamp: shard
                .renew_closed_timestamp()
                .filter(|_| self.is_registered),
        }
    }

    /// Returns the commit point to send to the replica, if any. A member gets one only from the
    /// primary, because a fenced member's commit point may be far behind.
    fn commit_point(&self, shard: &Shard) -> Option<u64> {
        let is_told = self.is_registered && (self.is_primary || self.replica().member.is_none());
        is_told.then(|| shard.role.replicas().committed())
    }

    /// Returns how long new records should wait for more, if they should.
    fn batching_delay_ms(&self, shard: &Shard, now_ms: u64) -> Option<u64> {
        let due_ms = self.records_sent_ms + SURPLUS_REPLICA_INTERVAL_MS;
        // A lone write goes to all replicas at once, so that the quickest one commits it.
        let is_busy = shard.log().last_sequence() > shard.role.replicas().committed() + 1;
        let may_wait = is_busy && now_ms < due_ms;
        (may_wait && shard.role.is_surplus(self.replica().member?, now_ms)).then(|| due_ms - now_ms)
    }

    fn send_log(&mut self, shard: &mut Shard, mut sender: LogSender, now_ms: u64) -> LinkStep {
        let sent = sender.sequence();
        shard.role.replicas_mut().note_sent(self.client_id, sent);
        let last = self.last_sendable(shard);
        if last > sent && shard.db.log_mut().recent_records(sent, last).is_some() {
            if let Some(delay_ms) = self.batching_delay_ms(shard, now_ms) {
                self.stage = Stage::SendingLog(sender);
                return LinkStep::Wait(Some(delay_ms));
            }
            self.records_sent_ms = now_ms;
            let status = self.begin_records_frame(shard, now_ms);
            shard.role.replicas_mut().note_sent(self.client_id, last);
            sender.skip_to(last);
            self.stage = Stage::SendingLog(sender);
            let records = shard
                .db
                .log_mut()
                .recent_records(sent, last)
                .unwrap_or_default();
            return send(&ToReplica::Records { records, status });
        }
        let last = last.min(shard.log().synced_sequence());
        if last <= sent {
            self.stage = Stage::SendingLog(sender);
            return self.idle(shard, now_ms);
        }
        let status = self.begin_records_frame(shard, now_ms);
        // The replica may confirm these records before this link is polled again.
        shard.role.replicas_mut().note_sent(self.client_id, last);
        LinkStep::Start(Box::new(move || match sender.step(last, status) {
            Ok(frame) => LinkJobResult(Stage::SendingLog(sender), Some(frame)),
            Err(error) => refusal(error),
        }))
    }

    /// Sends a heartbeat or a new commit point if that is due, and has waiting records synced.
    fn idle(&mut self, shard: &mut Shard, now_ms: u64) -> LinkStep {
        let is_heartbeat_due = now_ms >= self.next_heartbeat_ms;
        if self.wants_snapshot {
            if !is_heartbeat_due {
                return LinkStep::Wait(None);
            }
            self.next_heartbeat_ms = now_ms + heartbeat_interval_ms(None);
            return send(&ToReplica::SnapshotPiece(&[]));
        }
        if is_heartbeat_due {
            let status = self.begin_records_frame(shard, now_ms);
            return send(&ToReplica::Records {
                records: &[],
                status,
            });
        }
        let committed = self.commit_point(shard);
        if committed != self.told_committed
            && now_ms
                >= *self
                    .commit_notice_ms
                    .get_or_insert(now_ms + COMMIT_NOTICE_DELAY_MS)
        {
            self.commit_notice_ms = None;
            self.told_committed = committed;
            return send(&ToReplica::Records {
                records: &[],
                status: SenderStatus {
                    committed,
                    ..SenderStatus::default()
                },
            });
        }
        let mut due_ms = self.commit_notice_ms;
        // Where replies wait for replicas, every record is synced at once anyway.
        if shard.log().last_sequence() > shard.log().synced_sequence()
            && !shard.role.waits_for_replicas()
        {
            if now_ms < self.next_sync_ms {
                due_ms = Some(due_ms.unwrap_or(u64::MAX).min(self.next_sync_ms));
            } else if shard.db.log_mut().request_sync() {
                self.next_sync_ms = now_ms + SYNC_PAUSE.as_millis() as u64;
            }
        }
        LinkStep::Wait(due_ms.map(|due_ms| due_ms - now_ms))
    }
}

fn send(message: &ToReplica) -> LinkStep {
    LinkStep::Send(encode_frame(message))
}
