//! `PartitionedOps` sorts ops by partition, through a scratch file so that it needs little memory.

use std::path::PathBuf;

use crate::log::{IoContext, NewFile, Result, StorageError};
use crate::record::{self, Envelope, OpBuffer, PARTITIONS, RawOp, codec, partition_of};

const BLOCK_BYTES: usize = 24 << 10;

/// `PartitionedOps` is a buffer of ops, which can be read back one partition at a time.
pub struct PartitionedOps {
    partitions: Vec<PartitionBuffer>,
    /// The scratch file, or `None` if all ops stay in memory.
    scratch: Option<NewFile>,
    /// The file that errors name.
    error_path: PathBuf,
    scratch_len: u64,
    /// The ops that affect every partition. They are stored only once.
    shard_wide: OpBuffer,
}

/// The ops of one partition. Each op is preceded by the length that `shard_wide` had when the op
/// was pushed, so that the two can be merged in log order.
#[derive(Default)]
struct PartitionBuffer {
    blocks: Vec<ScratchBlock>,
    /// The ops after those in `blocks`.
    rest: Vec<u8>,
}

struct ScratchBlock {
    offset: u64,
    len: usize,
    checksum: u32,
}

impl PartitionedOps {
    pub fn new(scratch: NewFile) -> Self {
        let error_path = scratch.path.clone();
        Self {
            scratch: Some(scratch),
            ..Self::in_memory(error_path)
        }
    }

    /// Creates a buffer without a scratch file. The caller must bound what it pushes.
    pub fn in_memory(error_path: PathBuf) -> Self {
        let partitions = std::iter::repeat_with(PartitionBuffer::default)
            .take(PARTITIONS)
            .collect();
        Self {
            partitions,
            scratch: None,
            error_path,
            scratch_len: 0,
            shard_wide: OpBuffer::default(),
        }
    }

    pub fn push(&mut self, op: RawOp, envelope: Envelope) -> Result {
        if envelope.is_shard_wide() {
            self.shard_wide.push_raw(op);
            return Ok(());
        }
        let PartitionBuffer { blocks, rest } = &mut self.partitions[partition_of(envelope.key)];
        codec::encode(&self.shard_wide.len(), rest);
        rest.extend_from_slice(op.bytes());
        if rest.len() >= BLOCK_BYTES
            && let Some(scratch) = &self.scratch
        {
            scratch.write_at(self.scratch_len, rest)?;
            blocks.push(ScratchBlock {
                offset: self.scratch_len,
                len: rest.len(),
                checksum: crc32fast::hash(rest),
            });
            self.scratch_len += rest.len() as u64;
            rest.clear();
            rest.shrink_to(2 * BLOCK_BYTES);
        }
        Ok(())
    }

    /// Visits a partition's ops in log order. If `visit` rejects an op, that is reported as damage.
    pub fn read(
        &self,
        partition: usize,
        mut visit: impl FnMut(RawOp) -> std::result::Result<(), String>,
    ) -> Result {
        let PartitionBuffer { blocks, rest } = &self.partitions[partition];
        let path = &self.error_path;
        let mut shard_wide_done = 0;
        let mut visit_after = |shard_wide_len: usize, op: Option<RawOp>| {
            let earlier = &self.shard_wide.bytes()[shard_wide_done..shard_wide_len];
            shard_wide_done = shard_wide_len;
            let earlier = record::ops(earlier).map(|op| op.expect("the buffer holds whole ops"));
            let visited = earlier.chain(op).try_for_each(&mut visit);
            visited.map_err(|cause| StorageError::damaged(path, 0, format!("the log has {cause}")))
        };
        let mut visit_block = |mut bytes: &[u8]| {
            while !bytes.is_empty() {
                let (shard_wide_len, used) =
                    codec::decode_prefix(bytes).expect("the block's checksum matches");
                let op = record::ops(&bytes[used..])
                    .flatten()
                    .next()
                    .expect("an op follows");
                visit_after(shard_wide_len, Some(op))?;
                bytes = &bytes[used + op.bytes().len()..];
            }
            Ok(())
        };
        let mut bytes = Vec::new();
        for block in blocks {
            bytes.resize(block.len, 0);
            let scratch = self
                .scratch
                .as_ref()
                .expect("only a scratch file has blocks");
            scratch
                .file
                .read_at(block.offset, &mut bytes)
                .trying_to("read", path)?;
            if crc32fast::hash(&bytes) != block.checksum {
                return Err(StorageError::damaged(
                    path,
                    block.offset,
                    "it does not read back as written",
                ));
            }
            visit_block(&bytes)?;
        }
        visit_block(rest)?;
        visit_after(self.shard_wide.len(), None)
    }
}
