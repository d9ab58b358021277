//! A connection's output buffer. Each method writes the shape that the protocol version calls for.

use super::format_f64;

/// The most that one command or transaction may reply with.
pub const REPLY_BYTES_MAX: usize = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

pub struct Reply {
    pub protocol: Protocol,
    /// For what is written from `counted_from` on.
    bytes_max: usize,
    counted_from: usize,
    bytes: Vec<u8>,
    overflowed: bool,
}

impl Default for Reply {
    fn default() -> Self {
        Self {
            protocol: Protocol::default(),
            bytes_max: REPLY_BYTES_MAX,
            counted_from: 0,
            bytes: Vec::new(),
            overflowed: false,
        }
    }
}

impl Reply {
    /// An empty one with the same protocol and limit.
    pub fn another(&self) -> Self {
        Self {
            protocol: self.protocol,
            bytes_max: self.bytes_max,
            ..Self::default()
        }
    }

    /// From here on. The replies and messages before do not count.
    #[inline]
    pub fn allow(&mut self, bytes_max: usize) {
        (self.bytes_max, self.counted_from) = (bytes_max, self.len());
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

    /// Takes back what was written since `len()` was `len`.
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.overflowed = false;
    }

    /// Empties the buffer, and gives back the memory that an unusually large reply took.
    pub fn clear(&mut self) {
        self.truncate(0);
        self.bytes.shrink_to(128 << 10);
    }

    /// Adds the replies in another buffer.
    pub fn append(&mut self, other: &Self) {
        self.bytes.extend_from_slice(&other.bytes);
    }

    /// Adds replies that are written already.
    #[inline]
    pub fn raw(&mut self, replies: &[u8]) {
        self.bytes.extend_from_slice(replies);
    }

    /// Leaves it empty.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        let fresh = Vec::with_capacity(2 * self.len().min(64 << 10));
        std::mem::replace(&mut self.bytes, fresh)
    }

    /// Whether anything was left out for size. The reply is then unusable, and must be taken back.
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    fn header(&mut self, kind: u8, number: impl itoa::Integer) {
        self.item(kind, itoa::Buffer::new().format(number).as_bytes());
    }

    /// A line of a kind that one command can write any number of.
    #[inline]
    fn item(&mut self, kind: u8, text: &[u8]) {
        if self.has_room(text.len()) {
            self.line(kind, text);
        }
    }

    /// How many more bytes fit.
    pub fn room(&self) -> usize {
        (self.counted_from + self.bytes_max).saturating_sub(self.bytes.len())
    }

    /// Whether `len` more bytes fit. If not, the reply has overflowed.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.overflowed |= self.bytes.len() + len > self.counted_from + self.bytes_max;
        !self.overflowed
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

    /// `text` is our own, and has no line break.
    pub fn simple(&mut self, text: &str) {
        self.line(b'+', text.as_bytes());
    }

    /// `text` starts with the error's code. It may quote a client, so control characters go.
    pub fn error(&mut self, text: &str) {
        self.line(b'-', text.replace(char::is_control, " ").as_bytes());
    }

    #[inline]
    pub fn integer(&mut self, number: i64) {
        self.header(b':', number);
    }

    #[inline]
    pub fn count(&mut self, number: usize) {
        self.header(b':', number);
    }

    /// 1 or 0, under either protocol.
    pub fn flag(&mut self, yes: bool) {
        self.integer(yes.into());
    }

    /// 1 or 0 under RESP2.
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

    /// Text for people to read: a verbatim string, or a bulk string under RESP2.
    pub fn text(&mut self, text: &str) {
        self.verbatim(b"txt", text.as_bytes());
    }

    /// `format` is cut or padded to three bytes.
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

    /// `digits` has no line break.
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

    /// `len` replies must follow.
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    /// A message that answers no request. `len` replies must follow.
    pub fn push(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'>' } else { b'*' }, len);
    }

    /// `len` replies must follow.
    pub fn set(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'~' } else { b'*' }, len);
    }

    /// `len` pairs of replies must follow.
    pub fn map(&mut self, len: usize) {
        if self.is_resp3() {
            self.header(b'%', len)
        } else {
            self.array(2 * len)
        }
    }

    /// `len` pairs must follow, each opened with [`Self::pair`]. RESP2 shows them flat.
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
        items.for_each(|item| self.bulk(item));
    }
}
