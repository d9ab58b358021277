//! An *object* is the stored form of a backup's file: independent zstd frames and an index of them,
//! encrypted with age if the backup has a key.

mod decode;
mod encode;
mod file;
mod index;
mod key;

pub use self::decode::{Encoding, Source};
pub use self::encode::encode;
pub use self::file::Decoders;
pub use self::key::Key;
