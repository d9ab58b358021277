//! The migrator runs one shard's side of migrations, as their source or as their target.

use super::effects::MigrationEffects;
use super::job::MigrationJobResult;
use super::logged_map::MapLogger;
use super::message::{AbortCause, LinkId, MigrationMessage, MigrationPeer, ToSource, ToTarget};
use super::source::MigrationSource;
use super::steps::catch_up::CatchUp;
use super::steps::decision::follow_decision;
use super::target::MigrationTarget;
use crate::net::link::UNEXPECTED_MESSAGE;
use crate::shard::Shard;

/// How many keys one step of deleting the departed keys looks at.
const KEYS_DELETED_PER_STEP: usize = 1024;

/// The migrator is a synchronous state machine, like the shard. Its driver calls [`Self::step`]
/// before each `Shard::end_iteration`, delivers its messages in order, and runs its jobs on other
/// threads.
#[derive(Default)]
pub struct Migrator {
    /// This is set while slots are migrating from this shard.
    source: Option<Box<MigrationSource>>,
    /// This is set while slots are migrating to this shard.
    target: Option<Box<MigrationTarget>>,
    /// Whether keys of slots that the shard has dropped are still to be freed.
    is_freeing: bool,
    catch_up: CatchUp,
    map_logger: MapLogger,
}

impl Migrator {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.source.is_some() || self.target.is_some() || self.is_freeing
    }

    /// Returns whether slots go unserved until this shard has synced its log.
    #[inline]
    pub fn awaits_cutover_sync(&self) -> bool {
        let source = self.source.as_deref();
        let target = self.target.as_deref();
        source.is_some_and(MigrationSource::awaits_cutover_sync)
            || target.is_some_and(MigrationTarget::awaits_cutover_sync)
    }

    /// Does a bounded amount of work, and returns the I/O that the driver must do.
    #[inline]
    pub fn step(&mut self, shard: &mut Shard) -> MigrationEffects {
        let mut effects = MigrationEffects::default();
        let completed_keys = self.source.as_deref().map(MigrationSource::completed_keys);
        follow_decision(shard, completed_keys.unwrap_or_default());
        effects.has_more = self.catch_up.step(shard);
        self.map_logger.step(shard);
        if let Some(request) = shard.server().migrations.take_request(shard.index()) {
            self.source = Some(Box::new(MigrationSource::new(&request)));
        }
        if let Some(source) = &mut self.source
            && source.step(shard, &mut effects).is_break()
        {
            self.source = None;
        }
        if let Some(target) = &mut self.target
            && target.step(shard, &mut effects).is_break()
        {
            self.target = None;
        }
        self.is_freeing = shard.keyspace().has_deferred_deletes();
        if self.is_freeing {
            shard.db.delete_some_departed_keys(KEYS_DELETED_PER_STEP);
            effects.has_more = true;
        }
        effects
    }

    /// Makes this shard the target of a coordinated migration whose source has opened `link`. The
    /// link replaces any earlier link. An error is the reason for refusing it.
    pub fn accept(
        &mut self,
        shard: &mut Shard,
        link: LinkId,
        migration_id: u64,
    ) -> Result<(), String> {
        let target = MigrationTarget::coordinated(link, migration_id, shard)?;
        self.target = Some(Box::new(target));
        Ok(())
    }

    /// Returns whether a migration still needs the link. The driver closes every other link, once
    /// the messages that are queued on it have been sent.
    pub fn uses_link(&self, link: LinkId) -> bool {
        let peer = Some(MigrationPeer::Link(link));
        self.source.as_deref().map(MigrationSource::peer) == peer
            || self.target.as_deref().map(MigrationTarget::peer) == peer
    }

    /// Handles a message from a link, or the error that has ended the link.
    pub fn receive_from_link(
        &mut self,
        shard: &mut Shard,
        link: LinkId,
        received: Result<MigrationMessage, String>,
    ) {
        let peer = MigrationPeer::Link(link);
        if let Some(source) = &mut self.source
            && source.peer() == peer
        {
            let failure = |cause| ToSource::Aborted(AbortCause::Failure(cause));
            let message = match received {
                Ok(MigrationMessage::ToSource(message)) => message,
                Ok(MigrationMessage::ToTarget(_)) => failure(UNEXPECTED_MESSAGE.into()),
                Err(cause) => failure(format!("the link to the target: {cause}")),
            };
            source.receive(shard, message);
        } else if let Some(target) = &mut self.target
            && target.peer() == peer
        {
            target.receive(match received {
                Ok(MigrationMessage::ToTarget(message)) => message,
                Ok(MigrationMessage::ToSource(_)) | Err(_) => ToTarget::Abandon,
            });
        }
    }

    /// Handles a message from another shard of this server.
    pub fn receive(&mut self, shard: &mut Shard, message: MigrationMessage) {
        match message {
            MigrationMessage::ToTarget(ToTarget::Begin {
                slots,
                source_shard,
            }) => {
                self.target = Some(Box::new(MigrationTarget::local(slots, source_shard)));
            }
            MigrationMessage::ToTarget(message) => {
                let target = self.target.as_mut().expect("the first message is Begin");
                target.receive(message);
            }
            MigrationMessage::ToSource(message) => self.running_source().receive(shard, message),
        }
    }

    /// Handles the result of a job that an earlier step has asked for.
    pub fn complete(&mut self, shard: &mut Shard, result: MigrationJobResult) {
        self.running_source().complete(shard, result);
    }

    fn running_source(&mut self) -> &mut MigrationSource {
        self.source
            .as_mut()
            .expect("a source ends only after its last answer and its last job")
    }
}
