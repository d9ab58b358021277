//! Effects are the I/O that a step of the migrator asks its driver to do.

use super::job::MigrationJob;
use super::message::{LinkId, MigrationMessage, MigrationPeer};
use crate::config::Endpoint;

/// The effects of one step are messages to send, a link to open and jobs to run.
#[derive(Default)]
pub struct MigrationEffects {
    /// Messages for shards of this server, each with the index of its shard.
    pub to_shards: Vec<(usize, MigrationMessage)>,
    /// A link to open before `to_links` is sent.
    pub dial: Option<DialRequest>,
    pub to_links: Vec<(LinkId, MigrationMessage)>,
    pub jobs: Vec<MigrationJob>,
    /// Whether the driver should step again without waiting for an event.
    pub has_more: bool,
}

/// A dial request asks the driver to open a link to the target of a coordinated migration.
pub struct DialRequest {
    pub link: LinkId,
    /// The address of the target shard.
    pub target: Endpoint,
    pub migration_id: u64,
}

impl MigrationEffects {
    pub(super) fn send(&mut self, to: MigrationPeer, message: MigrationMessage) {
        match to {
            MigrationPeer::Shard(shard) => self.to_shards.push((shard, message)),
            MigrationPeer::Link(link) => self.to_links.push((link, message)),
        }
    }
}
