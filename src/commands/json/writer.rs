//! Emits the edits of one document, and holds it to the limits on size and depth as they add up.

use foldhash::HashMap;

use super::budget::{Budget, path_cost};
use crate::commands::{CommandError, Result, Txn};
use crate::record::{Change, JsonEdit, JsonStep};
use crate::store::json::{
    self, DEPTH_MAX, Document, JsonValue, Object, ParseError, name_len, text_len, to_text,
};

pub fn parse(word: &[u8]) -> Result<JsonValue> {
    json::parse(word).map_err(refusal)
}

fn refusal(error: ParseError) -> CommandError {
    CommandError::new(format!("ERR {error}"))
}

/// A value as it is logged.
pub struct Json {
    pub text: Vec<u8>,
    pub depth: usize,
}

impl Json {
    pub fn of(value: &JsonValue) -> Self {
        let (text, depth) = (to_text(value), json::depth(value));
        Self { text, depth }
    }

    pub fn parse(word: &[u8]) -> Result<Self> {
        Ok(Self::of(&parse(word)?))
    }

    /// An array of one or more values.
    pub fn parse_all<'a>(words: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let (mut text, mut depth) = (Vec::new(), 0);
        for word in words {
            let item = Self::parse(word)?;
            text.push(if text.is_empty() { b'[' } else { b',' });
            text.extend(item.text);
            depth = depth.max(item.depth + 1);
        }
        text.push(b']');
        Ok(Self { text, depth })
    }

    fn check_depth(&self, path: &[JsonStep]) -> Result {
        match path.len() + self.depth {
            ..=DEPTH_MAX => Ok(()),
            _ => Err(refusal(ParseError::TooDeep)),
        }
    }
}

/// What a value is written to.
#[derive(Clone, Copy)]
pub enum Slot<'v> {
    NewKey,
    /// The path's last step is a name that this object lacks.
    NewMember(&'v Object),
    Taken(&'v JsonValue),
}

/// It checks each edit before it emits it, so a write with many matches stops at the limit.
pub struct Writer<'w, 'k> {
    tx: &'w mut Txn<'k>,
    key: &'w [u8],
    pub budget: &'w mut Budget,
    /// The document's, after the edits so far. Those that only ever shrink it are left out.
    text_len: usize,
    /// Of the objects that have gained or lost members, which decides on a comma.
    member_counts: HashMap<*const Object, usize>,
}

impl<'w, 'k> Writer<'w, 'k> {
    pub fn new(
        tx: &'w mut Txn<'k>,
        key: &'w [u8],
        document: Option<&Document>,
        budget: &'w mut Budget,
    ) -> Self {
        let text_len = document.map_or(0, Document::text_len);
        Self {
            tx,
            key,
            budget,
            text_len,
            member_counts: HashMap::default(),
        }
    }

    /// Runs `write` on a copy of the document, and lets the copy follow what it emits. That is for
    /// the rare command whose edits depend on one another.
    pub fn on_copy(
        tx: &mut Txn,
        key: &[u8],
        copy: &mut Option<Document>,
        budget: &mut Budget,
        write: impl FnOnce(&mut Writer, Option<&JsonValue>) -> Result,
    ) -> Result {
        let start = tx.draft.ops.len();
        let mut writer = Writer::new(tx, key, copy.as_ref(), budget);
        write(&mut writer, copy.as_ref().map(Document::root))?;
        for op in tx.draft.ops.since(start) {
            if let Change::Json(edit) = op.decode().expect("it was just encoded").change {
                copy.get_or_insert_with(|| Document::new(JsonValue::Null))
                    .follow(&edit);
            }
        }
        Ok(())
    }

    /// Emits nothing if the value is there already.
    pub fn set(&mut self, path: Vec<JsonStep>, slot: Slot, new: &Json) -> Result {
        new.check_depth(&path)?;
        let (value, len) = (&new.text[..], new.text.len());
        match (slot, path.last()) {
            (Slot::Taken(old), _) => match text_len(old) {
                old_len if old_len == len && to_text(old) == value => return Ok(()),
                old_len => self.resize(old_len, len)?,
            },
            (Slot::NewMember(object), Some(JsonStep::Member(name))) => {
                let count = self.member_count(object);
                let comma = usize::from(*count > 0);
                *count += 1;
                self.resize(0, comma + name_len(name) + len)?;
            }
            _ => self.resize(0, len)?,
        }
        self.emit(JsonEdit::Set { path, value })
    }

    /// `names` are members of `object`, each once.
    pub fn remove_members(
        &mut self,
        path: Vec<JsonStep>,
        object: &Object,
        names: &[&str],
    ) -> Result {
        for &name in names {
            let count = self.member_count(object);
            *count -= 1;
            let comma = usize::from(*count > 0);
            let old = object.get(name).expect("it is a member");
            self.resize(comma + name_len(name) + text_len(old), 0)?;
        }
        let children = names.iter().copied().map(JsonStep::Member).collect();
        self.emit(JsonEdit::Remove { path, children })
    }

    /// Into an array of `len` items.
    pub fn insert(
        &mut self,
        path: Vec<JsonStep>,
        len: usize,
        index: usize,
        items: &Json,
    ) -> Result {
        items.check_depth(&path)?;
        self.resize(0, items.text.len() - 2 + usize::from(len > 0))?;
        let (index, items) = (index as u64, &items.text[..]);
        self.emit(JsonEdit::Insert { path, index, items })
    }

    pub fn append(&mut self, path: Vec<JsonStep>, suffix: &Json) -> Result {
        let suffix = &suffix.text[..];
        if suffix == b"\"\"" {
            return Ok(());
        }
        self.resize(0, suffix.len() - 2)?;
        self.emit(JsonEdit::Append { path, suffix })
    }

    pub fn cut(&mut self, path: Vec<JsonStep>, range: std::ops::Range<usize>) -> Result {
        if range.is_empty() {
            return Ok(());
        }
        let (start, end) = (range.start as u64, range.end as u64);
        self.emit(JsonEdit::Cut { path, start, end })
    }

    /// For an edit that cannot grow the document.
    pub fn emit(&mut self, edit: JsonEdit) -> Result {
        let cost = path_cost(edit.path());
        self.budget.spend(cost)?;
        // Each op repeats the key and its whole path, of which a unit stands for four bytes.
        self.budget.take_memory(self.key.len() + 4 * cost)?;
        self.tx.emit(self.key, edit);
        Ok(())
    }

    fn member_count(&mut self, object: &Object) -> &mut usize {
        self.member_counts.entry(object).or_insert(object.len())
    }

    /// A document from a time of a higher limit can still shrink.
    fn resize(&mut self, removed: usize, added: usize) -> Result {
        self.text_len = self.text_len + added - removed;
        let limit = self.tx.config.max_value_bytes;
        if added > removed && self.text_len > limit {
            return Err(CommandError::new(format!(
                "ERR document exceeds maximum allowed size (max-value-bytes is {limit})"
            )));
        }
        Ok(())
    }
}
