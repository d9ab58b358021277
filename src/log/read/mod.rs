//! The log's readers turn segments back into records, and tell damage from the end of the log. None
//! of them changes a file.

pub mod follower;
pub mod frames;
pub mod salvage;
pub mod scan;
pub mod seek;
pub mod segment;
pub mod segment_check;
pub mod tail;
