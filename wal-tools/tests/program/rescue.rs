//! A running server mends its damaged or deleted files from memory, and the tools accept the result.

use std::fs;
use std::os::unix::fs::FileExt;

use super::*;

/// Returns a server whose data is all in the log, with no snapshot.
fn sample(shards: usize) -> Result<(Server, Client)> {
    let server = start(&format!("--wal-segment-bytes 16kb --shards {shards}"))?;
    let mut client = server.connect()?;
    write(&mut client, 0..400)?;
    Ok((server, client))
}

/// Writes more, kills the server, and checks that its directory has everything.
fn check_mended(server: &mut Server, client: &mut Client) -> Result<()> {
    write(client, 400..500)?;
    let lists = |server: &Server| -> Result<Vec<Reply>> {
        let mut client = server.connect()?;
        let list = |number| ask(&mut client, &format!("LRANGE list:{number} 0 -1"));
        (0..7).map(list).collect()
    };
    let expected = lists(server)?;
    let len = |list: &Reply| match list {
        Reply::Array(items) => items.len(),
        _ => 0,
    };
    assert_eq!(expected.iter().map(len).sum::<usize>(), 500);
    server.kill()?;
    assert_eq!(json(server.dir(), "verify data")["is_healthy"], true);
    server.restart()?;
    assert_eq!(lists(server)?, expected);
    Ok(())
}

fn await_rescues(server: &Server, count: usize) -> Result<()> {
    poll("the rescue", || {
        let rescues = server.log()?.matches("saved the data in memory").count();
        Ok((rescues == count).then_some(()))
    })
}

#[test]
fn a_damaged_log_is_replaced_by_a_snapshot_from_memory() -> Result<()> {
    for shards in [1, 2] {
        let (mut server, mut client) = sample(shards)?;
        for shard in 0..shards {
            let all = files(&server.dir().join(format!("data/shard-{shard}")));
            let file = fs::File::options()
                .write(true)
                .open(all.keys().next().unwrap())?;
            file.write_all_at(b"damage", 700)?;
        }
        ask(&mut client, "SAVE")?;
        await_rescues(&server, shards)?;
        check_mended(&mut server, &mut client)?;
    }
    Ok(())
}

#[test]
fn a_moved_directory_is_moved_back_or_written_anew() -> Result<()> {
    for (shards, moves_back) in [(1, true), (1, false), (2, false)] {
        let (mut server, mut client) = sample(shards)?;
        let [data, moved] = ["data", "moved"].map(|name| server.dir().join(name));
        fs::rename(&data, &moved)?;
        poll("all shards to notice", || {
            let refusals = server.log()?.matches("or send SAVE").count();
            Ok((refusals >= shards).then_some(()))
        })?;
        assert!(ask(&mut client, "SET a 1").is_err() && !data.exists());

        fs::create_dir(&data)?;
        fs::write(data.join("other"), "")?;
        let refusal = ask(&mut client, "SAVE").unwrap_err().to_string();
        assert!(refusal.contains("not empty"), "{refusal}");
        assert_eq!(files(&data).len(), 1);
        fs::remove_dir_all(&data)?;

        if moves_back {
            fs::rename(&moved, &data)?;
        } else {
            ask(&mut client, "SAVE")?;
        }
        await_rescues(&server, shards)?;
        check_mended(&mut server, &mut client)?;
    }
    Ok(())
}
