//! The cache holds one shard's compiled scripts by their SHA-1.

use std::collections::HashMap;
use std::sync::Arc;

use super::flags::{ScriptFlags, Shebang};
use super::program::Program;
use super::sandbox::Sandbox;
use super::sha::{Sha, sha1_hex};
use super::shared_scripts::{SharedScripts, UNPINNED_MAX};
use crate::commands::{CommandError, Result};
use crate::resp::excerpt;

/// The text of the unpinned scripts may take at most Lua's memory limit divided by this number,
/// which leaves most of the memory to the scripts that run.
const UNPINNED_MEMORY_DIVISOR: usize = 32;

/// The compiled scripts of one shard.
#[derive(Default)]
pub struct ScriptCache {
    /// The scripts from `SCRIPT LOAD`, which stay until `SCRIPT FLUSH`.
    pinned: HashMap<Sha, Program>,
    /// The scripts that only `EVAL` has brought. The least recently used are evicted.
    unpinned: HashMap<Sha, Unpinned>,
    uses: u64,
    /// The scripts that all shards share, on a server with several shards.
    shared: Option<Arc<SharedScripts>>,
}

struct Unpinned {
    program: Program,
    text_len: usize,
    /// The value of the cache's `uses` when the script was last used.
    last_use: u64,
}

impl ScriptCache {
    pub fn new(shared: Option<Arc<SharedScripts>>) -> Self {
        Self {
            shared,
            ..Self::default()
        }
    }

    pub fn clear(&mut self) {
        if let Some(shared) = &self.shared {
            shared.clear();
        }
        *self = Self::new(self.shared.take());
    }

    /// Finds a script that any shard has been sent.
    pub fn find(&mut self, sandbox: &Sandbox, sha: &[u8]) -> Result<Option<Program>> {
        let Ok(mut sha) = Sha::try_from(sha) else {
            return Ok(None);
        };
        sha.make_ascii_lowercase();
        if let Some(program) = self.get(sha) {
            return Ok(Some(program));
        }
        let text = self.shared.as_ref().and_then(|shared| shared.get(&sha));
        text.map(|text| self.load(sandbox, &text, false))
            .transpose()
    }

    fn get(&mut self, sha: Sha) -> Option<Program> {
        self.pinned.get(&sha).cloned().or_else(|| {
            let cached = self.unpinned.get_mut(&sha)?;
            self.uses += 1;
            cached.last_use = self.uses;
            Some(cached.program.clone())
        })
    }

    pub fn load(&mut self, sandbox: &Sandbox, text: &[u8], is_pinned: bool) -> Result<Program> {
        let name = sha1_hex(text, sandbox.check_time()).map_err(|error| sandbox.explain(&error))?;
        let sha = Sha::try_from(name.as_bytes()).expect("SHA-1 has 40 hex digits");
        let program = match self.get(sha) {
            Some(program) if !is_pinned || self.pinned.contains_key(&sha) => return Ok(program),
            Some(program) => program,
            None => compile(sandbox, text, name)?,
        };
        if is_pinned {
            sandbox.check_room(self.pinned.len() + 1)?;
            self.unpinned.remove(&sha);
            self.pinned.insert(sha, program.clone());
            return Ok(program);
        }
        if let Some(shared) = &self.shared {
            shared.add(sha, text);
        }
        let text_bytes_max = sandbox.memory_limit() / UNPINNED_MEMORY_DIVISOR;
        self.make_room(text_bytes_max.saturating_sub(text.len()));
        self.uses += 1;
        let cached = Unpinned {
            program: program.clone(),
            text_len: text.len(),
            last_use: self.uses,
        };
        self.unpinned.insert(sha, cached);
        Ok(program)
    }

    fn unpinned_text_bytes(&self) -> usize {
        self.unpinned.values().map(|cached| cached.text_len).sum()
    }

    /// Evicts unpinned scripts until there is room for another, and their texts fit
    /// `text_bytes_max`.
    fn make_room(&mut self, text_bytes_max: usize) {
        while self.unpinned.len() >= UNPINNED_MAX || self.unpinned_text_bytes() > text_bytes_max {
            let oldest = self.unpinned.values().map(|cached| cached.last_use).min();
            self.unpinned
                .retain(|_, cached| Some(cached.last_use) != oldest);
        }
    }
}

fn compile(sandbox: &Sandbox, text: &[u8], name: String) -> Result<Program> {
    let (flags, code) = match text.strip_prefix(b"#!") {
        Some(text) => read_shebang(text)?,
        None => (ScriptFlags::UNDECLARED, text),
    };
    let body = sandbox.compile(code, "user_script", "script (new function)")?;
    Ok(Program {
        body: sandbox.retain(body)?,
        name: name.into(),
        flags,
        has_parameters: false,
    })
}

fn read_shebang(text: &[u8]) -> Result<(ScriptFlags, &[u8])> {
    let refusal = |reason, word| CommandError::new(format!("ERR {reason}{}", excerpt(word)));
    let line = Shebang::split(text).ok_or(CommandError::fixed("ERR Invalid script shebang"))?;
    if line.engine != b"lua" {
        return Err(refusal(
            "Unexpected engine in script shebang: #!",
            line.engine,
        ));
    }
    let mut flags = ScriptFlags::empty();
    for option in line.options {
        let list = option
            .strip_prefix(b"flags=")
            .ok_or_else(|| refusal("Unknown lua shebang option: ", option))?;
        for word in list
            .split(|byte| *byte == b',')
            .filter(|_| !list.is_empty())
        {
            flags |= ScriptFlags::named(word)
                .ok_or_else(|| refusal("Unexpected flag in script shebang: ", word))?;
        }
    }
    Ok((flags, line.rest))
}
