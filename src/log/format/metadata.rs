//! Everything stored that is not a record is wrapped in a metadata block: magic, format version,
//! length, body and checksum.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::log::disk::Disk;
use crate::log::error::{IoContext, Result, StorageError};
use crate::log::file_reader::{Access, FileReader, open_expected};
use crate::record::codec;

/// The format version that is written. `docs/FORMAT.md` lists how version 2 differs from
/// version 1. A directory is upgraded by the first write of its manifest.
pub const FORMAT_VERSION: u32 = 2;
const VERSION_AT: u64 = 8;
const BODY_LEN_AT: usize = 12;
const HEAD_BYTES: usize = 16;
/// No metadata block is longer than this, so no more of a file is read.
const FILE_BYTES_MAX: u64 = 256 << 20;

/// `MetadataBlock` is a type that is stored as a checksummed, versioned block.
pub trait MetadataBlock: Serialize + DeserializeOwned {
    const MAGIC: &[u8; 8];
    /// The type's name in errors. It completes "it is not a Ruvio ...".
    const NAME: &str;

    /// Decodes a body of that format version. A type whose structure has changed overrides this.
    fn decode_body(_version: u32, body: &[u8]) -> std::result::Result<Self, String> {
        codec::decode_owning(body).map_err(|error| error.to_string())
    }

    fn encode_block(&self) -> Vec<u8> {
        let mut bytes = [&Self::MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &[0; 4]].concat();
        codec::encode(self, &mut bytes);
        let body_len = u32::try_from(bytes.len() - HEAD_BYTES).expect("metadata is small");
        bytes[BODY_LEN_AT..HEAD_BYTES].copy_from_slice(&body_len.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads a file that holds one block and nothing else.
    fn read_file(disk: &dyn Disk, path: &Path) -> Result<Self> {
        let mut file = FileReader::new(
            open_expected(disk, path)?,
            path.into(),
            0,
            Access::Read,
            None,
        )?;
        Self::decode_block(file.read(0..file.len.min(FILE_BYTES_MAX))?, path, 0)
    }

    fn read_if_there(disk: &dyn Disk, dir: &Path, name: &str) -> Result<Option<Self>> {
        let is_there = disk
            .list(dir)
            .trying_to("list", dir)?
            .iter()
            .any(|found| found == name);
        is_there
            .then(|| Self::read_file(disk, &dir.join(name)))
            .transpose()
    }

    /// Decodes the block at the front of `bytes`. For errors, `path` and `offset` say where the
    /// bytes came from.
    fn decode_block(bytes: &[u8], path: &Path, offset: u64) -> Result<Self> {
        let name = Self::NAME;
        let damaged = |cause: String| StorageError::damaged(path, offset, cause);
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        if !bytes.starts_with(Self::MAGIC) {
            return Err(damaged(format!("it is not a Ruvio {name}")));
        }
        let end = HEAD_BYTES + word(BODY_LEN_AT).unwrap_or(0) as usize;
        if word(end).is_none_or(|checksum| checksum != crc32fast::hash(&bytes[..end])) {
            return Err(damaged(format!(
                "the checksum of the {name} does not match"
            )));
        }
        match word(VERSION_AT as usize).unwrap_or(0) {
            version @ 1..=FORMAT_VERSION => {
                Self::decode_body(version, &bytes[HEAD_BYTES..end]).map_err(damaged)
            }
            version => {
                let reason = format!(
                    "has format version {version}, and this Ruvio reads versions 1 to {FORMAT_VERSION}. \
                     Use the release that wrote it, or a later one"
                );
                Err(StorageError::unusable(path, reason))
            }
        }
    }
}

/// Returns the format version of a metadata file that has been read successfully.
pub fn version_of(disk: &dyn Disk, path: &Path) -> Result<u32> {
    let mut version = [0; 4];
    let read = open_expected(disk, path)?.read_at(VERSION_AT, &mut version);
    read.trying_to("read", path)?;
    Ok(u32::from_le_bytes(version))
}

/// Creates or replaces a file, and syncs it.
pub fn write_whole(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> Result {
    let file = disk.create(path).trying_to("create", path)?;
    file.write_at(0, bytes).trying_to("write", path)?;
    file.sync().trying_to("sync", path)
}
