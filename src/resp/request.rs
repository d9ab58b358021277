//! A request is a list of words, borrowed from the buffer that they were read into.

/// A word span says where one word lies in a buffer.
#[derive(Clone, Copy, Debug)]
pub struct WordSpan {
    start: u32,
    end: u32,
}

impl WordSpan {
    #[inline]
    pub(super) fn new(start: usize, end: usize) -> Self {
        debug_assert!(start <= end && end <= u32::MAX as usize);
        Self {
            start: start as u32,
            end: end as u32,
        }
    }
}

/// A request is the words of one command, with the command's name first.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    buffer: &'a [u8],
    spans: &'a [WordSpan],
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(buffer: &'a [u8], spans: &'a [WordSpan]) -> Self {
        Self { buffer, spans }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        let span = self.spans.get(index)?;
        Some(&self.buffer[span.start as usize..span.end as usize])
    }

    /// Returns the number of bytes from the start of the first word to the end of the last. No word
    /// is longer than that.
    #[inline]
    pub fn extent(&self) -> usize {
        let ends = self.spans.first().zip(self.spans.last());
        ends.map_or(0, |(first, last)| (last.end - first.start) as usize)
    }

    /// Returns the words at `range`. Indexes beyond the last word are ignored.
    #[inline]
    pub fn slice(&self, range: std::ops::Range<usize>) -> Self {
        let end = range.end.min(self.len());
        Self::new(self.buffer, &self.spans[range.start.min(end)..end])
    }

    pub fn words(self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).filter_map(move |index| self.get(index))
    }
}

/// An owned request has its own copy of the words, so it can outlive the read buffer, as a request
/// that `MULTI` queues must.
#[derive(Clone, Default)]
pub struct OwnedRequest {
    buffer: Vec<u8>,
    spans: Vec<WordSpan>,
}

impl OwnedRequest {
    pub fn borrow(&self) -> Request<'_> {
        Request::new(&self.buffer, &self.spans)
    }

    /// Creates an empty request with capacity for `words` short words.
    pub fn with_room_for(words: usize) -> Self {
        const SHORT_WORD_BYTES: usize = 32;
        Self {
            buffer: Vec::with_capacity(SHORT_WORD_BYTES * words),
            spans: Vec::with_capacity(words),
        }
    }

    pub fn push(&mut self, word: &[u8]) {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(word);
        self.spans.push(WordSpan::new(start, self.buffer.len()));
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.buffer.len() + size_of_val(&self.spans[..])
    }
}

impl<W: AsRef<[u8]>> FromIterator<W> for OwnedRequest {
    fn from_iter<I: IntoIterator<Item = W>>(words: I) -> Self {
        let mut request = Self::default();
        for word in words {
            request.push(word.as_ref());
        }
        request
    }
}
