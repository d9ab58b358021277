//! A backup goes from a server on the network to an object store, and is looked after there.

use std::io::{BufRead, BufReader};

use super::network::{digests, start_on_fixed_ports};
use super::store::Store;
use super::support::s3_proxy::Fault;
use super::*;

const BACKUP: &str = "s3://vault/b --key-file key";

fn await_backup(store: &Store, server: &Server, shards: u16) -> Result<()> {
    let expected = digests(server, shards)?;
    poll("the backup to catch up", || {
        let out = store.run(server.dir(), &format!("digest {BACKUP}")).out;
        Ok(expected.iter().all(|it| out.contains(it)).then_some(()))
    })
}

#[test]
#[ignore = "needs minio on PATH"]
fn following_outlasts_an_outage_of_the_store_without_a_gap() -> Result<()> {
    for shards in [1, 2] {
        let store = Store::start()?;
        let (server, _ports) = start_on_fixed_ports(shards, NO_RETENTION)?;
        let (dir, mut client) = (server.dir(), server.connect()?);
        text(dir, "keygen key");
        let args = format!("backup redis://{} {BACKUP} --follow", server.address());
        let mut command = store.command(dir, &args);
        command.env("AWS_MAX_ATTEMPTS", "2").stderr(Stdio::piped());
        let mut follower = Background::start(&mut command)?;
        let mut reports = follower.lines();
        let mut warnings = BufReader::new(follower.0.stderr.take().unwrap()).lines();
        reports.next().unwrap();

        let faults: [fn() -> Fault; 2] = [|| Fault::Disconnect, || Fault::Refuse(503, "SlowDown")];
        for fault in faults {
            store.proxy.inject(move |_| fault());
            store.proxy.take_requests();
            write(&mut client, 0..10)?;
            // Repeated listings show that the tool has given up a run, and is opening the backup.
            let mut listings = 0;
            poll("the tool to start again", || {
                let requests = store.proxy.take_requests();
                listings += requests.iter().filter(|it| it.is_listing()).count();
                Ok((listings > 4).then_some(()))
            })?;
            // Without the backup's consumer, these checkpoints would delete the log that it lacks.
            for round in 0..3 {
                write(&mut client, round * 400..(round + 1) * 400)?;
                ask(&mut client, "SAVE")?;
            }
            store.proxy.heal();
            await_backup(&store, &server, shards)?;
        }
        assert!(warnings.any(|line| line.unwrap().ends_with("Trying again")));
        assert!(follower.terminate()?.success());
        store.text(dir, &format!("verify {BACKUP}"));
    }
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn following_an_idle_server_makes_hardly_any_requests() -> Result<()> {
    let store = Store::start()?;
    let (server, _ports) = start_on_fixed_ports(2, "")?;
    write(&mut server.connect()?, 0..10)?;
    let address = server.address();
    let args = format!("backup redis://{address} s3://vault/b");
    store.text(server.dir(), &args);
    let args = format!("{args} --follow --interval 100ms");
    let mut follower = Background::start(&mut store.command(server.dir(), &args))?;
    let mut reports = follower.lines();
    reports.next().unwrap();
    store.proxy.take_requests();
    let start = std::time::Instant::now();
    std::thread::sleep(std::time::Duration::from_secs(3));
    // There have been dozens of runs. A catalog takes three requests, and one is due every 30 s.
    let requests = store.proxy.take_requests().len() as u64;
    assert!(
        requests <= 3 * (1 + start.elapsed().as_secs() / 30),
        "{requests}"
    );
    assert!(follower.terminate()?.success());
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn a_backup_in_a_store_is_mended_and_copied_back() -> Result<()> {
    for shards in [1, 2] {
        let store = Store::start()?;
        let (server, _ports) = start_on_fixed_ports(shards, "")?;
        let (dir, source) = (server.dir(), format!("redis://{}", server.address()));
        text(dir, "keygen key");
        for round in 0..2 {
            write(&mut server.connect()?, round * 50..(round + 1) * 50)?;
            store.text(dir, &format!("backup {source} {BACKUP}"));
        }
        for (extension, how) in [
            (".catalog", "--apply"),
            (".wal", &format!("--from {source}")),
        ] {
            let names = store.keys("b");
            let name = names.iter().rfind(|it| it.ends_with(extension)).unwrap();
            let mut bytes = store.get(name);
            *bytes.last_mut().unwrap() ^= 1;
            store.put(name, bytes);
            assert_eq!(store.run(dir, &format!("verify {BACKUP}")).status, 1);
            let repaired = store.run(dir, &format!("repair {BACKUP} {how}"));
            assert_eq!(repaired.status, 0, "{repaired:?}");
            store.text(dir, &format!("verify {BACKUP}"));
        }
        store.text(dir, "backup s3://vault/b local --source-key-file key");
        assert_eq!(store.digests(dir, "local"), digests(&server, shards)?);
    }
    Ok(())
}
