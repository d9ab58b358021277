//! A directory holds the log's files. This module creates and removes them, publishes the manifest
//! that lists them, and budgets their space.

pub mod budget;
pub mod damage;
pub mod data_dir;
pub mod layout;
pub mod pins;
pub mod restore_mark;
pub mod set_aside;
pub mod storage_dir;
