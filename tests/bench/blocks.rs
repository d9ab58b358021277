//! This table compares the building blocks with Lua scripts that do the same on Redis or Valkey.

use std::io::{Error, Result};

use crate::contender::{Contender, Durability};
use crate::load::Load;
use crate::report::{median, print_columns, print_figures};
use crate::rows::RANDOM_KEYS;

pub const NAME: &str = "blocks";

/// Each entry is a command, an equivalent script, and the script's keys and arguments. The
/// timeouts are chosen so that nearly every call writes.
const BLOCKS: &[(&str, &str, &str)] = &[
    (
        "LEASE key:__rand_int__ 50",
        "if redis.call('EXISTS', KEYS[1]) == 1 then return false end
         local token = redis.call('INCR', KEYS[2])
         redis.call('SET', KEYS[1], token, 'PX', ARGV[1])
         return token",
        "2 key:__rand_int__ tokens 50",
    ),
    (
        "LIMIT key:__rand_int__ 100 60000",
        "local count = tonumber(redis.call('GET', KEYS[1]) or 0)
         if count >= tonumber(ARGV[1]) then return false end
         if count == 0 then redis.call('SET', KEYS[1], 1, 'PX', ARGV[2]) else redis.call('INCR', KEYS[1]) end
         return ARGV[1] - count - 1",
        "1 key:__rand_int__ 100 60000",
    ),
    (
        "IDEM key:__rand_int__ BEGIN fingerprint owner 50",
        "local found = redis.call('SET', KEYS[1], ARGV[1] .. ' ' .. ARGV[2], 'NX', 'GET', 'PX', ARGV[3])
         if not found then return {'acquired'} end
         local fingerprint, result = found:match('^(%S+) %S+ ?(.*)')
         if fingerprint ~= ARGV[1] then return {'conflict'} end
         return result == '' and {'pending'} or {'completed', result}",
        "1 key:__rand_int__ fingerprint owner 50",
    ),
];

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    let contenders = Contender::all()?;
    print_columns(&contenders);
    let durabilities = [Durability::Everysec, Durability::Always];
    let rows =
        durabilities.map(|durability| BLOCKS.iter().map(move |block| (durability, block, true)));
    // The last row has Ruvio run a script too.
    for (durability, &(command, script, arguments), is_native) in rows
        .into_iter()
        .flatten()
        .chain([(Durability::Everysec, &BLOCKS[0], false)])
    {
        let load = |command| Load {
            command,
            clients: 50,
            pipeline: 16,
        };
        let mut samples = vec![Vec::new(); contenders.len()];
        for turn in 0..rounds * contenders.len() {
            let index = (turn + turn / contenders.len()) % contenders.len();
            let server = contenders[index].start(durability)?;
            let command = if index == 0 && is_native {
                command
            } else {
                let reply = server.connect()?.call(&["SCRIPT", "LOAD", script])?;
                let sha = reply
                    .text()
                    .ok_or(Error::other("SCRIPT LOAD gave no text"))?;
                format!("EVALSHA {sha} {arguments}").leak()
            };
            samples[index].push(load(command).rate(server.address(), RANDOM_KEYS, 2.0 * scale)?);
        }
        let medians = Vec::from_iter(samples.into_iter().map(median));
        let name = format!(
            "{} {}",
            durability.name(),
            load(if is_native { command } else { "EVALSHA" })
        );
        print_figures(&name, "requests/s", &medians);
    }
    Ok(())
}
