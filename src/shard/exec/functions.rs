//! Each shard compiles the stored function libraries for itself, and follows their changes.

use crate::record::DefinitionKind;
use crate::script::Engine;
use crate::shard::state::Shard;
use crate::store::Definitions;

#[cold]
pub fn new_engine(shard: &Shard) -> Box<Engine> {
    let shares_texts = shard.config().is_cluster();
    let texts = shares_texts.then(|| shard.server().script_texts.clone());
    let kill_switch = shard.context.status().kill_switch.clone();
    Box::new(Engine::new(kill_switch, texts))
}

/// Shard 0 goes by its own keyspace, which includes an open transaction, and its replies wait for
/// its log. The other shards go by what shard 0 has published.
#[inline]
fn definitions_version(shard: &Shard) -> u64 {
    match shard.index() {
        0 => shard.keyspace().definitions().version(),
        _ => shard.server().definitions.version(),
    }
}

fn with_definitions<T>(shard: &Shard, read: impl FnOnce(&Definitions) -> T) -> T {
    match shard.index() {
        0 => read(shard.keyspace().definitions()),
        _ => read(&shard.server().definitions.lock()),
    }
}

/// Brings an engine's functions in line with the stored libraries.
#[inline]
pub fn update_functions(shard: &Shard, engine: &mut Engine) {
    if !engine.has_current_functions(definitions_version(shard), shard.config()) {
        // The libraries are compiled after the lock on the shared definitions has been released.
        let outdated = with_definitions(shard, |stored| engine.take_outdated_libraries(stored));
        engine.update_libraries(outdated, shard.config());
    }
}

/// Compiles new libraries between requests, so that the first `FCALL` need not wait for all of them.
#[inline]
pub fn follow_functions(shard: &mut Shard) {
    let version = definitions_version(shard);
    if shard.exec.followed_definitions.replace(version) == Some(version) {
        return;
    }
    let has_any = || with_definitions(shard, |stored| stored.has_any(DefinitionKind::Library));
    if shard.exec.engine.is_some() || has_any() {
        let mut engine = shard
            .exec
            .engine
            .take()
            .unwrap_or_else(|| new_engine(shard));
        update_functions(shard, &mut engine);
        shard.exec.engine = Some(engine);
    }
}
