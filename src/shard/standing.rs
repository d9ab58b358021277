//! What the server's role means for a shard: whether it takes writes, and when it has no data.

use super::journal::NoRoom;
use super::{Replicas, Shard};
use crate::cluster::{Role, RoleState};
use crate::commands::{Command, CommandError, Host, Result, WHILE_LOADING};
use crate::config::Endpoint;
use crate::log::LogPoint;

/// After this long without data, a client is better off told that the primary is not there.
const LOADING_MS_MAX: u64 = 30_000;

const READ_ONLY: CommandError =
    CommandError::fixed("READONLY You can't write against a read only replica.");

impl Shard {
    #[inline]
    pub fn standing(&self) -> &RoleState {
        &self.host.standing
    }

    pub fn replicas(&mut self) -> &mut Replicas {
        &mut self.host.replicas
    }

    /// Where shard 0 serves clients.
    pub fn own_address(&self) -> Endpoint {
        self.host.own_address()
    }

    /// The replica on `link` has this record on disk. Says whether the link is still its own.
    pub fn confirm(&mut self, link: u64, sequence: u64) -> bool {
        let host = &mut self.host;
        let is_its_link = host
            .replicas
            .confirm(link, sequence, host.clock.elapsed_ms());
        if host.standing.role == Role::Primary {
            host.replicas
                .commit(host.config.min_replicas_to_write.max(1));
        }
        is_its_link
    }

    pub fn set_standing(&mut self, mut standing: RoleState) {
        if self.is_memory_in_doubt() {
            standing
                .loading_since_ms
                .get_or_insert(self.host.clock.elapsed_ms());
        }
        if self.standing().role.takes_writes() && !standing.role.takes_writes() {
            self.demotions += 1;
            self.host.commons.lease.release();
            self.unblock_all();
        }
        self.host.standing = standing;
        self.update_write_ban();
    }

    pub(super) fn unblock_all(&mut self) {
        let text = "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";
        for client_id in self.host.waiters.client_ids() {
            (self.host).unblock(client_id, Some(CommandError::fixed(text)));
        }
    }

    /// To be called after the requests in hand were read, or a pause of the process could hide
    /// the end of the lease.
    #[inline]
    pub(super) fn update_write_ban(&mut self) {
        let (host, config) = (&self.host, self.config());
        let has_too_few_replicas = || {
            let lag_ms = config.min_replicas_max_lag * 1000;
            let since_ms = host.clock.elapsed_ms().saturating_sub(lag_ms);
            host.replicas.heard_since(since_ms) < config.min_replicas_to_write
        };
        self.host.journal.ban = if !host.standing.role.takes_writes() {
            Some(READ_ONLY)
        } else if config.primary_lease && host.lease_remaining_ms() == 0 {
            Some(CommandError::fixed(
                "NOREPLICAS Primary lease expired: no majority of coordinators has renewed it.",
            ))
        } else if config.min_replicas_to_write > 0 && has_too_few_replicas() {
            Some(CommandError::fixed(
                "NOREPLICAS Not enough good replicas to write.",
            ))
        } else {
            None
        };
    }

    #[cold]
    pub(super) fn admit_while_loading(&self, command: &Command, since_ms: u64) -> Result {
        let container = command.name.split('|').next().unwrap_or_default();
        if WHILE_LOADING.contains(&command.name) || WHILE_LOADING.contains(&container) {
            return Ok(());
        }
        Err(CommandError::fixed(
            match self.host.clock.elapsed_ms() - since_ms {
                ..LOADING_MS_MAX => "LOADING Ruvio is copying the data of its primary",
                _ => "MASTERDOWN The copy of the primary's data is still not complete",
            },
        ))
    }

    /// Where the log ends, once all of it is on disk. Nothing may be adding to it.
    pub fn settled_mark(&mut self) -> Result<Option<LogPoint>> {
        if self.is_memory_in_doubt() {
            return Err(CommandError::fixed("its data has to be loaded again first"));
        }
        let is_synced = match self.host.journal.pay() {
            Ok(()) => self.host.sync(self.last_sequence())?,
            Err(NoRoom::Yet) => false,
            Err(NoRoom::Refused(error)) => return Err(error),
        };
        let storage = self.host.journal.storage.as_ref().filter(|_| is_synced);
        Ok(storage.map(|storage| storage.log.synced().position.point))
    }

    /// The next record goes into a new segment, which names the generation.
    pub fn note_new_generation(&mut self) {
        if let Some(storage) = &mut self.host.journal.storage {
            storage.log.end_segment();
        }
    }

    /// Logs what a primary must have logged before its first write.
    pub fn prepare_to_lead(&mut self) {
        self.read_clock();
        self.leap_over_unseen_tokens();
        self.finish_moves(true);
        self.keyspace.set_hidden_key_counts(Default::default());
        self.fills = Default::default();
        self.host.upstream_heard_ms = None;
    }
}
