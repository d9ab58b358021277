//! Compiled scripts, by SHA-1.

use std::collections::HashMap;
use std::sync::Arc;

use super::flags::Shebang;
use super::libraries::CheckTime;
use super::{Program, Sandbox, ScriptFlags, SharedScripts};
use crate::commands::{CommandError, Result};
use crate::resp::excerpt;

/// How many scripts are kept that only `EVAL` has brought. Some programs make a new one each time.
pub const UNPINNED_MAX: usize = 500;

pub type Sha = [u8; 40];

#[derive(Default)]
pub struct Cache {
    /// From `SCRIPT LOAD`.
    pinned: HashMap<Sha, Program>,
    unpinned: HashMap<Sha, Unpinned>,
    uses: u64,
    /// Where there are other shards.
    texts: Option<Arc<SharedScripts>>,
}

struct Unpinned {
    program: Program,
    text_len: usize,
    /// The value of `uses` then.
    last_use: u64,
}

impl Cache {
    pub fn new(texts: Option<Arc<SharedScripts>>) -> Self {
        Self {
            texts,
            ..Self::default()
        }
    }

    pub fn clear(&mut self) {
        self.texts.iter().for_each(|texts| texts.clear());
        *self = Self::new(self.texts.take());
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
        let text = self.texts.as_ref().and_then(|texts| texts.get(&sha));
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
        self.texts.iter().for_each(|texts| texts.add(sha, text));
        // They must leave most of Lua's memory to the scripts that run.
        self.make_room((sandbox.memory_limit() / 32).saturating_sub(text.len()));
        self.uses += 1;
        let cached = Unpinned {
            program: program.clone(),
            text_len: text.len(),
            last_use: self.uses,
        };
        self.unpinned.insert(sha, cached);
        Ok(program)
    }

    fn make_room(&mut self, text_bytes_max: usize) {
        while self.unpinned.len() >= UNPINNED_MAX
            || self
                .unpinned
                .values()
                .map(|cached| cached.text_len)
                .sum::<usize>()
                > text_bytes_max
        {
            let oldest = self.unpinned.values().map(|cached| cached.last_use).min();
            self.unpinned
                .retain(|_, cached| Some(cached.last_use) != oldest);
        }
    }
}

pub fn sha1_hex(text: &[u8], check_time: &CheckTime) -> mlua::Result<String> {
    let mut hasher = sha1_smol::Sha1::new();
    for chunk in text.chunks(64 << 10) {
        check_time()?;
        hasher.update(chunk);
    }
    Ok(hasher.digest().to_string())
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
        let list = (option.strip_prefix(b"flags="))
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
