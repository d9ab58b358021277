//! A plain file is turned into an object one block at a time.

use std::io::{self, Write};

use ruvio::log::{DiskFile, FileKind};

use super::index::{BLOCK_BYTES, Index};
use super::key::Key;

const COMPRESSION_LEVEL: i32 = 1;
/// A snapshot is compressed already, and at this level zstd does little more than frame it.
const SNAPSHOT_COMPRESSION_LEVEL: i32 = -100;

/// Writes the object for the file `plain` to `out`.
pub fn encode(
    plain: &dyn DiskFile,
    kind: FileKind,
    key: Option<&Key>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let level = match kind {
        FileKind::Snapshot => SNAPSHOT_COMPRESSION_LEVEL,
        _ => COMPRESSION_LEVEL,
    };
    let Some(key) = key else {
        return compress(plain, level, out);
    };
    let mut encrypted = key.encrypt(out)?;
    compress(plain, level, &mut encrypted)?;
    encrypted.finish().map(drop)
}

fn compress(plain: &dyn DiskFile, level: i32, out: &mut dyn Write) -> io::Result<()> {
    let mut index = Index {
        plain_len: plain.len()?,
        frames: Vec::new(),
    };
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    let mut block = vec![0; index.plain_len.min(BLOCK_BYTES) as usize];
    let mut frame = Vec::with_capacity(zstd::zstd_safe::compress_bound(block.len()));
    for offset in (0..index.plain_len).step_by(BLOCK_BYTES as usize) {
        block.truncate((index.plain_len - offset) as usize);
        plain.read_at(offset, &mut block)?;
        frame.clear();
        compressor.compress_to_buffer(&block, &mut frame)?;
        index.push(frame.len() as u32, crc32fast::hash(&frame));
        out.write_all(&frame)?;
    }
    out.write_all(&index.encode())
}
