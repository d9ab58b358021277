//! The server reads its own shards' replies, in order to merge them into one.

use super::number::parse_i64;

const WELL_FORMED: &str = "a shard writes well-formed replies";

/// A reader takes one value after the other from a reply whose shape the caller knows.
pub struct ReplyReader<'r>(&'r [u8]);

impl<'r> ReplyReader<'r> {
    pub fn new(reply: &'r [u8]) -> Self {
        Self(reply)
    }

    /// Returns the bytes that have not been read.
    pub fn rest(&self) -> &'r [u8] {
        self.0
    }

    /// Takes an integer, or the header of an array or a string. Returns `None` for a null.
    pub fn number(&mut self) -> Option<u64> {
        let end = memchr::memchr(b'\r', self.0).expect(WELL_FORMED);
        let digits = &self.0[1..end];
        self.0 = &self.0[end + 2..];
        parse_i64(digits).and_then(|number| number.try_into().ok())
    }

    /// Takes a string. Returns `None` for a null.
    pub fn bulk(&mut self) -> Option<&'r [u8]> {
        let len = self.number()? as usize;
        let (bytes, rest) = self.0.split_at(len);
        self.0 = &rest[2..];
        Some(bytes)
    }

    /// Takes a string that is known to be text.
    pub fn text(&mut self) -> &'r str {
        str::from_utf8(self.bulk().expect(WELL_FORMED)).expect(WELL_FORMED)
    }

    /// Takes an integer, or the header of an array, that is known not to be null.
    pub fn count(&mut self) -> u64 {
        self.number().expect(WELL_FORMED)
    }
}
