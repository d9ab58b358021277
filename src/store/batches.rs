//! A large value is described as several ops, and this module cuts its elements into them.

/// Groups a collection's elements into batches of moderate size, one for each op, so that no reader
/// of a huge value has to hold it in one piece.
pub fn in_batches<T>(
    elements: impl Iterator<Item = T>,
    size_of: impl Fn(&T) -> usize,
    mut emit: impl FnMut(Vec<T>),
) {
    const BATCH_BYTES: usize = 64 << 10;
    /// An estimate of what an element takes besides its own bytes.
    const OVERHEAD_BYTES: usize = 16;
    let mut batch = Vec::new();
    let mut bytes = 0;
    for element in elements {
        bytes += size_of(&element) + OVERHEAD_BYTES;
        batch.push(element);
        if bytes >= BATCH_BYTES {
            emit(std::mem::take(&mut batch));
            bytes = 0;
        }
    }
    if !batch.is_empty() {
        emit(batch);
    }
}
