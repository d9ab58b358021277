//! Deals a stretch of the log into partitions, through a scratch file so that memory stays small.

use crate::log::{Context, DataDir, NewFile, Result, StorageError};
use crate::record::{self, Envelope, OpBuffer, PARTITIONS, RawOp, partition_of};

const BLOCK_BYTES: usize = 24 << 10;

pub struct Routed {
    partitions: Vec<Partition>,
    scratch: NewFile,
    scratch_len: u64,
    /// Whether there is a flush or a swap among the ops, which can touch any key.
    pub has_shard_wide: bool,
}

#[derive(Default)]
struct Partition {
    blocks: Vec<Block>,
    /// The ops after those in `blocks`.
    rest: OpBuffer,
}

struct Block {
    offset: u64,
    len: usize,
    checksum: u32,
}

impl Routed {
    pub fn new(dir: &DataDir, shard: usize) -> Result<Self> {
        let partitions = std::iter::repeat_with(Partition::default)
            .take(PARTITIONS)
            .collect();
        Ok(Self {
            partitions,
            scratch: dir.create(shard)?,
            scratch_len: 0,
            has_shard_wide: false,
        })
    }

    pub fn push(&mut self, op: RawOp, envelope: Envelope) -> Result {
        if envelope.is_shard_wide() {
            self.has_shard_wide = true;
            return (0..PARTITIONS).try_for_each(|partition| self.push_to(partition, op));
        }
        self.push_to(partition_of(envelope.key), op)
    }

    fn push_to(&mut self, partition: usize, op: RawOp) -> Result {
        let Partition { blocks, rest } = &mut self.partitions[partition];
        rest.push_raw(op);
        if rest.len() >= BLOCK_BYTES {
            self.scratch.write_at(self.scratch_len, rest.bytes())?;
            blocks.push(Block {
                offset: self.scratch_len,
                len: rest.len(),
                checksum: crc32fast::hash(rest.bytes()),
            });
            self.scratch_len += rest.len() as u64;
            if rest.len() > 2 * BLOCK_BYTES {
                *rest = OpBuffer::default();
            }
            rest.clear();
        }
        Ok(())
    }

    pub fn is_empty(&self, partition: usize) -> bool {
        let Partition { blocks, rest } = &self.partitions[partition];
        blocks.is_empty() && rest.is_empty()
    }

    /// Visits a partition's ops in log order. If `visit` finds fault with one, that is an error.
    pub fn read(
        &self,
        partition: usize,
        mut visit: impl FnMut(RawOp) -> std::result::Result<(), String>,
    ) -> Result {
        let Partition { blocks, rest } = &self.partitions[partition];
        let path = &self.scratch.path;
        let mut visit_all = |bytes: &[u8], offset| {
            let visited =
                record::ops(bytes).try_for_each(|op| visit(op.expect("blocks hold whole ops")));
            visited.map_err(|cause| {
                StorageError::damaged(path, offset, format!("the log has {cause}"))
            })
        };
        let mut bytes = Vec::new();
        for block in blocks {
            bytes.resize(block.len, 0);
            self.scratch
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
            visit_all(&bytes, block.offset)?;
        }
        visit_all(rest.bytes(), self.scratch_len)
    }
}
