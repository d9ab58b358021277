//! A backup in an S3 bucket has one object for each file, and a lock object. Start with `prefix`.

mod client;
mod failure;
mod lease;
mod pages;
mod prefix;
mod process;
mod upload;
mod writer;

pub use self::prefix::Prefix;
