//! What commands need of the layers below them.

use std::sync::Arc;

use super::{
    Card, CommandError, Denials, History, NO_MAP, Notes, Pause, ProcessStatus, SharedBroker,
    SharedUsers, SlowLog, Status, SyncHistograms, Users,
};
use crate::cluster::{
    ClusterMap, LeaseGrant, MemberReport, MigrationRoute, MigrationStatus, ReplicationStatus, Role,
    RoleChange, RoleChangeOutcome, Topology,
};
use crate::config::Config;
use crate::routing::SlotRange;

/// The shard and the server, as commands see them.
pub trait Host {
    fn now_micros(&self) -> u64;

    fn config(&self) -> &Config;

    /// Puts changed settings into effect.
    fn set_config(&mut self, config: Config);

    /// Saves the settings to the file that the server was started with.
    fn rewrite_config(&mut self) -> Result<(), String>;

    /// There must be one, as for the next.
    fn read_users_file(&self) -> Result<String, String>;

    fn write_users_file(&self, text: &str) -> Result<(), String>;

    /// As the requests in hand see them.
    fn users(&self) -> &Users;

    fn shared_users(&self) -> &SharedUsers;

    fn denials(&self) -> &Denials;

    fn slow_log(&self) -> &SlowLog;

    fn sync_histograms(&self) -> &SyncHistograms;

    /// Zeroes the counters that `INFO` shows.
    fn reset_stats(&mut self);

    /// Milliseconds on a clock that never jumps.
    fn elapsed_ms(&self) -> u64;

    fn status(&self) -> Status;

    /// It asks the kernel.
    fn process_status(&self) -> ProcessStatus;

    /// Says whether record `sequence` is on disk, and if not, brings its sync forward.
    fn sync(&mut self, sequence: u64) -> Result<bool, CommandError>;

    /// Asks for a snapshot that holds all records so far, and gives the last one's number.
    fn request_snapshot(&mut self) -> Result<u64, CommandError>;

    /// Says whether the snapshot that was asked for is published.
    fn has_snapshot(&self, sequence: u64) -> Result<bool, CommandError>;

    /// `None` if there is no log.
    fn history(&self) -> Option<&dyn History>;

    /// Whether there is a file descriptor to spare for one more reader of the log.
    fn has_room_for_a_follower(&self) -> bool;

    fn notes(&mut self) -> &mut Notes;

    fn broker(&self) -> &SharedBroker;

    fn topology(&self) -> Topology;

    fn shard(&self) -> usize;

    fn map(&self) -> Option<&ClusterMap>;

    /// It must have passed all checks.
    fn take_map(&mut self, map: Arc<ClusterMap>);

    /// Gives the redirection for a slot that is another group's.
    fn check_group_has(&self, slot: u16) -> Result<(), CommandError> {
        let Some(own) = &self.config().cluster_group else {
            return Ok(());
        };
        match self.map().ok_or(NO_MAP)?.owner(slot) {
            (group, _) if group.name == *own => Ok(()),
            (group, shard) => Err(CommandError::moved(slot, &group.address.for_shard(shard))),
        }
    }

    /// Has this shard start on the move that its map has. `move_status` shows whether it has.
    fn order_transfer(&mut self, id: u64, route: &MigrationRoute);

    /// Has the owner of `slots` start to move them, or says why not.
    fn order_move(&mut self, slots: SlotRange, to: usize) -> Result<(), String>;

    /// Of the running or latest move.
    fn move_status(&self) -> Option<MigrationStatus>;

    /// No slot has come or gone after this record.
    fn last_handover(&self) -> u64;

    fn role(&self) -> &Role;

    fn replication(&self) -> ReplicationStatus;

    /// How many have this record on disk.
    fn replicas_holding(&self, sequence: u64) -> usize;

    fn order_role(&mut self, order: RoleChange) -> Result<RoleChangeOutcome, CommandError>;

    fn report(&self) -> MemberReport;

    /// Says whether it was meant for this process in its present role.
    fn take_grant(&mut self, grant: &LeaseGrant) -> bool;

    /// Says whether any shard was running one.
    fn kill_scripts(&self) -> bool;

    /// Ends a client's wait for a key, with an error or as a timeout. Says whether it was waiting.
    fn unblock(&mut self, client_id: u64, error: Option<CommandError>) -> bool;

    /// Of all shards, in order of id.
    fn cards(&self) -> Vec<Card>;

    fn card(&self, client_id: u64) -> Option<Card>;

    /// Nothing more of what it has sent is run.
    fn disconnect(&self, client_id: u64);

    fn pause(&mut self) -> &mut Option<Pause>;

    /// Begins a clean stop.
    fn shut_down(&mut self);
}
