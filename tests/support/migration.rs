//! This helper migrates slots between the shards of a real server.

use std::collections::BTreeMap;
use std::io::{Error, Result};
use std::time::Duration;

use super::client::{Client, Reply};
use super::server::poll;

/// Runs `RUVIO MOVESLOTS`, waits until the migration is done, and returns its status.
pub fn move_slots(client: &mut Client, slots: &str, to: u16) -> Result<BTreeMap<String, String>> {
    let reply = client.call(&["RUVIO", "MOVESLOTS", slots, &to.to_string()])?;
    if reply != Reply::ok() {
        return Err(Error::other(format!(
            "the migration was refused: {reply:?}"
        )));
    }
    poll("the migration to end", || {
        std::thread::sleep(Duration::from_millis(5));
        let Reply::Array(pairs) = client.call(&["RUVIO", "MOVESLOTS", "STATUS"])? else {
            return Err(Error::other("the status is not an array"));
        };
        let text = |reply: &Reply| reply.text().unwrap_or_default().to_string();
        let status =
            BTreeMap::from_iter(pairs.chunks(2).map(|pair| (text(&pair[0]), text(&pair[1]))));
        match status.get("error") {
            Some(error) => Err(Error::other(error.clone())),
            None => Ok((status["state"] == "done").then_some(status)),
        }
    })
}
