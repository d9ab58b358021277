//! A snapshot file: the ops that rebuild every key, by partition, in zstd chunks, then an index.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use crate::log::metadata::MetadataBlock;
use crate::log::{
    FileKind, FileReader, IoContext, NewFile, Position, Result, ShardFiles, SnapshotFile,
    StorageDir, StorageError, StoredShard, VisitResult,
};
use crate::record::{self, Op, OpBuffer, PARTITIONS, RECORD_BYTES_MAX, RawOp};
use crate::store::{Keyspace, PREFETCH_MAX};

const MAGIC: &[u8; 8] = b"RUVIOSNP";
const CHUNK_BYTES: usize = 256 << 10;
/// What a chunk takes beside its ops: the headers of its zstd frame, and its entry in the index.
const CHUNK_OVERHEAD_BYTES: u64 = 48;
const COMPRESSION_LEVEL: i32 = 1;
/// Syncing as we go keeps the disk's queue short for the log's own syncs.
pub const SYNC_EVERY_BYTES: u64 = 4 << 20;

/// The most that a snapshot takes, if the data takes `data_bytes` in memory and the last snapshot
/// and the log after it take `stored_bytes`.
pub fn snapshot_bytes_max(data_bytes: u64, stored_bytes: u64) -> u64 {
    // A run of zeros costs the log nothing, and a snapshot a little for each chunk.
    let body_bytes = data_bytes.min(stored_bytes + data_bytes / 1024);
    body_bytes + body_bytes / 64 + PARTITIONS as u64 * CHUNK_OVERHEAD_BYTES
}

#[derive(Serialize, Deserialize)]
struct Index {
    identity: [u8; 16],
    shard: u32,
    position: Position,
    /// The ops that rebuild state which belongs to no key.
    shard_ops: Vec<u8>,
    /// In file order, which is by partition.
    chunks: Vec<Chunk>,
}

impl MetadataBlock for Index {
    const MAGIC: &[u8; 8] = b"RUVIOIDX";
    const NAME: &str = "snapshot index";
}

impl Index {
    fn listing(&self, id: u64, len: u64) -> SnapshotFile {
        SnapshotFile {
            id,
            len,
            op_bytes: self
                .chunks
                .iter()
                .map(|chunk| u64::from(chunk.op_bytes))
                .sum(),
            position: self.position,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Chunk {
    partition: u16,
    offset: u64,
    len: u32,
    op_bytes: u32,
    /// Of the compressed bytes.
    checksum: u32,
}

#[derive(Clone)]
pub struct SnapshotReader {
    pub listing: SnapshotFile,
    source: FileReader,
    index_at: u64,
    shard_ops: Vec<u8>,
    chunks: Vec<Chunk>,
}

impl SnapshotReader {
    pub fn open(log: StoredShard, listing: SnapshotFile) -> Result<Self> {
        let reader = Self::open_unlisted(log, listing.id, Some(listing.len))?;
        if reader.listing != listing {
            return Err(reader
                .source
                .damaged(0, "it is not the snapshot that is listed"));
        }
        Ok(reader)
    }

    /// Without `len`, the file's own length counts.
    pub fn open_unlisted(log: StoredShard, id: u64, len: Option<u64>) -> Result<Self> {
        let path = log.path(FileKind::Snapshot, id);
        let mut source =
            log.storage_dir
                .open(path.clone(), len.unwrap_or(0).max(16), log.access)?;
        let len = len.unwrap_or(source.len).max(16);
        if source.read(0..8)? != MAGIC {
            return Err(source.damaged(0, "it is not a Ruvio snapshot"));
        }
        let index_at = u64::from_le_bytes(source.read(len - 8..len)?.try_into().expect("8 bytes"));
        if index_at > len - 8 {
            return Err(source.damaged(len - 8, "the offset of the index is out of range"));
        }
        // If the offset is damaged, most of the file may follow it, and must not be read into memory.
        let head = index_at..(index_at + Index::MAGIC.len() as u64).min(len - 8);
        let end = if source.read(head.clone())? == Index::MAGIC {
            len - 8
        } else {
            head.end
        };
        let index = Index::decode_block(source.read(index_at..end)?, &path, index_at)?;
        if (index.identity, index.shard as usize) != (log.storage_dir.identity, log.shard) {
            return Err(source.damaged(index_at, "it belongs to another data directory or shard"));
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
            listing: index.listing(id, len),
            source,
            index_at,
            shard_ops: index.shard_ops,
            chunks: index.chunks,
        })
    }

    pub fn chunks_of(&self, partition: usize) -> Vec<Chunk> {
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

    pub fn check_checksums(&mut self) -> Result {
        let chunks = self.chunks.clone();
        chunks
            .into_iter()
            .try_for_each(|chunk| self.compressed(chunk).map(drop))
    }

    /// Copies the snapshot to another folder, and checks both ends. The copy is durable.
    pub fn copy_to(&mut self, into: &StorageDir, shard: usize) -> Result<SnapshotFile> {
        let mut out = SnapshotWriter::create(into, shard, self.listing.position)?;
        for partition in 0..PARTITIONS {
            out.begin_partition(partition)?;
            out.copy_partition(self)?;
        }
        out.index.shard_ops.clone_from(&self.shard_ops);
        let (listing, new) = out.finish()?;
        into.store(shard, FileKind::Snapshot, new)?;
        check_base(into.shard(shard, &ShardFiles::default()), Some(listing))?;
        Ok(listing)
    }

    /// Visits the ops that rebuild what belongs to no key.
    pub fn read_bookkeeping(
        &self,
        mut visit: impl FnMut(RawOp) -> std::result::Result<(), String>,
    ) -> Result {
        let mut ops = record::ops(&self.shard_ops);
        let visited = ops.try_for_each(|op| visit(op.map_err(|error| error.to_string())?));
        visited.map_err(|cause| {
            self.source
                .damaged(self.index_at, format!("the index has {cause}"))
        })
    }

    /// A keyspace with that, and no keys.
    pub fn bookkeeping(&self) -> Result<Keyspace> {
        let mut keyspace = Keyspace::default();
        self.read_bookkeeping(|op| super::apply_stored(&mut keyspace, op))?;
        Ok(keyspace)
    }

    pub fn read_partition<E: From<StorageError>>(
        &mut self,
        partition: usize,
        mut visit: impl FnMut(RawOp) -> VisitResult<E>,
    ) -> std::result::Result<(), E> {
        let mut chunks = self.chunks_of(partition).into_iter();
        chunks.try_for_each(|chunk| self.read_chunk(chunk, &mut visit))
    }

    pub fn chunk(&self, index: usize) -> Option<Chunk> {
        self.chunks.get(index).copied()
    }

    /// If `visit` finds fault with an op, that is reported as damage in the op's chunk.
    pub fn read_chunk<E: From<StorageError>>(
        &mut self,
        chunk: Chunk,
        mut visit: impl FnMut(RawOp) -> VisitResult<E>,
    ) -> std::result::Result<(), E> {
        self.read_batches(chunk, |batch| {
            for op in batch {
                if let Err(fault) = visit(*op)? {
                    return Ok(Err(fault));
                }
            }
            Ok(Ok(()))
        })
    }

    /// The same, with as many ops at a time as can be prefetched.
    pub fn read_batches<E: From<StorageError>>(
        &mut self,
        chunk: Chunk,
        mut visit: impl FnMut(&[RawOp]) -> VisitResult<E>,
    ) -> std::result::Result<(), E> {
        let bytes = zstd::bulk::decompress(self.compressed(chunk)?, chunk.op_bytes as usize);
        let damaged = |cause: String| {
            self.source
                .damaged(chunk.offset, format!("the chunk has {cause}"))
        };
        let bytes = bytes.map_err(|error| damaged(format!("no valid zstd data ({error})")))?;
        let mut batch = ArrayVec::<_, PREFETCH_MAX>::new();
        for op in record::ops(&bytes) {
            batch.push(op.map_err(|error| damaged(error.to_string()))?);
            if batch.is_full() {
                visit(&batch)?.map_err(damaged)?;
                batch.clear();
            }
        }
        Ok(visit(&batch)?.map_err(damaged)?)
    }
}

/// Checks the checksums of a snapshot. The log's beginning, `None`, has none.
pub fn check_base(log: StoredShard, base: Option<SnapshotFile>) -> Result {
    base.map_or(Ok(()), |base| {
        SnapshotReader::open(log, base)?.check_checksums()
    })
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
    pub fn create(dir: &StorageDir, shard: usize, position: Position) -> Result<Self> {
        Self::over(dir.create(shard)?, dir.identity, shard, position)
    }

    /// Writes into `new`, which may have space allocated beyond what the snapshot will take.
    pub fn over(
        new: NewFile,
        identity: [u8; 16],
        shard: usize,
        position: Position,
    ) -> Result<Self> {
        new.write_at(0, MAGIC)?;
        let compressor =
            zstd::bulk::Compressor::new(COMPRESSION_LEVEL).trying_to("compress", &new.path)?;
        let index = Index {
            identity,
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

    pub fn set_bookkeeping<'a>(&mut self, ops: impl Iterator<Item = Op<'a>>) {
        let mut encoded = OpBuffer::default();
        ops.for_each(|op| encoded.push(&op));
        self.index.shard_ops = encoded.bytes().into();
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
        let ending = [&self.index.encode_block()[..], &self.len.to_le_bytes()].concat();
        self.new.write_at(self.len, &ending)?;
        let listing = self
            .index
            .listing(self.new.id, self.len + ending.len() as u64);
        self.new.truncate(listing.len)?;
        Ok((listing, self.new))
    }
}
