//! The one task that changes a server's role, and keeps it following its primary.

use std::io::{Error, Result};
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::following::Interruption;
use super::shards::Shards;
use crate::clock::{Clock, SystemClock};
use crate::cluster::{Assignment, Role, RoleChange, RoleChangeOutcome, RoleState};
use crate::log::{Lineage, Manifest};
use crate::replication::{FollowPlan, LocalLog, RoleFile, rewind};
use crate::runtime::ShardHandle;

const ORDERS_MAX: usize = 64;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);

pub type Orders = mpsc::Sender<(RoleChange, RoleChangeOutcome)>;

pub fn orders() -> (Orders, mpsc::Receiver<(RoleChange, RoleChangeOutcome)>) {
    mpsc::channel(ORDERS_MAX)
}

pub struct Supervisor {
    pub(super) shards: Shards,
    orders: mpsc::Receiver<(RoleChange, RoleChangeOutcome)>,
    /// As it is on disk.
    pub(super) file: RoleFile,
    pub(super) standing: RoleState,
    /// Until it has once followed the primary that it was told to yield to.
    pub(super) yields: bool,
}

impl Supervisor {
    /// `None` where there is no log.
    pub fn new(
        first: Rc<ShardHandle>,
        clock: SystemClock,
        orders: mpsc::Receiver<(RoleChange, RoleChangeOutcome)>,
        file: RoleFile,
    ) -> Option<Self> {
        let (dir, standing) = first.with(|it| (it.data_dir().cloned(), it.standing().clone()));
        Some(Self {
            shards: Shards {
                dir: dir?,
                first,
                clock,
            },
            orders,
            file,
            standing,
            yields: false,
        })
    }

    pub async fn run(mut self) {
        let mut retry = FIRST_RETRY;
        loop {
            self.reload_if_in_doubt().await;
            let start = Instant::now();
            let Err(interruption) = match self.standing.role.clone() {
                Role::Replica(Some(primary)) => self.follow(&primary).await,
                _ => self.unless_ordered(std::future::pending()).await,
            };
            let (order, receipt) = match interruption {
                Interruption::Order(order, receipt) => (order, receipt),
                Interruption::Failure(error) => {
                    if self.standing.is_link_up && start.elapsed() > LAST_RETRY {
                        retry = FIRST_RETRY;
                    }
                    self.note_trouble(&error).await;
                    let paused = self
                        .unless_ordered(async {
                            sleep(retry).await;
                            Ok(())
                        })
                        .await;
                    retry = LAST_RETRY.min(2 * retry);
                    match paused {
                        Err(Interruption::Order(order, receipt)) => (order, receipt),
                        _ => continue,
                    }
                }
            };
            retry = FIRST_RETRY;
            let is_assignment = matches!(order, RoleChange::Assign(_));
            let outcome = self.carry_out(order).await;
            if let Some(error) = outcome.as_ref().err().filter(|_| is_assignment) {
                self.note_trouble(error).await;
            }
            // Whoever is told `OK` must find every shard in its new role.
            self.publish().await;
            self.answer(&receipt, outcome).await;
        }
    }

    /// The logs have nothing of a record that did not fit, so they are the way back.
    async fn reload_if_in_doubt(&mut self) {
        let seats = &self.shards.commons().seats;
        if seats
            .iter()
            .any(|seat| seat.is_memory_in_doubt.load(Acquire))
        {
            self.begin_loading().await;
            if let Err(error) = self.shards.reopen(|_, _| Ok(())).await {
                self.note_trouble(&error).await;
            }
            self.publish().await;
        }
    }

    async fn answer(&self, receipt: &RoleChangeOutcome, outcome: Result<()>) {
        receipt.get_or_init(|| outcome.map_err(|error| error.to_string()));
        // That wakes the command, on whichever shard it waits.
        self.shards.for_each(|_| {}).await;
    }

    /// Gives `work` up for an order, unless that asks for what is being done anyway.
    pub(super) async fn unless_ordered<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
    ) -> std::result::Result<T, Interruption> {
        let mut work = std::pin::pin!(work);
        loop {
            let (order, receipt) = tokio::select! {
                outcome = &mut work => return Ok(outcome?),
                Some(order) = self.orders.recv() => order,
            };
            if !self.is_in_force(&order) {
                return Err(Interruption::Order(order, receipt));
            }
            self.answer(&receipt, Ok(())).await;
        }
    }

    fn is_in_force(&self, order: &RoleChange) -> bool {
        let RoleState { role, epoch, .. } = &self.standing;
        match order {
            RoleChange::Follow { primary, yields } => {
                self.file.role == Some(Role::Replica(Some(primary.clone())))
                    && self.file.assigned.is_none()
                    && *yields == self.yields
            }
            RoleChange::Promote { .. } => role.takes_writes(),
            RoleChange::Assign(new) => {
                let follows =
                    matches!(role, Role::Replica(Some(_))) && self.file.assigned.is_some();
                new.epoch < self.file.epoch || (follows && (new.epoch, &new.role) == (*epoch, role))
            }
            RoleChange::ServeReplicas => *role != Role::Off,
            RoleChange::StepDown(generation) => {
                !role.takes_writes() || *generation <= self.shards.dir.generation()
            }
        }
    }

    async fn carry_out(&mut self, order: RoleChange) -> Result<()> {
        self.shards.commons().forbid_moves().map_err(Error::other)?;
        match order {
            RoleChange::ServeReplicas => self.standing.role = Role::Primary,
            RoleChange::StepDown(generation) => {
                tracing::error!(
                    "a replica has generation {generation}, which has replaced this server's. It \
                     takes no writes until REPLICAOF"
                );
                self.stop_writing(Role::Replaced(generation), None).await?;
            }
            RoleChange::Follow { primary, yields } => {
                self.stop_writing(Role::Replica(Some(primary)), None)
                    .await?;
                self.yields = yields;
            }
            RoleChange::Promote { is_forced } => self.promote(is_forced).await?,
            RoleChange::Assign(assignment) => self.take_on(assignment).await?,
        }
        Ok(())
    }

    /// A role that cannot be saved still ends the writes.
    async fn stop_writing(&mut self, role: Role, assigned: Option<Lineage>) -> Result<()> {
        if role != self.standing.role {
            match &role {
                Role::Replica(Some(primary)) => tracing::info!("now a replica of {primary}"),
                _ => tracing::info!("now neither takes writes nor follows a primary"),
            }
        }
        self.yields = false;
        self.standing = RoleState {
            role: role.clone(),
            epoch: self.standing.epoch,
            // So that the same cause is not logged at each repeat of an assignment.
            last_error: (self.standing.last_error.take()).filter(|_| role == self.standing.role),
            ..RoleState::default()
        };
        self.publish().await;
        self.save(|file| {
            file.is_in_sync &= assigned.is_some();
            (file.role, file.assigned) = (Some(role), assigned);
        })
        .await
    }

    async fn promote(&mut self, is_forced: bool) -> Result<()> {
        if self.standing.loading_since_ms.is_some() && !is_forced {
            return Err(Error::other(
                "a full copy is unfinished. REPLICAOF NO ONE FORCE promotes what this server has",
            ));
        }
        let floor = match self.standing.role {
            Role::Replaced(generation) => generation,
            _ => 0,
        };
        self.stop_writing(Role::Replica(None), None).await?;
        let marks = self.shards.settle().await?;
        let mut manifest = Manifest::clone(&self.shards.dir.manifest());
        let forks = marks.iter().map(|mark| mark.sequence).collect();
        manifest.fork(forks, self.shards.clock.now_ms(), floor);
        self.shards.adopt(manifest.generations).await?;
        self.lead(self.file.epoch).await
    }

    /// Until the last step a crash leaves a replica of nobody.
    async fn lead(&mut self, epoch: u64) -> Result<()> {
        self.shards.for_each(|shard| shard.prepare_to_lead()).await;
        self.shards.settle().await?;
        self.save(|file| {
            (file.role, file.assigned, file.epoch) = (Some(Role::Primary), None, epoch);
            file.complete_at.clear();
        })
        .await?;
        self.standing.role = Role::Primary;
        tracing::info!(
            "now the primary, in generation {}",
            self.shards.dir.generation()
        );
        Ok(())
    }

    async fn take_on(
        &mut self,
        Assignment {
            epoch,
            role,
            lineage,
        }: Assignment,
    ) -> Result<()> {
        if role == Role::Primary {
            self.take_lead(epoch, &lineage).await?;
        } else {
            let passive = Some(role).filter(Role::is_replica);
            let follows = matches!(passive, Some(Role::Replica(Some(_))));
            (self.stop_writing(
                passive.unwrap_or(Role::Replica(None)),
                Some(lineage.clone()),
            ))
            .await?;
            self.save(|file| file.epoch = epoch).await?;
            if !self.cut_back_to(&lineage).await? && !follows {
                return Err(Error::other("it needs a full copy from a primary"));
            }
        }
        // Only now may coordinators count on what it reports.
        (self.standing.epoch, self.standing.last_error) = (epoch, None);
        Ok(())
    }

    /// A server leads a generation once, from its beginning. If it had stopped and lost some of its
    /// records meanwhile, their numbers would be used twice.
    async fn take_lead(&mut self, epoch: u64, lineage: &Lineage) -> Result<()> {
        if self.standing.role.takes_writes() && self.shards.dir.manifest().lineage() == *lineage {
            self.save(|file| {
                (file.role, file.epoch, file.is_in_sync) = (Some(Role::Primary), epoch, true);
            })
            .await?;
            self.standing.role = Role::Primary;
            return Ok(());
        }
        let is_earlier = |assigned: &Lineage| assigned.generation() < lineage.generation();
        let fenced_in = self.file.assigned.clone().filter(is_earlier);
        let was_chosen = fenced_in.is_some() && self.file.epoch + 1 == epoch;
        self.stop_writing(Role::Replica(None), fenced_in).await?;
        if !was_chosen || !self.cut_back_to(lineage).await? {
            return Err(Error::other(
                "it has changed since it was chosen as the primary",
            ));
        }
        let forks = lineage
            .generations
            .last()
            .map(|generation| &generation.forks);
        let mut pairs = forks.into_iter().flatten().zip(self.shards.settle().await?);
        if pairs.any(|(fork, mark)| mark.sequence < *fork) {
            return Err(Error::other(
                "it lacks records that it had when it was chosen",
            ));
        }
        self.save(|file| file.is_in_sync = true).await?;
        self.lead(epoch).await
    }

    /// Makes its logs beginnings of `lineage`, and says whether that could be done without a copy.
    async fn cut_back_to(&mut self, lineage: &Lineage) -> Result<bool> {
        let (marks, manifest) = (&self.shards.settle().await?, &self.shards.dir.manifest());
        match (LocalLog { manifest, marks }).align(lineage) {
            FollowPlan::Copy { .. } => Ok(false),
            plan => self.align(plan, lineage).await.map(|()| true),
        }
    }

    /// Carries out a plan that needs nothing from another server.
    pub(super) async fn align(&mut self, plan: FollowPlan, lineage: &Lineage) -> Result<()> {
        let lineage = lineage.clone();
        match plan {
            FollowPlan::Adopt => self.shards.adopt(lineage.generations).await,
            FollowPlan::Rewind(forks) => {
                self.begin_loading().await;
                let edit = move |dir: &_, now_ms| rewind(dir, &lineage, &forks, now_ms);
                let rewound = self.shards.reopen(edit).await;
                self.publish().await;
                rewound
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn save(&mut self, edit: impl FnOnce(&mut RoleFile)) -> Result<()> {
        let mut file = self.file.clone();
        edit(&mut file);
        if file != self.file {
            let write = move |dir: &_| file.write(dir).map(|()| file);
            self.file = self.shards.on_disk(write).await?;
        }
        Ok(())
    }

    /// Until the next `publish`.
    pub(super) async fn begin_loading(&mut self) {
        (self.standing.loading_since_ms).get_or_insert(self.shards.clock.elapsed_ms());
        self.shards.tell(&self.standing).await;
    }

    pub(super) async fn publish(&mut self) {
        self.standing.is_in_sync = self.file.is_in_sync;
        if self.file.complete_at.is_empty() {
            self.standing.loading_since_ms = None;
        } else {
            (self.standing.loading_since_ms).get_or_insert(self.shards.clock.elapsed_ms());
        }
        self.shards.tell(&self.standing).await;
    }

    async fn note_trouble(&mut self, error: &Error) {
        let trouble = error.to_string().replace(char::is_control, " ");
        if self.standing.last_error.as_ref() != Some(&trouble) {
            match &self.standing.role {
                Role::Replica(Some(primary)) => {
                    tracing::warn!("cannot follow {primary}: {trouble}")
                }
                _ => tracing::warn!("cannot do as the coordinators say: {trouble}"),
            }
        }
        (self.standing.last_error, self.standing.is_link_up) = (Some(trouble), false);
        self.publish().await;
    }
}
