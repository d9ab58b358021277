//! Backups in an object store work as local ones do, whatever the store or another writer does.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::sync::mpsc;

use super::encryption::{assert_refused, is_encrypted};
use super::store::Store;
use super::support::minio::{ACCESS_KEY_ID, SECRET_ACCESS_KEY};
use super::support::s3_proxy::{Fault, Request};
use super::*;

const LAYOUTS: [(usize, &str); 2] = [(1, ""), (2, " --key-file key")];

/// Returns a server with a snapshot, some records after that, and a key in the file `key`.
fn sample(shards: usize) -> Result<(Server, Client)> {
    let server = start(&format!("--shards {shards} --wal-segment-bytes 16kb"))?;
    let mut client = server.connect()?;
    write(&mut client, 0..100)?;
    ask(&mut client, "SAVE")?;
    write(&mut client, 100..150)?;
    text(server.dir(), "keygen key");
    Ok((server, client))
}

/// Starts a command, and holds up its request number `step`. Returns `None` if the command
/// succeeds with fewer requests. Dropping the sender lets the request through.
fn run_until(
    store: &Store,
    command: &mut Command,
    step: usize,
) -> Result<Option<(Background, mpsc::Sender<()>)>> {
    let (arrived, arrivals) = mpsc::channel();
    let mut steps = 0..;
    store.proxy.inject(move |_| {
        if steps.next() != Some(step) {
            return Fault::None;
        }
        let (gate, opened) = mpsc::channel();
        arrived.send(gate).unwrap();
        Fault::Delay(opened)
    });
    let mut process = Background::start(command.stderr(Stdio::piped()))?;
    let gate = poll("a request or the exit", || {
        Ok(match process.0.try_wait()? {
            Some(status) => {
                assert!(status.success(), "{}", errors_of(&mut process));
                Some(None)
            }
            None => arrivals.try_recv().ok().map(Some),
        })
    })?;
    store.proxy.heal();
    Ok(gate.map(|gate| (process, gate)))
}

fn errors_of(process: &mut Background) -> String {
    let mut errors = String::new();
    let mut pipe = process.0.stderr.take().unwrap();
    pipe.read_to_string(&mut errors).unwrap();
    errors
}

fn edit_lock(store: &Store, prefix: &str, edit: impl FnOnce(&mut Value)) -> Result<()> {
    let key = format!("{prefix}/.lock");
    let mut lock = serde_json::from_slice(&store.get(&key))?;
    edit(&mut lock);
    store.put(&key, serde_json::to_vec(&lock)?);
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn every_subcommand_works_on_a_prefix_with_paged_listings() -> Result<()> {
    let store = Store::start()?;
    store.proxy.shorten_pages(2);
    for (shards, key) in LAYOUTS {
        let (mut server, mut client) = sample(shards)?;
        // The prefix needs escaping, and ends as the name of a shard's directory does.
        let prefix = format!("a+b/é/shard-{shards}");
        let backup = format!("s3://vault/{prefix}/{key}");
        for round in 2..5 {
            write(&mut client, round * 100..(round + 1) * 100)?;
            store.text(server.dir(), &format!("backup data {backup}"));
        }
        server.terminate()?;
        let dir = server.dir();
        let expected = store.digests(dir, "data");
        store.proxy.take_requests();

        assert!(
            store
                .text(dir, &format!("verify {backup}"))
                .contains("healthy")
        );
        assert!(
            store
                .text(dir, &format!("inspect {backup} --stats"))
                .contains("restorable")
        );
        assert_eq!(
            store.text(dir, &format!("dump {backup}")),
            text(dir, "dump data")
        );
        store.text(dir, &format!("restore {backup} restored"));
        assert_eq!(store.digests(dir, "restored"), expected);
        fs::remove_file(dir.join("data/shard-0/000000000001.wal"))?;
        store.run(dir, &format!("repair data --from {backup}"));
        text(dir, "verify data");
        assert_eq!(store.digests(dir, "data"), expected);
        let requests = store.proxy.take_requests();
        assert!(requests.iter().all(|request| request.method == "GET"));
        assert!(requests.iter().any(|it| it.target.contains("continuation")));

        // The objects also work as a local backup, once another program has downloaded them.
        for name in store
            .keys(&prefix)
            .iter()
            .filter(|it| !it.ends_with(".lock"))
        {
            let bytes = store.get(name);
            if key.is_empty() {
                assert!(zstd::decode_all(&bytes[..])?.starts_with(b"RUVIO"));
            } else {
                assert!(is_encrypted(&bytes), "{name}");
            }
            fs::create_dir_all(dir.join(name).parent().unwrap())?;
            fs::write(dir.join(name), bytes)?;
        }
        assert_eq!(store.digests(dir, &format!("{prefix}{key}")), expected);
    }
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn each_request_is_retried_after_each_kind_of_fault() -> Result<()> {
    let store = Store::start()?;
    let (server, _) = sample(1)?;
    let dir = server.dir();
    let expected = store.digests(dir, "data");
    let faults: [fn() -> Fault; 6] = [
        || Fault::Refuse(500, "InternalError"),
        || Fault::Refuse(503, "SlowDown"),
        || Fault::Refuse(429, "TooManyRequests"),
        || Fault::LoseReply,
        || Fault::CutReply,
        || Fault::DamageBody,
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let mut was_hit = HashMap::new();
        store.proxy.inject(move |request| {
            let was_hit = was_hit.entry(request.clone()).or_insert(false);
            *was_hit = !*was_hit;
            if *was_hit { fault() } else { Fault::None }
        });
        let backup = format!("s3://vault/{index} --key-file key");
        store.text(dir, &format!("backup data {backup}"));
        assert_eq!(store.digests(dir, &backup), expected, "{index}");
    }

    let mut stalled = Vec::new();
    store.proxy.inject(move |request| {
        if stalled.contains(&request.method) {
            return Fault::None;
        }
        stalled.push(request.method.clone());
        Fault::Stall
    });
    let mut backup = store.command(dir, "backup data s3://vault/slow");
    assert_eq!(Outcome::of(backup.env("AWS_TIMEOUT", "1s")).status, 0);
    assert_eq!(store.digests(dir, "s3://vault/slow"), expected);
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn long_files_are_uploaded_in_parts_and_read_in_ranges() -> Result<()> {
    let store = Store::start()?;
    let server = start("")?;
    let (dir, mut client) = (server.dir(), server.connect()?);
    let mut value = vec![0; 1 << 20];
    for index in 0..18 {
        fastrand::fill(&mut value);
        client.call(&[b"SET", index.to_string().as_bytes(), &value])?;
    }
    ask(&mut client, "SAVE")?;
    let mut attempts = HashMap::new();
    store.proxy.inject(move |request| {
        let attempt = attempts.entry(request.clone()).or_insert(0);
        *attempt += 1;
        match (&*request.method, *attempt) {
            _ if !request.target.contains("uploadId") => Fault::None,
            ("PUT", 1) => Fault::DamageBody,
            ("POST", 1) => Fault::LoseReply,
            _ => Fault::None,
        }
    });
    store.text(dir, "backup data s3://vault/long");
    let requests = store.proxy.take_requests();
    let third_parts = requests
        .iter()
        .filter(|it| it.target.contains("partNumber=3"));
    assert_eq!(third_parts.count(), 4, "{requests:#?}");
    let is_download = |it: &&Request| it.method == "GET" && it.target.contains("/shard-0/");
    assert_eq!(requests.iter().filter(is_download).count(), 0);

    store.text(dir, "inspect s3://vault/long");
    assert!(
        store
            .proxy
            .take_requests()
            .iter()
            .filter(is_download)
            .count()
            <= 8
    );
    store.text(dir, "verify s3://vault/long");
    store.text(dir, "restore s3://vault/long restored");
    assert_eq!(served(&dir.join("restored"))?, digest(&mut client)?);
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn requests_grow_with_what_is_new_and_not_with_what_is_stored() -> Result<()> {
    let store = Store::start()?;
    let (server, mut client) = sample(1)?;
    let dir = server.dir();
    let mut counts = Vec::new();
    for round in 0..6 {
        write(&mut client, round..round + 1)?;
        store.text(dir, "backup data s3://vault/b");
        counts.push(store.proxy.take_requests().len());
    }
    assert!(
        counts[3..].iter().all(|count| *count <= counts[2]),
        "{counts:?}"
    );

    let mut follower =
        Background::start(&mut store.command(dir, "backup data s3://vault/b --follow"))?;
    let mut reports = follower.lines();
    reports.next().unwrap();
    store.proxy.take_requests();
    write(&mut client, 0..1)?;
    let mut requests = Vec::new();
    poll("the record to be backed up", || {
        let new = store.proxy.take_requests().into_iter();
        requests.extend(
            new.map(|it| format!("{} {}", it.method, it.target.rsplit('.').next().unwrap())),
        );
        let segment = requests.iter().position(|request| request == "PUT wal");
        Ok(segment.filter(|index| requests.len() >= index + 3))
    })
    .map(|index| {
        assert_eq!(
            requests[index..index + 3],
            ["PUT wal", "PUT catalog", "PUT lock"]
        )
    })?;
    assert!(
        requests.iter().all(|it| it.starts_with("PUT")),
        "{requests:?}"
    );
    assert!(follower.terminate()?.success());
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn a_first_backup_that_is_killed_at_any_request_is_completed_by_the_next() -> Result<()> {
    let store = Store::start()?;
    let (server, _) = sample(1)?;
    let dir = server.dir();
    let expected = store.digests(dir, "data");
    for step in 0.. {
        let backup = format!("s3://vault/{step} --key-file key");
        let args = format!("backup data {backup}");
        let Some((killed, late_request)) = run_until(&store, &mut store.command(dir, &args), step)?
        else {
            assert!(step > 15);
            break;
        };
        drop(killed);
        let outcome = store.run(dir, &format!("digest {backup}"));
        let is_whole = outcome.out.contains(expected[0].as_str().unwrap());
        let says = |text| outcome.errors.contains(text);
        assert!(
            is_whole || says("is empty") || says("has not finished"),
            "{outcome:?}"
        );
        store.text(dir, &args);
        drop(late_request);
        assert_eq!(store.digests(dir, &backup), expected, "{step}");
    }
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn a_later_backup_that_is_killed_at_any_request_leaves_the_old_or_the_new_data() -> Result<()> {
    let store = Store::start()?;
    let (server, mut client) = sample(2)?;
    let dir = server.dir();
    let backup = "s3://vault/b";
    let args = format!("backup data {backup}");
    store.text(dir, &args);
    let mut old = store.digests(dir, "data");
    for step in 0.. {
        write(&mut client, 0..7)?;
        let new = store.digests(dir, "data");
        let Some((killed, late_request)) = run_until(&store, &mut store.command(dir, &args), step)?
        else {
            assert!(step > 15);
            break;
        };
        drop(killed);
        let found = store.digests(dir, backup);
        assert!(found == old || found == new, "{step}");
        store.text(dir, &args);
        drop(late_request);
        assert_eq!(store.digests(dir, backup), new, "{step}");
        old = new;
    }
    store.text(dir, &format!("verify {backup}"));
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn a_writer_that_loses_the_lock_at_any_request_does_not_harm_its_successor() -> Result<()> {
    let store = Store::start()?;
    let (server, mut client) = sample(1)?;
    let dir = server.dir();
    let args = "backup data s3://vault/b";
    store.text(dir, args);
    // With a file from a clock that was far ahead, no later writer gets higher ids from its clock.
    store.put("b/shard-0/9000000000000.wal", vec![0]);
    store.text(dir, args);
    let mut refusals = 0;
    for step in 0.. {
        write(&mut client, 0..1)?;
        let Some((mut first, gate)) = run_until(&store, &mut store.command(dir, args), step)?
        else {
            break;
        };
        edit_lock(&store, "b", |lock| lock["lease_seconds"] = 0.into())?;
        write(&mut client, 1..2)?;
        store.text(dir, args);
        let mut files = store.keys("b");
        let newest_catalog =
            |keys: &[String]| keys.iter().rfind(|it| it.ends_with(".catalog")).cloned();
        let catalog = newest_catalog(&files);
        drop(gate);
        let is_refused = !first.wait()?.success();
        let errors = errors_of(&mut first);
        let left = store.keys("b");
        // A run that had yet to take the lock is simply the next writer.
        if errors.contains("has taken the backup's lock") {
            refusals += 1;
            files.retain(|file| !left.contains(file));
            assert_eq!(files, [""; 0], "{step}");
            assert_eq!(newest_catalog(&left), catalog, "{step}");
        } else {
            assert!(!is_refused, "{step}: {errors}");
        }
        assert_eq!(
            store.digests(dir, "s3://vault/b"),
            [digest(&mut client)?],
            "{step}"
        );
    }
    assert!(refusals > 8, "{refusals}");
    store.text(dir, "verify s3://vault/b");
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn a_second_writer_is_refused_until_the_first_is_dead_or_its_lease_is_over() -> Result<()> {
    let store = Store::start()?;
    let (server, _) = sample(1)?;
    let dir = server.dir();
    let args = "backup data s3://vault/b";
    let mut follower = Background::start(&mut store.command(dir, &format!("{args} --follow")))?;
    let mut reports = follower.lines();
    reports.next().unwrap();
    let holder = format!("in use by process {} on ", follower.0.id());
    assert_refused(&store.run(dir, args), &holder);
    store.text(dir, "verify s3://vault/b");

    drop(follower);
    edit_lock(&store, "b", |lock| {
        lock["holder"]["pid_space"] = "another machine".into()
    })?;
    assert_refused(&store.run(dir, args), &holder);
    edit_lock(&store, "b", |lock| lock["lease_seconds"] = 1.into())?;
    poll("the lease to end", || {
        Ok((store.run(dir, args).status == 0).then_some(()))
    })?;

    store.proxy.inject(|_| Fault::IgnoreCondition);
    assert_refused(
        &store.run(dir, "backup data s3://vault/c"),
        "conditional writes",
    );
    assert_eq!(store.keys("c"), ["c/.lock"]);
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn a_mistake_gets_one_line_at_once_and_no_secret_is_printed() -> Result<()> {
    let store = Store::start()?;
    let (server, _) = sample(1)?;
    let dir = server.dir();
    text(dir, "keygen other");
    store.text(dir, "backup data s3://vault/secret --key-file key");
    store.text(dir, "backup data s3://vault/plain");
    let check = |command: &mut Command, cause: &str| {
        store.proxy.take_requests();
        let outcome = Outcome::of(command);
        assert_refused(&outcome, cause);
        for secret in [ACCESS_KEY_ID, SECRET_ACCESS_KEY, "hunter2"] {
            assert!(!outcome.errors.contains(secret), "{outcome:?}");
        }
        store.proxy.take_requests()
    };
    for verb in ["backup data", "inspect"] {
        for (backup, cause) in [
            ("s3://vault/secret", "it is encrypted. Give its key"),
            ("s3://vault/secret --key-file other", "with another key"),
            ("s3://vault/plain --key-file key", "it is not encrypted"),
            ("s3://absent/plain", "the bucket does not exist"),
            ("s3://me:hunter2@vault/plain", "s3://BUCKET/PREFIX"),
            ("s3://vault/../plain", "s3://BUCKET/PREFIX"),
            ("gs://vault/plain", "s3://BUCKET/PREFIX"),
        ] {
            let requests = check(&mut store.command(dir, &format!("{verb} {backup}")), cause);
            assert!(requests.iter().all(|request| request.method == "GET"));
        }
        for (name, value, cause) in [
            ("AWS_ACCESS_KEY_ID", "hunter2", "AWS_ACCESS_KEY_ID"),
            ("AWS_ACCESS_KEY_ID", "hunter2\n", "credentials"),
            ("AWS_SECRET_ACCESS_KEY", "hunter2", "AWS_SECRET_ACCESS_KEY"),
            ("AWS_SESSION_TOKEN", "hunter2", "AWS_SESSION_TOKEN"),
            ("AWS_ENDPOINT_URL", "127.0.0.1", "AWS_ENDPOINT_URL"),
        ] {
            let mut command = store.command(dir, &format!("{verb} s3://vault/plain"));
            assert!(check(command.env(name, value), cause).len() <= 1);
        }
    }
    for (args, cause) in [
        ("verify s3://vault/absent", "is empty"),
        ("backup data s3://vault", "and no backup"),
        (
            "restore s3://vault/plain s3://vault/new",
            "local file system",
        ),
        ("compact s3://vault/new", "local file system"),
        ("compact s3://vault/plain", "is a backup"),
        (
            &format!("import redis://{} s3://vault/new", server.address()),
            "local file system",
        ),
    ] {
        check(&mut store.command(dir, args), cause);
    }
    let refusal = start("--data-dir s3://vault/new").err().unwrap();
    assert!(
        refusal.to_string().contains("local file system"),
        "{refusal}"
    );

    store
        .proxy
        .inject(|_| Fault::Refuse(503, "ServiceUnavailable"));
    let mut command = store.command(dir, "inspect s3://vault/plain");
    let requests = check(
        command.env("AWS_MAX_ATTEMPTS", "3"),
        "the store is unavailable",
    );
    assert_eq!(requests.len(), 3);
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn no_catalog_follows_a_failed_upload() -> Result<()> {
    let store = Store::start()?;
    let (server, mut client) = sample(2)?;
    let dir = server.dir();
    store.text(dir, "backup data s3://vault/b");
    let old = store.digests(dir, "data");
    write(&mut client, 0..7)?;
    store.proxy.inject(|request| {
        if request.method == "PUT" && request.target.contains("/shard-1/") {
            return Fault::Refuse(403, "AccessDenied");
        }
        Fault::None
    });
    assert_refused(&store.run(dir, "backup data s3://vault/b"), "AccessDenied");
    assert_eq!(store.digests(dir, "s3://vault/b"), old);
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn the_uploaded_files_of_a_format_1_backup_restore_whole_and_can_be_added_to() -> Result<()> {
    let store = Store::start()?;
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let dir = scratch.path();
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden/v1-backup");
    support::files::copy_dir(&golden, &dir.join("v1"))?;
    for (path, bytes) in files(&dir.join("v1"))
        .into_iter()
        .filter(|it| it.0.is_file())
    {
        store.put(path.strip_prefix(dir).unwrap().to_str().unwrap(), bytes);
    }
    let expected = store.digests(dir, "v1");
    store.text(dir, "restore s3://vault/v1 restored");
    assert_eq!(store.digests(dir, "restored"), expected);
    store.text(dir, "backup restored s3://vault/v1");
    store.text(dir, "verify s3://vault/v1");
    assert_eq!(store.digests(dir, "s3://vault/v1"), expected);
    Ok(())
}

#[test]
#[ignore = "needs minio on PATH"]
fn a_changed_cut_or_missing_object_is_reported_as_damage() -> Result<()> {
    let store = Store::start()?;
    for (shards, key) in LAYOUTS {
        let (server, _) = sample(shards)?;
        let dir = server.dir();
        let verify = format!("verify s3://vault/{shards}{key}");
        store.text(dir, &format!("backup data s3://vault/{shards}{key}"));
        let names = store.keys(&shards.to_string());
        for extension in [".catalog", ".snap", ".wal"] {
            let name = names.iter().rfind(|it| it.ends_with(extension)).unwrap();
            let check = || {
                let outcome = store.run(dir, &verify);
                assert_eq!(outcome.status, 1, "{outcome:?}");
                assert!(
                    outcome.out.contains(&format!("{name} is damaged")),
                    "{outcome:?}"
                );
            };
            let bytes = store.get(name);
            let flipped = [0, 40, bytes.len() - 1].map(|offset| {
                let mut bytes = bytes.clone();
                bytes[offset] ^= 1;
                bytes
            });
            for changed in flipped
                .into_iter()
                .chain([bytes[..bytes.len() / 2].into(), Vec::new()])
            {
                store.put(name, changed);
                check();
            }
            if extension != ".catalog" {
                store.delete(name);
                check();
            }
            store.put(name, bytes);
        }
        store.text(dir, &verify);
    }
    Ok(())
}
