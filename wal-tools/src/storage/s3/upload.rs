//! An upload stores a stream of bytes as a new object: with one request if it is short, and in
//! parts otherwise.

use std::io::{self, ErrorKind, Write};

use bytes::Bytes;
use object_store::multipart::{MultipartStore, PartId};
use object_store::{MultipartId, PutMode};

use super::client::{Client, Reply};
use super::failure::Failure;

const PART_BYTES_MIN: u64 = 8 << 20;
/// S3 allows 10,000 parts, and an object can be slightly longer than its plain file.
const PARTS_MAX: u64 = 9_000;
const PARTS_IN_FLIGHT_MAX: usize = 3;

/// An upload that is dropped before `finish` leaves no object.
pub struct Upload<'a> {
    client: &'a Client,
    name: &'a str,
    part_bytes: usize,
    buffer: Vec<u8>,
    len: u64,
    multipart: Option<MultipartId>,
    parts: Vec<Reply<PartId>>,
}

impl<'a> Upload<'a> {
    /// `plain_len` is the length of the file before it is encoded.
    pub fn new(client: &'a Client, name: &'a str, plain_len: u64) -> Self {
        let part_bytes = PART_BYTES_MIN.max(plain_len / PARTS_MAX);
        Self {
            client,
            name,
            part_bytes: part_bytes as usize,
            buffer: Vec::with_capacity(part_bytes.min(plain_len) as usize),
            len: 0,
            multipart: None,
            parts: Vec::new(),
        }
    }

    fn send_part(&mut self) -> Result<(), Failure> {
        let id = match &self.multipart {
            Some(id) => id.clone(),
            None => {
                let created = self.client.request(self.name, |store, key| async move {
                    store.create_multipart(&key).await
                });
                self.multipart.insert(created.wait()?).clone()
            }
        };
        let number = self.parts.len();
        if let Some(earlier) = number.checked_sub(PARTS_IN_FLIGHT_MAX) {
            self.parts[earlier].wait()?;
        }
        let bytes = Bytes::from(std::mem::take(&mut self.buffer));
        let part = self.client.request(self.name, move |store, key| {
            let (id, payload) = (id.clone(), bytes.clone().into());
            async move { store.put_part(&key, &id, number, payload).await }
        });
        self.parts.push(part);
        Ok(())
    }

    /// Makes the object exist.
    pub fn finish(mut self) -> Result<(), Failure> {
        match self.multipart.clone() {
            Some(id) => self.complete(id),
            None => self.put_whole(),
        }
    }

    fn put_whole(&mut self) -> Result<(), Failure> {
        let bytes = Bytes::from(std::mem::take(&mut self.buffer));
        match self.client.put(self.name, bytes.clone(), PutMode::Create) {
            // An attempt whose reply was lost may have stored the object.
            Err(failure) if failure.kind == ErrorKind::AlreadyExists => {
                let stored = self.client.get_range(self.name, 0..self.len + 1).wait()?;
                if stored == bytes {
                    Ok(())
                } else {
                    Err(failure)
                }
            }
            stored => stored.map(drop),
        }
    }

    /// The library cannot make this request conditional. It replaces no object all the same,
    /// because the lock gives each writer file ids of its own.
    fn complete(&mut self, id: MultipartId) -> Result<(), Failure> {
        self.send_part()?;
        let parts: Vec<_> = (self.parts.iter().map(Reply::wait)).collect::<Result<_, _>>()?;
        let completed = self.client.request(self.name, move |store, key| {
            let (id, parts) = (id.clone(), parts.clone());
            async move { store.complete_multipart(&key, &id, parts).await.map(drop) }
        });
        match completed.wait() {
            // An attempt whose reply was lost may have completed the upload.
            Err(failure) if failure.kind == ErrorKind::NotFound => {
                if self.client.head(self.name)?.size != self.len {
                    return Err(failure);
                }
            }
            completed => completed?,
        }
        self.multipart = None;
        Ok(())
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_bytes {
            self.send_part()?;
            self.buffer.reserve_exact(self.part_bytes);
        }
        let len = bytes.len().min(self.part_bytes - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..len]);
        self.len += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        let Some(id) = self.multipart.take() else {
            return;
        };
        let client = self.client.with_few_attempts();
        let aborted = client.request(self.name, move |store, key| {
            let id = id.clone();
            async move { store.abort_multipart(&key, &id).await }
        });
        if let Err(Failure { message, .. }) = aborted.wait() {
            tracing::warn!(
                "cannot remove the uploaded parts of {}: {message}",
                self.name
            );
        }
    }
}
