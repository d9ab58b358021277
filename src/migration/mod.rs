//! A migration moves slots from a source shard to a target shard while both keep serving.
//!
//! The source copies the slots' keys, and then the writes to them, in ever shorter rounds. In the
//! *cutover* it stops serving the slots, sends the last writes, and ownership passes to the target.
//! There are two kinds of migration:
//!
//! - A *local* migration runs between two shards of a server that is in no cluster. One record in
//!   the target's log commits it. `docs/SHARDS.md` has the steps.
//! - A *coordinated* migration runs over a link between two primaries of a cluster. The
//!   coordinators commit it with a new map. `docs/CLUSTER.md` has the steps.
//!
//! Start reading at `migrator.rs`. It has the synchronous state machine of which each shard has one,
//! and `driver.rs` runs that state machine on the shard's event loop. `steps` has what it does to the
//! shard, and `commands` starts it.

mod commands;
mod driver;
mod effects;
mod job;
mod link;
mod logged_map;
mod map_file;
mod map_writer;
mod message;
mod migrator;
mod reader;
mod slots_file;
mod source;
mod steps;
mod target;

pub use self::commands::{COMMANDS, check_first_map};
pub use self::driver::{MigrationDriver, accept_link};
pub use self::map_file::MapFile;
pub use self::map_writer::store_maps;
pub use self::slots_file::SlotsFile;
pub use self::steps::recovery::{recover_at_start, settle_interrupted};
#[cfg(test)]
pub use self::{
    effects::DialRequest,
    message::{AbortCause, LinkId, ToSource},
};
#[cfg(any(test, feature = "testing"))]
pub use self::{job::MigrationJob, message::MigrationMessage, migrator::Migrator};
