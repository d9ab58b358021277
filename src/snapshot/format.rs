//! A snapshot file: the ops that rebuild every key, by partition, in zstd chunks, then an index.

use serde::{Deserialize, Serialize};

use crate::log::sealed::Sealed;
use crate::log::{
    Access, Context, DataDir, FileKind, NewFile, Position, Result, SnapshotFile, Source,
    StorageError,
};
use crate::record::{self, Op, OpBuffer, PARTITIONS, RECORD_BYTES_MAX, RawOp};

const MAGIC: &[u8; 8] = b"RUVIOSNP";
const CHUNK_BYTES: usize = 256 << 10;
const COMPRESSION_LEVEL: i32 = 1;
/// Syncing as we go keeps the disk's queue short for the log's own syncs.
const SYNC_EVERY_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Index {
    identity: [u8; 16],
    shard: u32,
    position: Position,
    /// The ops that rebuild state which belongs to no key. No op leaves such state yet.
    shard_ops: Vec<u8>,
    /// In file order, which is by partition.
    chunks: Vec<Chunk>,
}

impl Sealed for Index {
    const MAGIC: &[u8; 8] = b"RUVIOIDX";
    const NAME: &str = "snapshot index";
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Chunk {
    partition: u16,
    offset: u64,
    len: u32,
    op_bytes: u32,
    /// Of the compressed bytes.
    checksum: u32,
}

#[derive(Clone)]
pub struct SnapshotReader {
    source: Source,
    chunks: Vec<Chunk>,
}

impl SnapshotReader {
    pub fn open(
        dir: &DataDir,
        shard: usize,
        listing: SnapshotFile,
        access: Access,
    ) -> Result<Self> {
        let path = dir.path(shard, FileKind::Snapshot, listing.id);
        let len = listing.len.max(16);
        let mut source = Source::open(&*dir.disk, path.clone(), len, access)?;
        if source.read(0..8)? != MAGIC {
            return Err(source.damaged(0, "it is not a Ruvio snapshot"));
        }
        let index_at = u64::from_le_bytes(source.read(len - 8..len)?.try_into().expect("8 bytes"));
        if index_at > len - 8 {
            return Err(source.damaged(len - 8, "the offset of the index is out of range"));
        }
        let index = Index::unseal(source.read(index_at..len - 8)?, &path, index_at)?;
        if (index.identity, index.shard as usize, index.position)
            != (dir.identity, shard, listing.position)
        {
            return Err(source.damaged(index_at, "it is not the snapshot that the manifest lists"));
        }
        if !index.shard_ops.is_empty() {
            return Err(StorageError::unusable(
                &path,
                "was written by a newer Ruvio. Use that release",
            ));
        }
        let is_sane = |chunk: &Chunk| {
            usize::from(chunk.partition) < PARTITIONS
                && chunk.offset <= index_at
                && chunk.op_bytes as usize <= 2 * RECORD_BYTES_MAX
        };
        if !index.chunks.is_sorted_by_key(|chunk| chunk.partition)
            || !index.chunks.iter().all(is_sane)
        {
            return Err(source.damaged(index_at, "the index lists a chunk that cannot be"));
        }
        Ok(Self {
            source,
            chunks: index.chunks,
        })
    }

    fn chunks_of(&self, partition: usize) -> Vec<Chunk> {
        let start = self
            .chunks
            .partition_point(|chunk| usize::from(chunk.partition) < partition);
        let rest = self.chunks[start..].iter().copied();
        rest.take_while(|chunk| usize::from(chunk.partition) == partition)
            .collect()
    }

    fn compressed(&mut self, chunk: Chunk) -> Result<&[u8]> {
        let range = chunk.offset..chunk.offset + u64::from(chunk.len);
        if crc32fast::hash(self.source.read(range.clone())?) != chunk.checksum {
            return Err(self
                .source
                .damaged(chunk.offset, "the checksum of the chunk does not match"));
        }
        self.source.read(range)
    }

    /// If `visit` finds fault with an op, that is reported as damage in the op's chunk.
    pub fn read_partition(
        &mut self,
        partition: usize,
        mut visit: impl FnMut(RawOp) -> Result<std::result::Result<(), String>>,
    ) -> Result {
        for chunk in self.chunks_of(partition) {
            let bytes = zstd::bulk::decompress(self.compressed(chunk)?, chunk.op_bytes as usize);
            let damaged = |cause: String| {
                self.source
                    .damaged(chunk.offset, format!("the chunk has {cause}"))
            };
            let bytes = bytes.map_err(|error| damaged(format!("no valid zstd data ({error})")))?;
            for op in record::ops(&bytes) {
                visit(op.map_err(|error| damaged(error.to_string()))?)?.map_err(damaged)?;
            }
        }
        Ok(())
    }
}

/// Takes partitions in ascending order.
pub struct SnapshotWriter {
    new: NewFile,
    index: Index,
    len: u64,
    synced_len: u64,
    compressor: zstd::bulk::Compressor<'static>,
    partition: usize,
    ops: OpBuffer,
}

impl SnapshotWriter {
    pub fn create(dir: &DataDir, shard: usize, position: Position) -> Result<Self> {
        let new = dir.create(shard)?;
        new.write_at(0, MAGIC)?;
        let compressor =
            zstd::bulk::Compressor::new(COMPRESSION_LEVEL).trying_to("compress", &new.path)?;
        let index = Index {
            identity: dir.identity,
            shard: shard as u32,
            position,
            shard_ops: Vec::new(),
            chunks: Vec::new(),
        };
        let len = MAGIC.len() as u64;
        Ok(Self {
            new,
            index,
            len,
            synced_len: 0,
            compressor,
            partition: 0,
            ops: OpBuffer::default(),
        })
    }

    pub fn begin_partition(&mut self, partition: usize) -> Result {
        self.end_chunk()?;
        self.partition = partition;
        Ok(())
    }

    pub fn push(&mut self, op: &Op) -> Result {
        self.ops.push(op);
        self.end_chunk_if_full()
    }

    pub fn push_raw(&mut self, op: RawOp) -> Result {
        self.ops.push_raw(op);
        self.end_chunk_if_full()
    }

    /// Takes the current partition over from another snapshot, still compressed.
    pub fn copy_partition(&mut self, from: &mut SnapshotReader) -> Result {
        for chunk in from.chunks_of(self.partition) {
            self.write_chunk(from.compressed(chunk)?, chunk.op_bytes)?;
        }
        Ok(())
    }

    fn end_chunk_if_full(&mut self) -> Result {
        if self.ops.len() >= CHUNK_BYTES {
            self.end_chunk()
        } else {
            Ok(())
        }
    }

    fn end_chunk(&mut self) -> Result {
        if !self.ops.is_empty() {
            let compressed = self
                .compressor
                .compress(self.ops.bytes())
                .trying_to("compress", &self.new.path)?;
            self.write_chunk(&compressed, self.ops.len() as u32)?;
            self.ops.clear();
        }
        Ok(())
    }

    fn write_chunk(&mut self, compressed: &[u8], op_bytes: u32) -> Result {
        self.new.write_at(self.len, compressed)?;
        let (len, checksum) = (compressed.len() as u32, crc32fast::hash(compressed));
        self.index.chunks.push(Chunk {
            partition: self.partition as u16,
            offset: self.len,
            len,
            op_bytes,
            checksum,
        });
        self.len += u64::from(len);
        if self.len - self.synced_len >= SYNC_EVERY_BYTES {
            self.new.sync()?;
            self.synced_len = self.len;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(SnapshotFile, NewFile)> {
        self.end_chunk()?;
        let ending = [&self.index.seal()[..], &self.len.to_le_bytes()].concat();
        self.new.write_at(self.len, &ending)?;
        let listing = SnapshotFile {
            id: self.new.id,
            len: self.len + ending.len() as u64,
            op_bytes: self
                .index
                .chunks
                .iter()
                .map(|chunk| u64::from(chunk.op_bytes))
                .sum(),
            position: self.index.position,
        };
        Ok((listing, self.new))
    }
}
