//! A `Decoder` reads any range of the plain file out of an object.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::sync::Arc;

use age::DecryptError;
use ruvio::log::Corruption;

use super::index::{BLOCK_BYTES, Index, SKIPPABLE_FRAME_MAGIC, TRAILER_BYTES};
use super::key::Key;
use crate::storage::lru::Lru;

const AGE_MAGIC: &[u8] = b"age-encryption.org/";
const ZSTD_MAGIC: [u8; 4] = 0xFD2F_B528_u32.to_le_bytes();
/// Consecutive reads overlap where a record crosses their boundary.
const CACHED_BLOCKS: u64 = 3;
/// A damaged trailer must not make the decoder take more memory than the index of 1 TiB needs.
const INDEX_BYTES_MAX: u64 = 32 << 20;

/// A source gives the bytes of an object, as they are stored.
pub trait Source: Send + Sync {
    fn len(&self) -> u64;
    /// Fills `into`, which must not reach past the end.
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
}

/// The encoding of a stored file shows in its first bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Plain,
    Compressed,
    Encrypted,
    /// The first bytes are damaged.
    Unknown,
}

impl Encoding {
    pub fn of(source: &dyn Source) -> io::Result<Self> {
        let mut start = vec![0; source.len().min(AGE_MAGIC.len() as u64) as usize];
        source.read_at(0, &mut start)?;
        Ok(if start == AGE_MAGIC {
            Self::Encrypted
        } else if start.starts_with(&ZSTD_MAGIC) || start.starts_with(&SKIPPABLE_FRAME_MAGIC) {
            Self::Compressed
        } else if start.starts_with(b"RUVIO") {
            Self::Plain
        } else {
            Self::Unknown
        })
    }
}

impl Key {
    /// Returns whether this key decrypts the header of an encrypted object.
    pub(in crate::storage) fn opens(&self, source: Arc<dyn Source>) -> io::Result<bool> {
        Ok(decrypt(self, source)?.is_some())
    }
}

/// This adapts a source to the traits that age reads from.
struct SourceReader {
    source: Arc<dyn Source>,
    position: u64,
}

impl Read for SourceReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let left = self.source.len().saturating_sub(self.position);
        let len = left.min(into.len() as u64) as usize;
        self.source.read_at(self.position, &mut into[..len])?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for SourceReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(distance) => self.source.len().checked_add_signed(distance),
        };
        self.position = position.ok_or(ErrorKind::InvalidData)?;
        Ok(self.position)
    }
}

trait Stream: Read + Seek + Send {}

impl<T: Read + Seek + Send> Stream for T {}

/// Returns whether an error comes from the object's bytes, and not from the way to them.
fn is_bad_data(error: &io::Error) -> bool {
    [ErrorKind::InvalidData, ErrorKind::UnexpectedEof].contains(&error.kind())
}

fn damaged(offset: u64, cause: &'static str) -> io::Error {
    Corruption { offset, cause }.into()
}

/// Reports bad data as damage at `offset` of the plain file, and passes other errors on.
fn or_damaged<T>(result: io::Result<T>, offset: u64, cause: &'static str) -> io::Result<T> {
    match result {
        Err(error) if is_bad_data(&error) => Err(damaged(offset, cause)),
        result => result,
    }
}

/// Returns the decrypted object, or `None` if the key does not open its header.
fn decrypt(key: &Key, source: Arc<dyn Source>) -> io::Result<Option<Box<dyn Stream>>> {
    let position = 0;
    match key.decrypt(SourceReader { source, position }) {
        Ok(stream) => Ok(Some(Box::new(stream))),
        Err(DecryptError::Io(error)) if !is_bad_data(&error) => Err(error),
        Err(_) => Ok(None),
    }
}

/// A decoder is an object that is open for reading.
pub enum Decoder {
    /// The object is the plain file, as another program uploaded it.
    Plain(Arc<dyn Source>),
    Blocks(BlockReader),
}

impl Decoder {
    /// The caller has checked that `key` is the backup's key, so an object that the key does not
    /// open is damaged.
    pub fn open(source: Arc<dyn Source>, key: Option<&Key>) -> io::Result<Self> {
        let stream = match (Encoding::of(&*source)?, key) {
            (Encoding::Encrypted, Some(key)) => decrypt(key, source)?
                .ok_or_else(|| damaged(0, "its header does not decrypt, unlike the others'"))?,
            (_, Some(_)) => return Err(damaged(0, "it does not begin as an encrypted file does")),
            (Encoding::Compressed, None) => {
                let position = 0;
                Box::new(SourceReader { source, position })
            }
            (_, None) => return Ok(Self::Plain(source)),
        };
        BlockReader::open(stream).map(Self::Blocks)
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Plain(source) => source.len(),
            Self::Blocks(reader) => reader.index.plain_len,
        }
    }

    pub fn read_at(&mut self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        if offset + into.len() as u64 > self.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let reader = match self {
            Self::Plain(source) => return source.read_at(offset, into),
            Self::Blocks(reader) => reader,
        };
        while !into.is_empty() {
            let block = reader.block(offset / BLOCK_BYTES)?;
            let len = (&block[(offset % BLOCK_BYTES) as usize..]).read(into)?;
            into = &mut into[len..];
            offset += len as u64;
        }
        Ok(())
    }
}

/// A block reader decompresses the blocks of an object.
pub struct BlockReader {
    stream: Box<dyn Stream>,
    index: Index,
    decompressor: zstd::bulk::Decompressor<'static>,
    frame: Vec<u8>,
    blocks: Lru<u64, Arc<Vec<u8>>>,
}

impl BlockReader {
    fn open(mut stream: Box<dyn Stream>) -> io::Result<Self> {
        let index = read_index(&mut *stream);
        Ok(Self {
            index: or_damaged(index, 0, "its end is cut off or has been changed")?,
            stream,
            decompressor: zstd::bulk::Decompressor::new()?,
            frame: Vec::new(),
            blocks: Lru::new(CACHED_BLOCKS),
        })
    }

    fn block(&mut self, number: u64) -> io::Result<Arc<Vec<u8>>> {
        if let Some(block) = self.blocks.get(&number) {
            return Ok(block);
        }
        let offset = number * BLOCK_BYTES;
        let len = (self.index.plain_len - offset).min(BLOCK_BYTES) as usize;
        let (range, checksum) = self.index.frames[number as usize].clone();
        self.frame.resize((range.end - range.start) as usize, 0);
        let read = read_exact_at(&mut *self.stream, range.start, &mut self.frame);
        or_damaged(read, offset, "the block there does not decrypt")?;
        if crc32fast::hash(&self.frame) != checksum {
            return Err(damaged(offset, "the checksum of the block does not match"));
        }
        let block = self.decompressor.decompress(&self.frame, len).ok();
        let block = block.filter(|block| block.len() == len).map(Arc::new);
        let block = block.ok_or_else(|| damaged(offset, "the block has no valid zstd data"))?;
        self.blocks.insert(number, block.clone(), 1);
        Ok(block)
    }
}

fn read_exact_at(stream: &mut dyn Stream, offset: u64, into: &mut [u8]) -> io::Result<()> {
    stream.seek(SeekFrom::Start(offset))?;
    stream.read_exact(into)
}

fn read_index(stream: &mut dyn Stream) -> io::Result<Index> {
    let end = stream.seek(SeekFrom::End(0))?;
    let mut read_last = |len: u64| -> io::Result<Vec<u8>> {
        let start = end.checked_sub(len).ok_or(ErrorKind::InvalidData)?;
        let mut bytes = vec![0; len as usize];
        read_exact_at(stream, start, &mut bytes).map(|()| bytes)
    };
    let len = Index::encoded_len(&read_last(TRAILER_BYTES)?).filter(|len| *len <= INDEX_BYTES_MAX);
    let len = len.ok_or(ErrorKind::InvalidData)?;
    let index = Index::decode(&read_last(len)?).filter(|index| index.frames_len() + len == end);
    Ok(index.ok_or(ErrorKind::InvalidData)?)
}

#[cfg(test)]
mod tests {
    use ruvio::log::{DiskFile, FileKind, IoContext, StorageError};

    use super::*;
    use crate::storage::object::encode::encode;
    use crate::storage::spool::Spool;

    impl Source for Vec<u8> {
        fn len(&self) -> u64 {
            Vec::len(self) as u64
        }

        fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
            (&self[offset as usize..]).read_exact(into)
        }
    }

    fn new_key() -> Key {
        let dir = tempfile::tempdir().unwrap();
        Key::generate(&dir.path().join("key")).unwrap();
        Key::read(&dir.path().join("key")).unwrap()
    }

    fn object_of(plain: &[u8], key: Option<&Key>) -> Vec<u8> {
        let spool = Spool::new();
        spool.write_at(0, plain).unwrap();
        let mut object = Vec::new();
        encode(&spool, FileKind::Segment, key, &mut object).unwrap();
        object
    }

    fn read_whole(object: Vec<u8>, key: Option<&Key>) -> io::Result<Vec<u8>> {
        let mut decoder = Decoder::open(Arc::new(object), key)?;
        let mut plain = vec![0; decoder.len() as usize];
        decoder.read_at(0, &mut plain).map(|()| plain)
    }

    #[test]
    fn any_range_reads_back_and_stock_decoders_recover_the_file() {
        let mut rng = fastrand::Rng::with_seed(1);
        let block = BLOCK_BYTES as usize;
        for key in [None, Some(&new_key())] {
            for len in [0, 1, block - 1, block, block + 1, 5 * block + 7] {
                let plain = Vec::from_iter((0..len).map(|_| rng.u8(..3)));
                let object = object_of(&plain, key);
                let compressed: Box<dyn Read> = match key {
                    Some(key) => Box::new(key.decrypt(&object[..]).unwrap()),
                    None => Box::new(&object[..]),
                };
                assert!(zstd::decode_all(compressed).unwrap() == plain);

                let mut decoder = Decoder::open(Arc::new(object), key).unwrap();
                assert_eq!(decoder.len(), len as u64);
                for _ in 0..6 {
                    let start = rng.usize(..=len);
                    let mut read = vec![0; rng.usize(..=len - start)];
                    decoder.read_at(start as u64, &mut read).unwrap();
                    assert!(plain[start..].starts_with(&read));
                }
                assert!(decoder.read_at(len as u64, &mut [0]).is_err());
            }
        }
    }

    #[test]
    fn every_flipped_byte_and_every_cut_is_damage() {
        let plain = b"RUVIO".repeat(BLOCK_BYTES as usize / 4);
        for key in [None, Some(&new_key())] {
            let object = object_of(&plain, key);
            // An unencrypted object without its first bytes passes for a plain file, whose own
            // magic number then shows the damage.
            let first = if key.is_some() { 0 } else { ZSTD_MAGIC.len() };
            for offset in first..Vec::len(&object) {
                let mut flipped = object.clone();
                flipped[offset] ^= 1 << (offset % 8);
                for changed in [flipped, object[..offset].to_vec()] {
                    let read = read_whole(changed, key).trying_to("read", "file".as_ref());
                    let error = read.err();
                    assert!(
                        matches!(error, Some(StorageError::Damaged { .. })),
                        "{offset}: {error:?}"
                    );
                }
            }
        }
    }
}
