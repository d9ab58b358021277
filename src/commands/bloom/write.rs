//! These commands create Bloom filters and add items to them.

use foldhash::HashSet;

use super::options::BloomOptions;
use super::read::NOT_FOUND;
use super::sizing;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{BloomEdit, BloomSettings, ItemHash, LayerShape};
use crate::store::bloom::{BloomFilter, Extent, LAYER_BYTES_MAX};

/// The most items in one op, which makes 64 KiB of hashes.
const ITEMS_PER_OP: usize = 4096;

pub fn reserve(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    AddBatch::create(tx, key, &BloomOptions::of_reserve(args)?)?;
    if tx.entry(key).is_some() {
        return Err(CommandError::fixed("ERR item exists"));
    }
    tx.reply.ok();
    Ok(())
}

pub fn add(tx: &mut Txn, mut args: Args) -> Result {
    let mut batch = AddBatch::open(tx, args.bytes()?, &BloomOptions::default())?;
    let is_new = batch.add(tx, ItemHash::of(args.bytes()?))?;
    batch.flush(tx);
    tx.reply.boolean(is_new);
    Ok(())
}

pub fn madd(tx: &mut Txn, mut args: Args) -> Result {
    add_all(tx, args.bytes()?, &BloomOptions::default(), args)
}

pub fn insert(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let options = BloomOptions::of_insert(&mut args)?;
    if args.is_empty() {
        return Err(CommandError::wrong_arity("bf.insert"));
    }
    add_all(tx, key, &options, args)
}

fn add_all(tx: &mut Txn, key: &[u8], options: &BloomOptions, items: Args) -> Result {
    let mut batch = AddBatch::open(tx, key, options)?;
    // The stored filter does not show what this call has added.
    let mut added = HashSet::default();
    tx.reply.array(items.len());
    for item in items.map(ItemHash::of) {
        if added.contains(&item) {
            tx.reply.boolean(false);
            continue;
        }
        match batch.add(tx, item) {
            Ok(is_new) => tx.reply.boolean(is_new && added.insert(item)),
            Err(error) => tx.reply.error(error.text()),
        }
    }
    batch.flush(tx);
    Ok(())
}

/// The additions that one command makes to a filter. The batch tracks the filter's growth, because
/// a handler does not see its own ops.
struct AddBatch<'a, 'k> {
    key: &'a [u8],
    stored: Option<&'k BloomFilter>,
    settings: BloomSettings,
    extent: Extent,
    last_capacity: u64,
    /// How many more items the last layer can take.
    room: u64,
    /// Items for the last layer that are yet to be emitted.
    pending: Vec<ItemHash>,
}

impl<'a, 'k> AddBatch<'a, 'k> {
    fn open(tx: &mut Txn<'k>, key: &'a [u8], options: &BloomOptions) -> Result<Self> {
        let filter = match tx.bloom(key)? {
            Some(filter) => filter,
            None if options.must_exist => return Err(NOT_FOUND),
            None => return Self::create(tx, key, options),
        };
        let (last_capacity, room) = filter.last_capacity_and_room();
        Ok(Self {
            key,
            stored: Some(filter),
            settings: filter.settings(),
            extent: filter.extent(),
            last_capacity,
            room,
            pending: Vec::new(),
        })
    }

    fn create(tx: &mut Txn, key: &'a [u8], options: &BloomOptions) -> Result<Self> {
        let mut batch = Self {
            key,
            stored: None,
            settings: options.settings(),
            extent: Extent::default(),
            last_capacity: 0,
            room: 0,
            pending: Vec::new(),
        };
        let shape = batch.plan_layer(options.capacity())?;
        tx.emit(key, BloomEdit::Create(batch.settings, shape));
        Ok(batch)
    }

    /// Adds an item, and returns whether it is new to the stored filter. An error leaves the batch
    /// unchanged.
    fn add(&mut self, tx: &mut Txn, item: ItemHash) -> Result<bool> {
        if self.stored.is_some_and(|filter| filter.contains(item)) {
            return Ok(false);
        }
        if self.room == 0 {
            let full = CommandError::fixed("ERR non scaling filter is full");
            let expansion = self.settings.expansion.ok_or(full)?;
            let shape = self.plan_layer(self.last_capacity.saturating_mul(expansion))?;
            self.flush(tx);
            tx.emit(self.key, BloomEdit::Grow(shape));
        } else if self.pending.len() == ITEMS_PER_OP {
            self.flush(tx);
        }
        self.pending.push(item);
        self.room -= 1;
        Ok(true)
    }

    fn plan_layer(&mut self, capacity: u64) -> Result<LayerShape> {
        let shape = sizing::shape(self.settings, self.extent.layers, capacity);
        let refusal = if shape.words > LAYER_BYTES_MAX / 8 {
            "ERR a layer of the filter would be larger than 64 MiB"
        } else {
            "ERR the filter would have more than 1024 layers or 512 MiB"
        };
        self.extent = self
            .extent
            .with(shape)
            .ok_or(CommandError::fixed(refusal))?;
        self.last_capacity = capacity;
        self.room = capacity;
        Ok(shape)
    }

    fn flush(&mut self, tx: &mut Txn) {
        if !self.pending.is_empty() {
            tx.emit(self.key, BloomEdit::Add(std::mem::take(&mut self.pending)));
        }
    }
}
