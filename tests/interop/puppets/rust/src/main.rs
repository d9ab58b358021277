//! Does with the blocking Rust client what each line of JSON says. With `tokio`, with that one.

mod json;

use std::time::Duration;

use ruvio_client::redis::{self, Value};
use ruvio_client::{CacheOptions, ChangeOptions, HoldOptions, Payload, Start, hash_slot};
use serde_json::{Value as Json, json};

use crate::json::{Failure, attempt, command, event, fill, left, produce, reply, text};

const MINUTE: Duration = Duration::from_secs(60);

/// The two clients differ by `.await`, the names of the driver's methods, and how work is passed.
macro_rules! puppet {
    ($module:ident, $home:path, $query:ident, [$($async:tt)*], [$($await:tt)*], [$($work:tt)*]) => {
        mod $module {
            use $home as home;

            use super::*;

            #[derive(Default)]
            pub struct Puppet {
                client: Option<home::Client>,
                lease: Option<home::Lease>,
                stream: Option<home::ChangeStream>,
            }

            impl Puppet {
                pub $($async)* fn act(&mut self, name: &str, args: &[Json]) -> Result<Json, Failure> {
                    let word = |index: usize| args[index].as_str().unwrap();
                    match name {
                        "slot" => return Ok(json!(hash_slot(hex::decode(word(0)).unwrap()))),
                        "connect" => self.client = Some(home::connect(word(0))$($await)*?),
                        _ => {}
                    }
                    let client = self.client.as_ref().unwrap();
                    let mut link = client.redis();
                    Ok(match name {
                        "connect" => Json::Null,
                        "call" => reply(command(args).$query(&mut link)$($await)*?),
                        "pipeline" | "transaction" => {
                            let mut pipeline = redis::pipe();
                            if name == "transaction" {
                                pipeline.atomic();
                            }
                            for words in args {
                                pipeline.add_command(command(words.as_array().unwrap()));
                            }
                            reply(Value::Array(pipeline.$query(&mut link)$($await)*?))
                        }
                        "scan" => {
                            let (mut cursor, mut all) = (0, Vec::new());
                            loop {
                                let scan = redis::cmd("SCAN").cursor_arg(cursor).arg(("COUNT", 7)).take();
                                let keys: Vec<String>;
                                (cursor, keys) = scan.$query(&mut link)$($await)*?;
                                all.extend(keys);
                                if cursor == 0 {
                                    break json!(all);
                                }
                            }
                        }
                        "tour" => tour(client)$($await)*?,
                        "set_versioned" => {
                            json!(client.set_versioned(word(0), word(1), args[2].as_u64())$($await)*?)
                        }
                        "hold" => {
                            let ttl = Duration::from_millis(args[1].as_u64().unwrap());
                            let options = HoldOptions { wait: Duration::from_millis(50), holders: None };
                            json!(self.lease.insert(client.hold(word(0), ttl, options)$($await)*?).token())
                        }
                        "is_lost" => json!(self.lease.as_ref().unwrap().is_lost()),
                        "release" => json!(self.lease.take().unwrap().release()$($await)*?),
                        "idempotent" => {
                            let work = $($work)* { produce(&args[2]) };
                            text(&client.idempotent(word(0), word(1), MINUTE, work)$($await)*?)
                        }
                        "cached" => {
                            let load = $($work)* { produce(&args[1]) };
                            text(&client.cached(word(0), MINUTE, CacheOptions::default(), load)$($await)*?)
                        }
                        "changes" => {
                            let start = match word(0) {
                                "now" => Start::Now,
                                "snapshot" => Start::Snapshot,
                                position => Start::After(position.into()),
                            };
                            let options = ChangeOptions { start, payload: Payload::Values, ..Default::default() };
                            json!(self.stream.insert(client.changes(options)$($await)*?).last_position())
                        }
                        "next" => event(self.stream.as_mut().unwrap().next()$($await)*.unwrap()?),
                        _ => panic!("unknown action {name}"),
                    })
                }
            }

            $($async)* fn tour(it: &home::Client) -> Result<Json, Failure> {
                let token = it.lease("lease", MINUTE)$($await)*?;
                let mut results = vec![
                    json!(token.is_some()),
                    json!(it.lease("lease", MINUTE)$($await)*?),
                    json!(it.renew("lease", token.unwrap(), MINUTE)$($await)*?),
                    json!(it.release("lease", token.unwrap())$($await)*?),
                    json!(it.release("lease", token.unwrap())$($await)*?),
                ];
                for _ in 0..2 {
                    results.extend([
                        json!(it.semaphore("semaphore", 1, MINUTE)$($await)*?.is_some()),
                        json!(it.once("once", MINUTE)$($await)*?),
                        left(it.limit_fixed("fixed", 1, MINUTE)$($await)*?),
                        left(it.limit_sliding("sliding", 2, MINUTE)$($await)*?),
                        left(it.limit_tokens("tokens", 5, 10 * MINUTE, 3)$($await)*?),
                    ]);
                }
                results.extend([
                    attempt(it.idem_begin("idem", "print", "me", MINUTE)$($await)*?),
                    json!(it.idem_abort("idem", "print", "you")$($await)*?),
                    json!(it.idem_complete("idem", "print", "me", b"done")$($await)*?),
                    attempt(it.idem_begin("idem", "print", "you", MINUTE)$($await)*?),
                    json!(it.set_if_greater("{n}a", 5, None)$($await)*?),
                    json!(it.set_if_less("{n}a", 7, None)$($await)*?),
                    json!(it.set_if_equal("{n}a", 6, 5, Some(MINUTE))$($await)*?),
                    json!(it.incr_up_to("{n}a", 4, 10)$($await)*?),
                    json!(it.incr_up_to("{n}a", 1, 10)$($await)*?),
                    json!(it.take("{n}a", 3)$($await)*?),
                    json!(it.transfer("{n}a", "{n}b", 2, None)$($await)*?),
                    json!(it.transfer("{n}a", "{n}b", 2, Some(3))$($await)*?),
                    json!(it.delete_if_equal("{n}b", 2)$($await)*?),
                    json!(it.set_versioned("versioned", "a", None)$($await)*?),
                    json!(it.set_versioned("versioned", "b", Some(1))$($await)*?),
                ]);
                let first = it.fill_get("fill", MINUTE)$($await)*?;
                let ruvio_client::Fill::Fill { token } = first.clone() else { panic!("{first:?}") };
                results.extend([
                    fill(first),
                    fill(it.fill_get("fill", MINUTE)$($await)*?),
                    json!(it.fill_set("fill", "value", MINUTE, &token, Some(MINUTE))$($await)*?),
                    fill(it.fill_get("fill", MINUTE)$($await)*?),
                    json!(it.rpush_capped("capped", 2, &["a", "b", "c"])$($await)*?),
                    json!(it.lpush_capped("capped", 3, "d")$($await)*?),
                    (it.zpop_by_score("{z}due", 3.0, 2, Some(1.5))$($await)*?.iter())
                        .map(|(member, score)| json!([text(member), score]))
                        .collect(),
                    json!(it.zmove_due("{z}due", "{z}ready", f64::INFINITY, 5)$($await)*?),
                    json!(it.xadd_delayed("later", MINUTE, &[("a", "b")])$($await)*?.contains('-')),
                ]);
                Ok(json!(results))
            }
        }
    };
}

puppet!(blocking, ruvio_client::blocking, query, [], [], [||]);
puppet!(on_tokio, ruvio_client, query_async, [async], [.await], [async]);

fn main() {
    let uses_tokio = std::env::args().any(|word| word == "tokio");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (mut blocking, mut on_tokio) = (blocking::Puppet::default(), on_tokio::Puppet::default());
    for line in std::io::stdin().lines() {
        let request: Vec<Json> = serde_json::from_str(&line.unwrap()).unwrap();
        let (name, args) = (request[0].as_str().unwrap(), &request[1..]);
        let outcome = match uses_tokio {
            true => runtime.block_on(on_tokio.act(name, args)),
            false => blocking.act(name, args),
        };
        println!(
            "{}",
            outcome.map_or_else(|it| it.0, |value| json!({ "ok": value }))
        );
    }
}
