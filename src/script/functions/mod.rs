//! `FUNCTION` manages libraries of named functions, which `FCALL` runs.

mod register;
mod stored;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use mlua::LuaString;

use self::register::{CHUNK_NAME, RegisteredFunction, check_name, run_library};
use self::stored::CacheState;
pub use self::stored::StoredLibrary;
use super::flags::{ScriptFlags, Shebang};
use super::flush_mode::check_flush_mode;
use super::program::Program;
use super::sandbox::Sandbox;
use crate::commands::{Args, CommandError, FunctionVerb, Result};
use crate::config::Config;
use crate::glob::Glob;
use crate::record::{DefinitionEdit, DefinitionKind, Op, OpBuffer};
use crate::resp::{Reply, excerpt};
use crate::store::{DefinitionBody, Definitions};

const DELETED_NAMES_MAX: usize = 64;
/// All libraries are a part of every snapshot's index, which is read whole.
const CODE_BYTES_MAX: usize = 512 << 20;

/// The function libraries that one shard has compiled.
#[derive(Default)]
pub struct Functions {
    libraries: BTreeMap<Vec<u8>, Library>,
    /// The functions of all libraries, by name in lower case.
    programs: HashMap<Vec<u8>, Program>,
    /// The length of all the libraries' code.
    code_bytes: usize,
    /// Whether repeating a load or a deletion succeeds. Cluster clients send each change to every
    /// port, and each port passes it to shard 0.
    allows_repeats: bool,
    /// The names of the libraries deleted last, by which a repeated deletion is recognised.
    recently_deleted: VecDeque<Vec<u8>>,
    cache_state: CacheState,
    /// The stored libraries that this server could not compile, each with the error. They are in
    /// `libraries` too, without functions, so that they can be listed, replaced and deleted.
    failed: BTreeMap<Vec<u8>, CommandError>,
    /// The limits under which `failed` last grew. With other limits they are tried again.
    limits_at_failure: (usize, u64),
}

struct Library {
    /// The library's source. It is not a Lua string, because Lua hashes only a sample of a long
    /// string, so similar texts would collide.
    code: DefinitionBody,
    functions: Vec<RegisteredFunction>,
    /// How much Lua's memory grew while the library was loaded.
    memory_bytes: usize,
}

fn refusal<T>(text: String) -> Result<T> {
    Err(CommandError::new(format!("ERR {text}")))
}

/// Returns the settings on which it can depend whether a library compiles.
fn limits(config: &Config) -> (usize, u64) {
    (config.script_max_memory_bytes, config.script_max_time_ms)
}

fn lookup_name(function: &RegisteredFunction) -> Vec<u8> {
    function.program.name.to_ascii_lowercase().into()
}

impl Functions {
    pub fn new(allows_repeats: bool) -> Self {
        Self {
            allows_repeats,
            ..Self::default()
        }
    }

    pub fn get(&self, name: &[u8]) -> Result<Program> {
        let program = self.programs.get(&name.to_ascii_lowercase()).cloned();
        program.ok_or_else(|| match self.failed.first_key_value() {
            None => CommandError::fixed("ERR Function not found"),
            Some((library, cause)) => CommandError::new(format!(
                "ERR Function not found. The stored library '{}' could not be loaded: {cause}",
                excerpt(library)
            )),
        })
    }

    /// Whether the compiled libraries are those of this version of the definitions.
    #[inline]
    pub fn is_current(&self, version: u64, config: &Config) -> bool {
        self.cache_state.is_current(version)
            && (self.failed.is_empty() || self.limits_at_failure == limits(config))
    }

    /// Has the next `take_outdated` compare all libraries, since the definitions were replaced.
    pub fn invalidate(&mut self) {
        self.cache_state.invalidate();
    }

    /// Returns the stored state of the libraries that may be out of date, for `update`.
    pub fn take_outdated(&mut self, definitions: &Definitions) -> Vec<StoredLibrary> {
        for name in self.failed.keys() {
            self.cache_state.touch(name);
        }
        self.cache_state
            .take_outdated(definitions, self.libraries.keys())
    }

    /// Compiles and removes libraries, so that they match their stored state.
    pub fn update(&mut self, sandbox: &Sandbox, mut stored: Vec<StoredLibrary>, config: &Config) {
        let retries = self.limits_at_failure != limits(config);
        stored.retain(|(name, code)| {
            let compiled = self.libraries.get(name).map(|library| &library.code);
            compiled != code.as_ref() || (retries && self.failed.contains_key(name))
        });
        // All old versions go first, since a function can have moved from one library to another.
        for (name, _) in &stored {
            if let Err(error) = self.remove(sandbox, name) {
                tracing::warn!("cannot collect Lua's garbage: {error}");
            }
        }
        for (name, code) in stored {
            let Some(code) = code else { continue };
            let loaded = sandbox
                .begin(config)
                .and_then(|()| self.compile(sandbox, &name, code.clone()));
            if let Err(error) = loaded {
                tracing::error!(
                    "cannot load the stored function library '{}': {error}",
                    excerpt(&name).escape_debug()
                );
                self.insert(&name, code, Vec::new(), 0);
                self.failed.insert(name, error);
            }
        }
        self.limits_at_failure = limits(config);
    }

    /// Runs a subcommand of `FUNCTION`. A change is made here at once, and is also emitted into `ops`.
    /// If those are not committed, the next `update` takes the change back.
    pub fn manage(
        &mut self,
        sandbox: &Sandbox,
        verb: FunctionVerb,
        mut args: Args,
        reply: &mut Reply,
        ops: &mut OpBuffer,
    ) -> Result {
        match verb {
            FunctionVerb::Load => reply.bulk(self.load(sandbox, args, ops)?),
            FunctionVerb::List => self.list(sandbox, args, reply)?,
            FunctionVerb::Delete => {
                self.delete(sandbox, args.bytes()?, ops)?;
                reply.ok();
            }
            FunctionVerb::Flush => {
                check_flush_mode(args, "ERR FUNCTION FLUSH only supports SYNC|ASYNC option")?;
                for name in self.libraries.keys() {
                    ops.push(&Op::of_shard(
                        name,
                        DefinitionEdit::Delete(DefinitionKind::Library),
                    ));
                }
                *self = Self::new(self.allows_repeats);
                sandbox.collect_garbage()?;
                reply.ok();
            }
            FunctionVerb::Stats => self.write_stats(reply),
        }
        Ok(())
    }

    /// Runs `FUNCTION LOAD`, and returns the library's name.
    fn load<'a>(
        &mut self,
        sandbox: &Sandbox,
        mut args: Args<'a>,
        ops: &mut OpBuffer,
    ) -> Result<&'a [u8]> {
        let may_replace = args.len() > 1 && args.keyword("REPLACE");
        let first = args.bytes()?;
        let (name, code) = match args.len() {
            0 => {
                let (name, _) = read_header(first)?;
                if let Some(old) = self.libraries.get(name).filter(|_| !may_replace) {
                    if self.allows_repeats && *old.code == *first {
                        return Ok(name);
                    }
                    return refusal(format!("Library '{}' already exists", excerpt(name)));
                }
                (name, first)
            }
            1 if !may_replace => {
                let body = args.bytes()?;
                // The stored code tells the two forms apart by the header.
                if body.starts_with(b"#!") {
                    return refusal("the body of a single function cannot begin with #!".into());
                }
                (first, body)
            }
            _ => return refusal(format!("Unknown option given: {}", excerpt(first))),
        };
        self.cache_state.touch(name);
        self.compile(sandbox, name, code.into())?;
        let edit = DefinitionEdit::Set {
            kind: DefinitionKind::Library,
            body: code,
        };
        ops.push(&Op::of_shard(name, edit));
        Ok(name)
    }

    /// Compiles a library, and puts it in place of any of that name.
    fn compile(&mut self, sandbox: &Sandbox, name: &[u8], code: DefinitionBody) -> Result {
        let memory_before = sandbox.lua.used_memory();
        let functions = if code.starts_with(b"#!") {
            run_library(sandbox, read_header(&code)?.1)?
        } else {
            vec![single_function(sandbox, name, &code)?]
        };
        let replaced = self
            .libraries
            .get(name)
            .into_iter()
            .flat_map(|old| &old.functions);
        let replaced: HashSet<_> = replaced.map(lookup_name).collect();
        for function in &functions {
            let key = lookup_name(function);
            if self.programs.contains_key(&key) && !replaced.contains(&key) {
                return refusal(format!("Function {} already exists", function.program.name));
            }
        }
        let count = self.programs.len() - replaced.len() + functions.len();
        sandbox.check_room(count)?;
        let limit = sandbox.memory_limit();
        if self.code_bytes + code.len() > limit {
            return refusal(format!(
                "the libraries' code would be longer than script-max-memory-bytes, which is {limit}"
            ));
        }
        if self.code_bytes + code.len() > CODE_BYTES_MAX {
            return refusal("the libraries' code would be longer than 512 MiB".into());
        }
        let memory_bytes = sandbox.lua.used_memory().saturating_sub(memory_before);
        self.remove(sandbox, name)?;
        self.insert(name, code, functions, memory_bytes);
        Ok(())
    }

    fn insert(
        &mut self,
        name: &[u8],
        code: DefinitionBody,
        functions: Vec<RegisteredFunction>,
        memory_bytes: usize,
    ) {
        let programs = functions
            .iter()
            .map(|function| (lookup_name(function), function.program.clone()));
        self.programs.extend(programs);
        self.code_bytes += code.len();
        self.libraries.insert(
            name.into(),
            Library {
                code,
                functions,
                memory_bytes,
            },
        );
    }

    fn delete(&mut self, sandbox: &Sandbox, name: &[u8], ops: &mut OpBuffer) -> Result {
        let is_repeat = self.recently_deleted.iter().any(|deleted| deleted == name);
        self.cache_state.touch(name);
        if self.remove(sandbox, name)? {
            ops.push(&Op::of_shard(
                name,
                DefinitionEdit::Delete(DefinitionKind::Library),
            ));
        } else if !is_repeat {
            return Err(CommandError::fixed("ERR Library not found"));
        }
        if self.allows_repeats && !is_repeat {
            self.recently_deleted.truncate(DELETED_NAMES_MAX - 1);
            self.recently_deleted.push_front(name.into());
        }
        Ok(())
    }

    /// Removes a library, and returns whether it existed.
    fn remove(&mut self, sandbox: &Sandbox, name: &[u8]) -> Result<bool> {
        let Some(library) = self.libraries.remove(name) else {
            return Ok(false);
        };
        self.failed.remove(name);
        for function in library.functions {
            self.programs.remove(&lookup_name(&function));
        }
        self.code_bytes -= library.code.len();
        sandbox.release_dropped(library.memory_bytes)?;
        Ok(true)
    }

    fn list(&self, sandbox: &Sandbox, mut args: Args, reply: &mut Reply) -> Result {
        let mut pattern = None;
        let mut has_code = false;
        while !args.is_empty() {
            if !has_code && args.keyword("WITHCODE") {
                has_code = true;
            } else if pattern.is_none() && args.keyword("LIBRARYNAME") {
                let missing = CommandError::fixed("ERR library name argument was not given");
                pattern = Some(args.next().ok_or(missing)?.to_ascii_lowercase());
            } else {
                return refusal(format!("Unknown argument {}", excerpt(args.bytes()?)));
            }
        }
        let glob = Glob::new(pattern.as_deref().unwrap_or(b"*"))?;
        let libraries = self.libraries.iter();
        let listed = libraries.filter(|(name, _)| glob.matches(&name.to_ascii_lowercase()));
        reply.array(listed.clone().count());
        for (name, library) in listed {
            reply.map(3 + usize::from(has_code));
            for word in [b"library_name", &name[..], b"engine", b"LUA", b"functions"] {
                reply.bulk(word);
            }
            reply.array(library.functions.len());
            for function in &library.functions {
                write_function(sandbox, function, reply)?;
            }
            if has_code {
                reply.bulk("library_code");
                reply.bulk(&*library.code);
            }
        }
        Ok(())
    }

    fn write_stats(&self, reply: &mut Reply) {
        reply.map(2);
        reply.bulk("running_script");
        reply.null();
        reply.bulk("engines");
        reply.map(1);
        reply.bulk("LUA");
        reply.map(2);
        reply.bulk("libraries_count");
        reply.count(self.libraries.len());
        reply.bulk("functions_count");
        reply.count(self.programs.len());
    }
}

fn write_function(sandbox: &Sandbox, function: &RegisteredFunction, reply: &mut Reply) -> Result {
    let RegisteredFunction {
        program,
        description,
    } = function;
    let description = description.as_ref().map(|text| sandbox.fetch(text));
    let description = description.transpose()?;
    reply.map(3);
    for word in ["name", &program.name, "description"] {
        reply.bulk(word);
    }
    reply.bulk_or_null(description.as_ref().map(LuaString::as_bytes));
    reply.bulk("flags");
    reply.set(program.flags.words().count());
    for (word, _) in program.flags.words() {
        reply.simple(&word);
    }
    Ok(())
}

/// Compiles a function from a name and a body. The body runs as the script of an `EVAL` does.
fn single_function(sandbox: &Sandbox, name: &[u8], body: &[u8]) -> Result<RegisteredFunction> {
    let program = Program {
        name: check_name(name)?.into(),
        body: sandbox.retain(sandbox.compile(body, CHUNK_NAME, "function")?)?,
        flags: ScriptFlags::UNDECLARED,
        has_parameters: false,
    };
    Ok(RegisteredFunction {
        program,
        description: None,
    })
}

/// Returns a library's name, and its code after the first line.
fn read_header(code: &[u8]) -> Result<(&[u8], &[u8])> {
    let line = code
        .strip_prefix(b"#!")
        .ok_or(CommandError::fixed("ERR Missing library metadata"))?;
    let line = Shebang::split(line).ok_or(CommandError::fixed("ERR Invalid library metadata"))?;
    let mut name = None;
    for option in line.options {
        let Some(given) = option.strip_prefix(b"name=") else {
            return refusal(format!("Invalid metadata value given: {}", excerpt(option)));
        };
        if name.replace(given).is_some() {
            return refusal(
                "Invalid metadata value, name argument was given multiple times".into(),
            );
        }
    }
    let name = name.ok_or(CommandError::fixed("ERR Library name was not given"))?;
    check_name(name)?;
    if !line.engine.eq_ignore_ascii_case(b"lua") {
        return refusal(format!("Engine '{}' not found", excerpt(line.engine)));
    }
    Ok((name, line.rest))
}
