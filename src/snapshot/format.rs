//! A snapshot file holds the ops that rebuild every key, grouped by partition in zstd chunks, and
//! then an index.

use std::collections::VecDeque;
use std::thread::JoinHandle;

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use super::apply::apply_stored;
use crate::log::metadata::MetadataBlock;
use crate::log::{
    FileKind, FileReader, IoContext, NewFile, Position, Result, ShardFiles, SnapshotFile,
    StorageDir, StorageError, StoredShard, VisitResult,
};
use crate::record::{
    self, Change, ConsumerEdit, Op, OpBuffer, PARTITIONS, RECORD_BYTES_MAX, RawOp,
};
use crate::store::{Keyspace, PREFETCH_MAX};

const MAGIC: &[u8; 8] = b"RUVIOSNP";
/// A snapshot ends with the offset of its index, as a `u64`.
const TRAILER_BYTES: u64 = 8;
const FILE_BYTES_MIN: u64 = MAGIC.len() as u64 + TRAILER_BYTES;
const CHUNK_BYTES: usize = 256 << 10;
/// What a chunk takes besides its ops: the headers of its zstd frame, and its entry in the index.
const CHUNK_OVERHEAD_BYTES: u64 = 48;
const COMPRESSION_LEVEL: i32 = 1;
/// A snapshot is synced each time this much is written, which keeps the disk's queue short for the
/// log's own syncs.
pub const SYNC_EVERY_BYTES: u64 = 4 << 20;

/// Returns the most that a snapshot can take, if the data takes `data_bytes` in memory, and the
/// last snapshot and the log after it take `stored_bytes`.
pub fn snapshot_bytes_max(data_bytes: u64, stored_bytes: u64) -> u64 {
    // A run of zeros costs the log nothing, and a snapshot a little for each chunk.
    let body_bytes = data_bytes.min(stored_bytes + data_bytes / 1024);
    body_bytes + body_bytes / 64 + PARTITIONS as u64 * CHUNK_OVERHEAD_BYTES
}

#[derive(Serialize, Deserialize)]
struct SnapshotIndex {
    identity: [u8; 16],
    shard: u32,
    position: Position,
    /// The ops that rebuild state which belongs to no key.
    shard_ops: Vec<u8>,
    /// The chunks in file order, which is the order of their partitions.
    chunks: Vec<SnapshotChunk>,
}

impl MetadataBlock for SnapshotIndex {
    const MAGIC: &[u8; 8] = b"RUVIOIDX";
    const NAME: &str = "snapshot index";
}

impl SnapshotIndex {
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

/// `SnapshotChunk` is a chunk's entry in the index of a snapshot.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SnapshotChunk {
    partition: u16,
    offset: u64,
    len: u32,
    op_bytes: u32,
    /// The CRC-32 of the compressed bytes.
    checksum: u32,
}

/// `SnapshotReader` is a snapshot that is open for reading.
#[derive(Clone)]
pub struct SnapshotReader {
    pub listing: SnapshotFile,
    file: FileReader,
    index_at: u64,
    shard_ops: Vec<u8>,
    chunks: Vec<SnapshotChunk>,
}

impl SnapshotReader {
    pub fn open(log: StoredShard, listing: SnapshotFile) -> Result<Self> {
        let reader = Self::open_unlisted(log, listing.id, Some(listing.len))?;
        if reader.listing != listing {
            return Err(reader
                .file
                .damaged(0, "it is not the snapshot that is listed"));
        }
        Ok(reader)
    }

    /// Opens a snapshot that no manifest needs to list. Without `len`, the file's own length is
    /// used.
    pub fn open_unlisted(log: StoredShard, id: u64, len: Option<u64>) -> Result<Self> {
        let path = log.path(FileKind::Snapshot, id);
        let mut file = log.storage_dir.open(
            path.clone(),
            len.unwrap_or(0).max(FILE_BYTES_MIN),
            log.access,
        )?;
        let len = len.unwrap_or(file.len).max(FILE_BYTES_MIN);
        if file.read(0..MAGIC.len() as u64)? != MAGIC {
            return Err(file.damaged(0, "it is not a Ruvio snapshot"));
        }
        let trailer_at = len - TRAILER_BYTES;
        let index_at = u64::from_le_bytes(file.read(trailer_at..len)?.try_into().expect("8 bytes"));
        if index_at > trailer_at {
            return Err(file.damaged(trailer_at, "the offset of the index is out of range"));
        }
        // If the offset is damaged, most of the file may follow it, and must not be read into memory.
        let head = index_at..(index_at + SnapshotIndex::MAGIC.len() as u64).min(trailer_at);
        let end = if file.read(head.clone())? == SnapshotIndex::MAGIC {
            trailer_at
        } else {
            head.end
        };
        let index = SnapshotIndex::decode_block(file.read(index_at..end)?, &path, index_at)?;
        if (index.identity, index.shard as usize) != (log.storage_dir.identity, log.shard) {
            return Err(file.damaged(index_at, "it belongs to another data directory or shard"));
        }
        let is_plausible = |chunk: &SnapshotChunk| {
            usize::from(chunk.partition) < PARTITIONS
                && chunk.offset <= index_at
                && chunk.op_bytes as usize <= 2 * RECORD_BYTES_MAX
        };
        if !index.chunks.is_sorted_by_key(|chunk| chunk.partition)
            || !index.chunks.iter().all(is_plausible)
        {
            return Err(file.damaged(index_at, "the index lists a chunk that cannot be"));
        }
        Ok(Self {
            listing: index.listing(id, len),
            file,
            index_at,
            shard_ops: index.shard_ops,
            chunks: index.chunks,
        })
    }

    pub fn chunks_of(&self, partition: usize) -> Vec<SnapshotChunk> {
        let start = self
            .chunks
            .partition_point(|chunk| usize::from(chunk.partition) < partition);
        let rest = self.chunks[start..].iter().copied();
        rest.take_while(|chunk| usize::from(chunk.partition) == partition)
            .collect()
    }

    fn compressed(&mut self, chunk: SnapshotChunk) -> Result<&[u8]> {
        let range = chunk.offset..chunk.offset + u64::from(chunk.len);
        if crc32fast::hash(self.file.read(range.clone())?) != chunk.checksum {
            return Err(self
                .file
                .damaged(chunk.offset, "the checksum of the chunk does not match"));
        }
        self.file.read(range)
    }

    /// Checks the chunk at `index` and returns its size, or returns `None` past the last chunk.
    pub fn check_chunk(&mut self, index: usize) -> Result<Option<u64>> {
        let chunk = self.chunk(index);
        let check = |chunk| Ok(self.compressed(chunk)?.len() as u64);
        chunk.map(check).transpose()
    }

    pub fn check_checksums(&mut self) -> Result {
        let chunks = self.chunks.clone();
        chunks
            .into_iter()
            .try_for_each(|chunk| self.compressed(chunk).map(drop))
    }

    /// Copies the snapshot to another directory, and checks the checksums of both the original and
    /// the copy. The copy is durable.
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

    /// Visits the ops that rebuild the bookkeeping: the state that belongs to no key.
    pub fn read_bookkeeping(
        &self,
        mut visit: impl FnMut(RawOp) -> std::result::Result<(), String>,
    ) -> Result {
        let mut ops = record::ops(&self.shard_ops);
        let visited = ops.try_for_each(|op| visit(op.map_err(|error| error.to_string())?));
        visited.map_err(|cause| {
            self.file
                .damaged(self.index_at, format!("the index has {cause}"))
        })
    }

    /// Returns a keyspace that holds the snapshot's bookkeeping and no keys.
    pub fn bookkeeping(&self) -> Result<Keyspace> {
        let mut keyspace = Keyspace::default();
        self.read_bookkeeping(|op| apply_stored(&mut keyspace, op))?;
        Ok(keyspace)
    }

    /// Returns a record after which the log had nothing for change feeds, up to this snapshot.
    pub fn last_change(&self) -> Result<u64> {
        let mut last_change = self.listing.position.point.sequence;
        self.read_bookkeeping(|op| {
            let change = op.decode().map_err(|error| error.to_string())?.change;
            if let Change::Consumer(ConsumerEdit::NoteLastChange(sequence)) = change {
                last_change = sequence;
            }
            Ok(())
        })?;
        Ok(last_change)
    }

    pub fn read_partition<E: From<StorageError>>(
        &mut self,
        partition: usize,
        mut visit: impl FnMut(RawOp) -> VisitResult<E>,
    ) -> std::result::Result<(), E> {
        let mut chunks = self.chunks_of(partition).into_iter();
        chunks.try_for_each(|chunk| self.read_chunk(chunk, &mut visit))
    }

    pub fn chunk(&self, index: usize) -> Option<SnapshotChunk> {
        self.chunks.get(index).copied()
    }

    /// Visits the ops of a chunk. If `visit` rejects an op, that is reported as damage in the
    /// chunk.
    pub fn read_chunk<E: From<StorageError>>(
        &mut self,
        chunk: SnapshotChunk,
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

    /// Visits the ops of a chunk in batches, each with as many ops as can be prefetched at once.
    pub fn read_batches<E: From<StorageError>>(
        &mut self,
        chunk: SnapshotChunk,
        mut visit: impl FnMut(&[RawOp]) -> VisitResult<E>,
    ) -> std::result::Result<(), E> {
        let bytes = zstd::bulk::decompress(self.compressed(chunk)?, chunk.op_bytes as usize);
        let damaged = |cause: String| {
            self.file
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

/// Checks the checksums of a snapshot. `None` stands for the beginning of the log, which has
/// nothing to check.
pub fn check_base(log: StoredShard, base: Option<SnapshotFile>) -> Result {
    base.map_or(Ok(()), |base| {
        SnapshotReader::open(log, base)?.check_checksums()
    })
}

/// This is a chunk's partition, its size, and the thread that is compressing it.
type PendingChunk = (usize, u32, JoinHandle<std::io::Result<Vec<u8>>>);

/// `SnapshotWriter` is a snapshot that is being written. It takes partitions in ascending order.
pub struct SnapshotWriter {
    new: NewFile,
    index: SnapshotIndex,
    len: u64,
    synced_len: u64,
    compressor: zstd::bulk::Compressor<'static>,
    /// With more than one thread, this many chunks are compressed while the next is filled.
    pub threads: usize,
    compressing: VecDeque<PendingChunk>,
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
        let index = SnapshotIndex {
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
            threads: 1,
            compressing: VecDeque::new(),
            partition: 0,
            ops: OpBuffer::default(),
        })
    }

    pub fn set_bookkeeping<'a>(&mut self, ops: impl Iterator<Item = Op<'a>>) {
        let mut encoded = OpBuffer::default();
        for op in ops {
            encoded.push(&op);
        }
        self.index.shard_ops = encoded.bytes().into();
    }

    pub fn partition(&self) -> usize {
        self.partition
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

    /// Copies the current partition from another snapshot, without decompressing it.
    pub fn copy_partition(&mut self, from: &mut SnapshotReader) -> Result {
        self.write_compressed_down_to(0)?;
        for chunk in from.chunks_of(self.partition) {
            self.write_chunk(self.partition, from.compressed(chunk)?, chunk.op_bytes)?;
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
        let op_bytes = self.ops.len() as u32;
        if self.ops.is_empty() {
            return Ok(());
        }
        if self.threads > 1 {
            let ops = std::mem::take(&mut self.ops);
            let compress = move || zstd::bulk::compress(ops.bytes(), COMPRESSION_LEVEL);
            let thread = std::thread::Builder::new().spawn(compress);
            let thread = thread.trying_to("compress", &self.new.path)?;
            self.compressing
                .push_back((self.partition, op_bytes, thread));
            return self.write_compressed_down_to(self.threads);
        }
        let compressed = self.compressor.compress(self.ops.bytes());
        let compressed = compressed.trying_to("compress", &self.new.path)?;
        self.ops.clear();
        self.write_chunk(self.partition, &compressed, op_bytes)
    }

    /// Writes the oldest of the chunks that are being compressed, until only `count` are left.
    fn write_compressed_down_to(&mut self, count: usize) -> Result {
        while self.compressing.len() > count
            && let Some((partition, op_bytes, thread)) = self.compressing.pop_front()
        {
            let compressed = thread.join().expect("compressing does not panic");
            let compressed = compressed.trying_to("compress", &self.new.path)?;
            self.write_chunk(partition, &compressed, op_bytes)?;
        }
        Ok(())
    }

    fn write_chunk(&mut self, partition: usize, compressed: &[u8], op_bytes: u32) -> Result {
        self.new.write_at(self.len, compressed)?;
        let len = compressed.len() as u32;
        let checksum = crc32fast::hash(compressed);
        self.index.chunks.push(SnapshotChunk {
            partition: partition as u16,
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
        self.write_compressed_down_to(0)?;
        let ending = [&self.index.encode_block()[..], &self.len.to_le_bytes()].concat();
        self.new.write_at(self.len, &ending)?;
        let listing = self
            .index
            .listing(self.new.id, self.len + ending.len() as u64);
        self.new.truncate(listing.len)?;
        Ok((listing, self.new))
    }
}
