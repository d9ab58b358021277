//! This is the server's end of a backup's link. It only reads ranges of files, on the blocking
//! pool, and leaves all decoding and checking to the tool.

use std::convert::Infallible;
use std::io::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Instant;

use tokio::task::{spawn_blocking, yield_now};

use super::age::NAME_PREFIX;
use super::extent::{LogExtent, ShardExtent};
use super::wire::{FileId, FileLengths, Listing, READ_BYTES_MAX, Request, Response};
use crate::changes::is_consumer_name;
use crate::cluster::BackupProgress;
use crate::log::{DataDir, DiskFile, Follower, FollowerKind};
use crate::net::frame::encode_frame;
use crate::net::link::{FrameReader, LINK_TIMEOUT, unexpected_message, write_frames};
use crate::net::tls::{SocketReader, SocketWriter};
use crate::runtime::ShardHandle;
use crate::shard::Shard;

/// A listing waits this long at most for the latest records to be synced and committed.
const SYNC_WAIT_MS: u64 = 1000;
/// A link keeps this many files open, so that a checkpoint cannot take one away while it is read.
const OPEN_FILES_MAX: usize = 4;
/// Clients' requests can run each time that this much of a response has been written.
const WRITE_BYTES: usize = 256 << 10;

/// The state of one link.
#[derive(Default)]
struct BackupLink {
    /// The directory of the last listing.
    dir: Option<Arc<DataDir>>,
    /// These pins keep the log from the first listing until the first report.
    pins: Vec<Follower>,
    /// The open files, with the time of their last use, least recently used first.
    files: Vec<(FileId, Arc<dyn DiskFile>, Instant)>,
}

/// Serves a connection that has sent `RUVIO BACKUP`, until the link ends.
pub async fn serve_backup(handle: &ShardHandle, reader: SocketReader, writer: SocketWriter) {
    let Err(error) = BackupLink::default().serve(handle, reader, writer).await;
    tracing::debug!("a backup's link has ended: {error}");
}

impl BackupLink {
    async fn serve(
        mut self,
        handle: &ShardHandle,
        reader: SocketReader,
        mut writer: SocketWriter,
    ) -> Result<Infallible> {
        let mut frames = FrameReader {
            reader,
            input: Default::default(),
            bytes_max: Request::BYTES_MAX,
        };
        loop {
            // A file that has been removed takes space on the disk for as long as it is open.
            self.files
                .retain(|(_, _, used)| used.elapsed() < LINK_TIMEOUT);
            let request = match frames.next().await {
                // The tool is silent between its runs. TCP keepalive notices if it has gone.
                Err(error) if error.kind() == ErrorKind::TimedOut => continue,
                frame => frame?.decode()?,
            };
            let response = match request {
                Request::List => self.list(handle).await,
                Request::Report { name, shards } => self.report(handle, name, shards).await?,
                Request::Measure(_) | Request::Read { .. } => {
                    let response;
                    (response, self) = spawn_blocking(move || (self.read(request), self)).await?;
                    response
                }
            };
            for piece in response.chunks(WRITE_BYTES) {
                write_frames(&mut writer, piece).await?;
                yield_now().await;
            }
        }
    }

    async fn list(&mut self, handle: &ShardHandle) -> Vec<u8> {
        let extent = LogExtent::sample(handle, SYNC_WAIT_MS).await;
        let dir = handle.with(|shard| shard.log().data_dir().cloned());
        let manifest = dir.as_ref().map(|dir| dir.manifest());
        let is_current =
            |it: &LogExtent| Some(it.generation) == manifest.as_ref().map(|it| it.generation());
        let (Some(extent), Some(dir), Some(manifest)) = (extent.filter(is_current), dir, manifest)
        else {
            return encode_frame(&Response::Unavailable("its history is changing".into()));
        };
        if !self.dir.as_ref().is_some_and(|old| Arc::ptr_eq(old, &dir)) {
            let starts = manifest.shards.iter().map(|files| files.retained_after);
            self.pins = Vec::from_iter(
                starts
                    .enumerate()
                    .map(|(shard, start)| pin(&dir, shard, start)),
            );
            self.files.clear();
            self.dir = Some(dir);
        }
        let manifest = Arc::unwrap_or_clone(manifest);
        encode_frame(&Response::Listing(Listing { manifest, extent }))
    }

    async fn report(
        &mut self,
        handle: &ShardHandle,
        name: String,
        shards: Vec<ShardExtent>,
    ) -> Result<Vec<u8>> {
        if shards.len() != handle.with(|shard| shard.config().shards)
            || !name.starts_with(NAME_PREFIX)
            || !is_consumer_name(name.as_bytes())
        {
            return Err(unexpected_message());
        }
        for (index, stored) in shards.into_iter().enumerate() {
            let name = name.clone();
            let note = move |shard: &mut Shard| {
                let dir = shard
                    .log()
                    .data_dir()
                    .filter(|_| !shard.role.takes_writes());
                let progress = BackupProgress {
                    complete_until_micros: stored.complete_until_micros,
                    reported_ms: shard.context.elapsed_ms(),
                    pin: dir.map(|dir| pin(dir, index, stored.last)),
                };
                shard.role.backups.note(name.clone(), progress);
                Some(())
            };
            handle.poll_on_shard(index, note).await;
        }
        self.pins.clear();
        Ok(encode_frame(&Response::Done))
    }

    /// Answers a request that waits for the disk.
    fn read(&mut self, request: Request) -> Vec<u8> {
        let response = match request {
            Request::Measure(file) => self.open(file).and_then(|file| {
                Ok(encode_frame(&Response::Lengths(FileLengths {
                    len: file.len()?,
                    written_len: file.written_len()?,
                })))
            }),
            Request::Read { file, offset, len } if len <= READ_BYTES_MAX => {
                self.open(file).and_then(|file| {
                    let mut bytes = vec![0; len as usize];
                    file.read_at(offset, &mut bytes)?;
                    Ok(encode_frame(&Response::Bytes(&bytes)))
                })
            }
            _ => Err(unexpected_message()),
        };
        response.unwrap_or_else(|error| match error.raw_os_error() {
            Some(number) => encode_frame(&Response::DiskError(number)),
            None => encode_frame(&Response::Unavailable(error.to_string())),
        })
    }

    fn open(&mut self, wanted: FileId) -> Result<Arc<dyn DiskFile>> {
        let file = match self.files.iter().position(|(id, ..)| *id == wanted) {
            Some(index) => self.files.remove(index).1,
            None => {
                let dir = self.dir.as_ref().ok_or_else(unexpected_message)?;
                let path = dir.path(wanted.shard, wanted.kind, wanted.id);
                let opened = dir.disk.open(&path);
                // This is checked last, so that a file that a checkpoint removes is not missing.
                if dir.is_retired() || !dir.lists(&path) {
                    return Err(Error::other("it has just removed that file"));
                }
                opened?
            }
        };
        if self.files.len() == OPEN_FILES_MAX {
            self.files.remove(0);
        }
        self.files.push((wanted, file.clone(), Instant::now()));
        Ok(file)
    }
}

fn pin(dir: &Arc<DataDir>, shard: usize, sequence: u64) -> Follower {
    Follower::after(dir.clone(), shard, sequence, FollowerKind::Backup)
}
