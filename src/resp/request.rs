//! A request's words, borrowed from the buffer that they were read into.

/// Where one word lies in a buffer.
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

    /// The bytes from its first word to its last. No word is longer.
    #[inline]
    pub fn extent(&self) -> usize {
        let ends = self.spans.first().zip(self.spans.last());
        ends.map_or(0, |(first, last)| (last.end - first.start) as usize)
    }

    /// The words at `range`, as far as there are any.
    #[inline]
    pub fn slice(&self, range: std::ops::Range<usize>) -> Self {
        let end = range.end.min(self.len());
        Self::new(self.buffer, &self.spans[range.start.min(end)..end])
    }

    pub fn words(self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).filter_map(move |index| self.get(index))
    }
}

/// A request that outlives the read buffer, as one queued by `MULTI` does.
#[derive(Clone, Default)]
pub struct OwnedRequest {
    buffer: Vec<u8>,
    spans: Vec<WordSpan>,
}

impl OwnedRequest {
    pub fn borrow(&self) -> Request<'_> {
        Request::new(&self.buffer, &self.spans)
    }

    /// For that many short words.
    pub fn with_room_for(words: usize) -> Self {
        Self {
            buffer: Vec::with_capacity(32 * words),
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
