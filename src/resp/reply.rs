//! A `Reply` is a connection's output buffer.

use std::sync::Arc;

use super::budget::{BufferAccount, BufferKind, CHARGE_UNIT_BYTES, Charge};
use super::number::format_f64;

/// The most that one command or transaction may reply with.
pub const REPLY_BYTES_MAX: usize = 1 << 30;
/// An emptied buffer keeps this much capacity for the next replies.
const KEPT_BYTES_MAX: usize = 128 << 10;
/// The server's own status and error lines are shorter than this.
const SHORT_LINE_BYTES: usize = 1 << 10;

/// The protocol version is chosen by the client, with `HELLO`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// A reply buffer encodes replies in the shape that the protocol version calls for.
///
/// A write that would exceed the reply's size limit or the clients' memory budget is left out, and
/// the reply has then overflowed. So handlers need not check each write.
pub struct Reply {
    pub protocol: Protocol,
    /// The limit on what is written from `counted_from` on.
    bytes_max: usize,
    /// Where the current request's reply starts.
    counted_from: usize,
    bytes: Vec<u8>,
    /// While the buffer stays shorter than this, a write needs no check of the limit or the budget.
    checked_len: usize,
    /// The size of what has been left out, if anything has.
    omitted_bytes: Option<usize>,
    /// The buffer's share of its client's account, or `None` if it belongs to no client.
    charge: Option<Charge>,
    /// If the budget has refused a reply, how much the client would have to hold in all for it to
    /// fit.
    shortage: Option<usize>,
    /// Whether the buffer takes memory even if the budget has none left.
    may_overcommit: bool,
}

impl Default for Reply {
    fn default() -> Self {
        Self {
            protocol: Protocol::default(),
            bytes_max: REPLY_BYTES_MAX,
            counted_from: 0,
            bytes: Vec::new(),
            checked_len: 0,
            omitted_bytes: None,
            charge: None,
            shortage: None,
            may_overcommit: false,
        }
    }
}

impl Reply {
    /// Creates an empty buffer whose memory is charged to `account` before it is taken.
    pub fn charged_to(account: Arc<BufferAccount>) -> Self {
        Self {
            charge: Some(Charge::new(account, BufferKind::Output)),
            ..Self::default()
        }
    }

    /// Creates an empty buffer with the same protocol, limit and account.
    fn empty_like(&self) -> Self {
        let account = self.charge.as_ref().map(|charge| charge.account().clone());
        Self {
            protocol: self.protocol,
            bytes_max: self.bytes_max,
            ..account.map_or_else(Self::default, Self::charged_to)
        }
    }

    /// Begins the reply to another request. Earlier replies and messages do not count toward
    /// `bytes_max`.
    #[inline]
    pub fn begin_reply(&mut self, bytes_max: usize) {
        self.bytes_max = bytes_max;
        self.counted_from = self.len();
        self.omitted_bytes = None;
        self.shortage = None;
        self.update_checked_len();
    }

    /// Charges for `len` more bytes at once, and lets writes exceed the budget until
    /// `end_overcommit`.
    pub fn begin_overcommit(&mut self, len: usize) {
        self.may_overcommit = true;
        self.charge_for(self.len() + len);
    }

    /// Enforces the budget again, and releases what `begin_overcommit` charged for but was not
    /// written.
    pub fn end_overcommit(&mut self) {
        self.may_overcommit = false;
        self.charge_for(self.len());
    }

    pub fn bytes_max(&self) -> usize {
        self.bytes_max
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Discards what was written since `len()` was `len`.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        if self.capacity() > KEPT_BYTES_MAX {
            self.bytes.shrink_to(KEPT_BYTES_MAX.max(2 * len));
        }
        self.omitted_bytes = None;
        self.charge_for(self.len());
    }

    /// Empties the buffer, and frees the memory that an unusually large reply took.
    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Frees all capacity that is not in use.
    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
    }

    /// Moves the replies in another buffer of the same client to the end of this one.
    pub fn append(&mut self, other: &mut Self) {
        if self.bytes.is_empty() {
            std::mem::swap(&mut self.bytes, &mut other.bytes);
            std::mem::swap(&mut self.charge, &mut other.charge);
            self.charge_for(self.len());
        } else {
            self.raw(&other.bytes);
        }
        other.clear();
    }

    /// Adds replies that are already encoded. They cannot be refused, so the budget may be
    /// exceeded.
    #[inline]
    pub fn raw(&mut self, replies: &[u8]) {
        self.charge_for(self.len() + replies.len());
        self.bytes.extend_from_slice(replies);
    }

    /// Moves the replies to a new buffer, and leaves this buffer empty.
    pub fn take(&mut self) -> Self {
        let mut taken = self.empty_like();
        taken.bytes.reserve(2 * self.len().min(KEPT_BYTES_MAX / 2));
        taken.append(self);
        taken
    }

    /// Moves what `write_header` writes to `position`, for a header that depends on what follows it.
    pub fn insert_header(&mut self, position: usize, write_header: impl FnOnce(&mut Self)) {
        let body_end = self.len();
        write_header(self);
        let header_len = self.len() - body_end;
        self.bytes[position..].rotate_right(header_len);
    }

    /// Returns whether anything was left out for its size. The reply is then unusable, and must be
    /// discarded with `truncate`.
    pub fn overflowed(&self) -> bool {
        self.omitted_bytes.is_some()
    }

    /// Returns whether the reply has overflowed because of the budget rather than its own limit, so
    /// that it may fit later. Discarding the reply does not reset this.
    #[inline]
    pub fn lacks_memory(&self) -> bool {
        self.shortage.is_some()
    }

    /// Resets `lacks_memory`, and returns how much the client must be able to hold for another try.
    pub fn take_shortage(&mut self) -> Option<usize> {
        self.shortage.take()
    }

    /// Makes this reply lack memory if `other` does, which is a buffer that was needed to write it.
    pub fn inherit_shortage(&mut self, other: &Self) {
        self.shortage = self.shortage.max(other.shortage);
    }

    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    fn header(&mut self, kind: u8, number: impl itoa::Integer) {
        self.item(kind, itoa::Buffer::new().format(number).as_bytes());
    }

    /// Writes a line if there is room. It is for the kinds of line that one command can write any
    /// number of.
    #[inline]
    fn item(&mut self, kind: u8, text: &[u8]) {
        if self.has_room(text.len()) {
            self.line(kind, text);
        }
    }

    /// Returns whether `len` more bytes fit, and charges for them if so. Otherwise the reply has
    /// overflowed.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.bytes.len() + len < self.checked_len || self.check_room(len)
    }

    #[cold]
    fn check_room(&mut self, len: usize) -> bool {
        // What is left out is still added up, so that one more try is enough.
        let omitted_bytes = self.omitted_bytes.unwrap_or(0) + len;
        let end = self.len() + omitted_bytes;
        if end > self.counted_from + self.bytes_max {
            self.shortage = None;
        } else if !self.overflowed() && self.try_charge(end) {
            self.update_checked_len();
            return true;
        } else if let Some(charge) = &self.charge
            && (!self.overflowed() || self.lacks_memory())
        {
            self.shortage = Some(charge.account().used_bytes() - charge.bytes() + end);
        }
        self.omitted_bytes = Some(omitted_bytes);
        self.checked_len = 0;
        false
    }

    fn try_charge(&mut self, end: usize) -> bool {
        // A short reply is never refused, so an operator's commands work while the budget is full.
        let is_forced = self.may_overcommit || end < self.counted_from + CHARGE_UNIT_BYTES;
        self.charge.as_mut().is_none_or(|charge| {
            if is_forced {
                charge.set(end.max(charge.bytes()));
            }
            charge.try_raise(end)
        })
    }

    #[inline]
    fn charge_for(&mut self, len: usize) {
        if let Some(charge) = &mut self.charge {
            charge.set(len);
        }
        self.update_checked_len();
    }

    #[inline]
    fn update_checked_len(&mut self) {
        let charged_len = self
            .charge
            .as_ref()
            .map_or(usize::MAX, |charge| charge.bytes() + CHARGE_UNIT_BYTES);
        self.checked_len = match self.omitted_bytes {
            None => charged_len.min(self.counted_from + self.bytes_max),
            Some(_) => 0,
        };
    }

    /// Writes a status or error line, even without room, since the line may have to report an
    /// overflow. A long line is checked against the limits afterwards, since a script can return
    /// any number of them.
    fn status_line(&mut self, kind: u8, text: &str) {
        self.line(kind, text.as_bytes());
        if text.len() >= SHORT_LINE_BYTES {
            self.has_room(0);
        }
    }

    #[inline]
    fn line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(text);
        self.bytes.extend_from_slice(b"\r\n");
    }

    #[inline]
    pub fn ok(&mut self) {
        self.bytes.extend_from_slice(b"+OK\r\n");
    }

    /// Writes a simple string. `text` must be the server's own, and have no line break.
    pub fn simple(&mut self, text: &str) {
        self.status_line(b'+', text);
    }

    /// Writes an error. `text` starts with the error's code. It may quote a client, so control
    /// characters are replaced.
    pub fn error(&mut self, text: &str) {
        self.status_line(b'-', &text.replace(char::is_control, " "));
    }

    #[inline]
    pub fn integer(&mut self, number: i64) {
        self.header(b':', number);
    }

    #[inline]
    pub fn count(&mut self, number: usize) {
        self.header(b':', number);
    }

    /// Writes 1 or 0, under either protocol.
    pub fn flag(&mut self, yes: bool) {
        self.integer(yes.into());
    }

    /// Writes a boolean, which is 1 or 0 under RESP2.
    pub fn boolean(&mut self, yes: bool) {
        if self.is_resp3() {
            self.item(b'#', if yes { b"t" } else { b"f" })
        } else {
            self.flag(yes)
        }
    }

    #[inline]
    pub fn bulk(&mut self, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        if !self.has_room(value.len()) {
            return;
        }
        self.bytes.reserve(value.len() + 16);
        self.header(b'$', value.len());
        self.bytes.extend_from_slice(value);
        self.bytes.extend_from_slice(b"\r\n");
    }

    #[inline]
    pub fn bulk_or_null(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.bulk(value),
            None => self.null(),
        }
    }

    /// Writes text for people to read: a verbatim string, or a bulk string under RESP2.
    pub fn text(&mut self, text: &str) {
        self.verbatim(b"txt", text.as_bytes());
    }

    /// Writes a verbatim string, or a bulk string under RESP2. `format` is cut or padded to three
    /// bytes.
    pub fn verbatim(&mut self, format: &[u8], text: &[u8]) {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        if self.has_room(text.len()) {
            self.header(b'=', text.len() + 4);
            self.bytes.extend(format.iter().chain(b"   ").take(3));
            self.line(b':', text);
        }
    }

    /// Writes a big number, or a bulk string under RESP2. `digits` must have no line break.
    pub fn big_number(&mut self, digits: &str) {
        if self.is_resp3() {
            self.item(b'(', digits.as_bytes())
        } else {
            self.bulk(digits)
        }
    }

    pub fn double(&mut self, number: f64) {
        let mut buffer = [0; 48];
        let text = format_f64(number, &mut buffer);
        if self.is_resp3() {
            self.item(b',', text)
        } else {
            self.bulk(text)
        }
    }

    #[inline]
    pub fn null(&mut self) {
        if self.is_resp3() {
            self.item(b'_', b"")
        } else {
            self.item(b'$', b"-1")
        }
    }

    pub fn null_array(&mut self) {
        if self.is_resp3() {
            self.null()
        } else {
            self.item(b'*', b"-1")
        }
    }

    /// Opens an array. `len` replies must follow.
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    /// Opens a message that answers no request. `len` replies must follow.
    pub fn push(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'>' } else { b'*' }, len);
    }

    /// Opens a set. `len` replies must follow.
    pub fn set(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'~' } else { b'*' }, len);
    }

    /// Opens a map. `len` pairs of replies must follow.
    pub fn map(&mut self, len: usize) {
        if self.is_resp3() {
            self.header(b'%', len)
        } else {
            self.array(2 * len)
        }
    }

    /// Opens an array of `len` pairs, each of which is opened with [`Self::pair`]. Under RESP2 the
    /// array is flat.
    pub fn pairs(&mut self, len: usize) {
        self.array(if self.is_resp3() { len } else { 2 * len });
    }

    pub fn pair(&mut self) {
        if self.is_resp3() {
            self.array(2);
        }
    }

    pub fn bulks(
        &mut self,
        items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) {
        let items = items.into_iter();
        self.array(items.len());
        for item in items {
            self.bulk(item);
        }
    }
}
