//! A backup can be in an object store, and can be encrypted. [`RoutingDisk`] hides both behind the
//! `Disk` trait, so that the subcommands treat every backup as a directory of plain files.
//! `docs/OBJECT-STORAGE.md` is the manual.

mod disk;
mod location;
mod lru;
mod object;
mod s3;
mod spool;

pub use self::disk::RoutingDisk;
pub use self::location::KeyUse;
pub use self::object::Key;
