//! This client driver runs each line of JSON as a call of the Rust client. Its argument,
//! `blocking` or `tokio`, chooses the client.

mod json;

use std::time::Duration;

use ruvio_client::redis::{self, Value};
use ruvio_client::{CacheOptions, ChangeOptions, HoldOptions, Payload, Start, hash_slot};
use serde_json::{Value as Json, json};

use crate::json::{Failure, attempt, command, event, fill, left, produce, reply, text};

const MINUTE: Duration = Duration::from_secs(60);

/// The two clients differ by `.await`, the names of redis-rs's methods, and how work is passed.
macro_rules! driver {
    ($module:ident, $library:path, $query:ident, [$($async:tt)*], [$($await:tt)*], [$($work:tt)*]) => {
        mod $module {
            use $library as library;

            use super::*;

            #[derive(Default)]
            pub struct Driver {
                client: Option<library::Client>,
                lease: Option<library::Lease>,
                stream: Option<library::ChangeStream>,
            }

            impl Driver {
                pub $($async)* fn act(&mut self, name: &str, args: &[Json]) -> Result<Json, Failure> {
                    let word = |index: usize| args[index].as_str().unwrap();
                    match name {
                        "slot" => return Ok(json!(hash_slot(hex::decode(word(0)).unwrap()))),
                        "connect" => self.client = Some(library::connect(word(0))$($await)*?),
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

            $($async)* fn tour(client: &library::Client) -> Result<Json, Failure> {
                let token = client.lease("lease", MINUTE)$($await)*?;
                let mut results = vec![
                    json!(token.is_some()),
                    json!(client.lease("lease", MINUTE)$($await)*?),
                    json!(client.renew("lease", token.unwrap(), MINUTE)$($await)*?),
                    json!(client.release("lease", token.unwrap())$($await)*?),
                    json!(client.release("lease", token.unwrap())$($await)*?),
                ];
                for _ in 0..2 {
                    results.extend([
                        json!(client.semaphore("semaphore", 1, MINUTE)$($await)*?.is_some()),
                        json!(client.once("once", MINUTE)$($await)*?),
                        left(client.limit_fixed("fixed", 1, MINUTE)$($await)*?),
                        left(client.limit_sliding("sliding", 2, MINUTE)$($await)*?),
                        left(client.limit_tokens("tokens", 5, 10 * MINUTE, 3)$($await)*?),
                    ]);
                }
                results.extend([
                    attempt(client.idem_begin("idem", "print", "me", MINUTE)$($await)*?),
                    json!(client.idem_abort("idem", "print", "you")$($await)*?),
                    json!(client.idem_complete("idem", "print", "me", b"done")$($await)*?),
                    attempt(client.idem_begin("idem", "print", "you", MINUTE)$($await)*?),
                    json!(client.set_if_greater("{n}a", 5, None)$($await)*?),
                    json!(client.set_if_less("{n}a", 7, None)$($await)*?),
                    json!(client.set_if_equal("{n}a", 6, 5, Some(MINUTE))$($await)*?),
                    json!(client.incr_up_to("{n}a", 4, 10)$($await)*?),
                    json!(client.incr_up_to("{n}a", 1, 10)$($await)*?),
                    json!(client.take("{n}a", 3)$($await)*?),
                    json!(client.transfer("{n}a", "{n}b", 2, None)$($await)*?),
                    json!(client.transfer("{n}a", "{n}b", 2, Some(3))$($await)*?),
                    json!(client.delete_if_equal("{n}b", 2)$($await)*?),
                    json!(client.set_versioned("versioned", "a", None)$($await)*?),
                    json!(client.set_versioned("versioned", "b", Some(1))$($await)*?),
                ]);
                let first = client.fill_get("fill", MINUTE)$($await)*?;
                let ruvio_client::Fill::Fill { token } = first.clone() else { panic!("{first:?}") };
                results.extend([
                    fill(first),
                    fill(client.fill_get("fill", MINUTE)$($await)*?),
                    json!(client.fill_set("fill", "value", MINUTE, &token, Some(MINUTE))$($await)*?),
                    fill(client.fill_get("fill", MINUTE)$($await)*?),
                    json!(client.rpush_capped("capped", 2, &["a", "b", "c"])$($await)*?),
                    json!(client.lpush_capped("capped", 3, "d")$($await)*?),
                    client.zpop_by_score("{z}due", 3.0, 2, Some(1.5))$($await)*?
                        .iter()
                        .map(|(member, score)| json!([text(member), score]))
                        .collect(),
                    json!(client.zmove_due("{z}due", "{z}ready", f64::INFINITY, 5)$($await)*?),
                    json!(client.xadd_delayed("later", MINUTE, &[("a", "b")])$($await)*?.contains('-')),
                ]);
                Ok(json!(results))
            }
        }
    };
}

driver!(blocking, ruvio_client::blocking, query, [], [], [||]);
driver!(on_tokio, ruvio_client, query_async, [async], [.await], [async]);

fn main() {
    let uses_tokio = std::env::args().any(|word| word == "tokio");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut blocking = blocking::Driver::default();
    let mut on_tokio = on_tokio::Driver::default();
    for line in std::io::stdin().lines() {
        let request: Vec<Json> = serde_json::from_str(&line.unwrap()).unwrap();
        let (name, args) = (request[0].as_str().unwrap(), &request[1..]);
        let outcome = if uses_tokio {
            runtime.block_on(on_tokio.act(name, args))
        } else {
            blocking.act(name, args)
        };
        println!(
            "{}",
            outcome.map_or_else(|failure| failure.0, |value| json!({ "ok": value }))
        );
    }
}
