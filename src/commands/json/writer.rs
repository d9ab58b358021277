//! The writer emits the edits of one document, and enforces the limits on size and depth as the
//! edits add up.

use foldhash::HashMap;

use super::budget::{PathBudget, path_cost};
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

/// A JSON value as the text that is logged, with its depth of nesting.
pub struct JsonText {
    pub text: Vec<u8>,
    pub depth: usize,
}

impl JsonText {
    pub fn of(value: &JsonValue) -> Self {
        let text = to_text(value);
        let depth = json::depth(value);
        Self { text, depth }
    }

    pub fn parse(word: &[u8]) -> Result<Self> {
        Ok(Self::of(&parse(word)?))
    }

    /// Parses one or more values, and joins them into an array.
    pub fn parse_all<'a>(words: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let mut text = Vec::new();
        let mut depth = 0;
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

/// What is at a path before a value is written there.
#[derive(Clone, Copy)]
pub enum WriteSite<'v> {
    NewKey,
    /// The path's last step is a name that this object lacks.
    NewMember(&'v Object),
    Existing(&'v JsonValue),
}

/// An emitter of one document's edits. It checks each edit before emitting it, so a write with many
/// matches stops at the limit.
pub struct DocumentWriter<'w, 'k> {
    tx: &'w mut Txn<'k>,
    key: &'w [u8],
    pub budget: &'w mut PathBudget,
    /// The length of the document's text after the edits so far. Edits that can only shrink the
    /// document are not counted.
    text_len: usize,
    /// The current size of each object that has gained or lost members. The size decides whether a
    /// member's text includes a comma.
    member_counts: HashMap<*const Object, usize>,
}

impl<'w, 'k> DocumentWriter<'w, 'k> {
    pub fn new(
        tx: &'w mut Txn<'k>,
        key: &'w [u8],
        document: Option<&Document>,
        budget: &'w mut PathBudget,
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

    /// Runs `write` on a copy of the document, and then applies the emitted ops to the copy. This
    /// serves the rare command whose edits depend on one another.
    pub fn on_copy(
        tx: &mut Txn,
        key: &[u8],
        copy: &mut Option<Document>,
        budget: &mut PathBudget,
        write: impl FnOnce(&mut DocumentWriter, Option<&JsonValue>) -> Result,
    ) -> Result {
        let start = tx.pending.ops.len();
        let mut writer = DocumentWriter::new(tx, key, copy.as_ref(), budget);
        write(&mut writer, copy.as_ref().map(Document::root))?;
        for op in tx.pending.ops.since(start) {
            if let Change::Json(edit) = op.decode().expect("it was just encoded").change {
                copy.get_or_insert_with(|| Document::new(JsonValue::Null))
                    .follow(&edit);
            }
        }
        Ok(())
    }

    /// Writes `new` at `path`. Nothing is emitted if the value is there already.
    pub fn set(&mut self, path: Vec<JsonStep>, site: WriteSite, new: &JsonText) -> Result {
        new.check_depth(&path)?;
        let value = &new.text[..];
        let len = new.text.len();
        match (site, path.last()) {
            (WriteSite::Existing(old), _) => match text_len(old) {
                old_len if old_len == len && to_text(old) == value => return Ok(()),
                old_len => self.resize(old_len, len)?,
            },
            (WriteSite::NewMember(object), Some(JsonStep::Member(name))) => {
                let count = self.member_count(object);
                let comma = usize::from(*count > 0);
                *count += 1;
                self.resize(0, comma + name_len(name) + len)?;
            }
            _ => self.resize(0, len)?,
        }
        self.emit(JsonEdit::Set { path, value })
    }

    /// Removes members of the object at `path`. `names` must be distinct members of `object`.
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

    /// Inserts `items` at `index` of the array at `path`, which has `len` items.
    pub fn insert(
        &mut self,
        path: Vec<JsonStep>,
        len: usize,
        index: usize,
        items: &JsonText,
    ) -> Result {
        items.check_depth(&path)?;
        self.resize(0, items.text.len() - 2 + usize::from(len > 0))?;
        let index = index as u64;
        let items = &items.text[..];
        self.emit(JsonEdit::Insert { path, index, items })
    }

    pub fn append(&mut self, path: Vec<JsonStep>, suffix: &JsonText) -> Result {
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
        let start = range.start as u64;
        let end = range.end as u64;
        self.emit(JsonEdit::Cut { path, start, end })
    }

    /// Emits an edit without checking the document's size. Callers outside this file may pass only
    /// an edit that cannot grow the document.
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

    /// Tracks the document's length, and refuses growth past the limit. A document that was written
    /// under a higher limit can still shrink.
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
