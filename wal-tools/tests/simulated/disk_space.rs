//! `compact` runs on a volume that has no free space.

use std::path::Path;

use ruvio::clock::TestClock;
use ruvio::testing::small_volume::{ALLOWANCE_BYTES, Server, VALUE_BYTES, key};

use super::tools_on;

#[test]
fn a_flush_frees_a_volume_on_which_no_other_deletion_fits() {
    let mut server = Server::on_volume(16 * ALLOWANCE_BYTES, 1);
    server.overwrite(0, 1500, 1500 * VALUE_BYTES);
    server.rigs[0].stop().unwrap();
    // Without its snapshot reserve, no checkpoint of the data can succeed.
    let reserve = Path::new("/srv/data/shard-0/snapshot.reserve");
    server.disk().remove_all(reserve);
    server.fill_from_outside();
    let tools = tools_on(&server.disk(), &TestClock::new());
    assert!(tools.compact(Path::new("/srv/data")).is_err());
    server.fill_from_outside();
    server.kill_and_restart();
    let mut delete = |number: &usize| {
        server.fill_from_outside();
        server.ask(&format!("DEL {}", key(0, *number))) == "1"
    };
    assert!((0..1500).find(|number| !delete(number)).is_some());

    assert_eq!(server.ask("FLUSHALL"), "OK");
    // The checkpoint that had no room before the flush is tried again after five seconds.
    for _ in 0..6 {
        server.pass_a_second();
    }
    server.overwrite(0, 5, ALLOWANCE_BYTES);
}

#[test]
fn compact_needs_no_free_space() {
    for is_stopped_cleanly in [false, true] {
        let mut server = Server::on_volume(8 * ALLOWANCE_BYTES, 1);
        server.overwrite(0, 200, 600 * VALUE_BYTES);
        assert_eq!(server.ask("SAVE"), "OK");
        server.overwrite(0, 200, 100 * VALUE_BYTES);
        if is_stopped_cleanly {
            server.rigs[0].stop().unwrap();
        }
        server.fill_from_outside();
        let disk = server.disk().after_kill();
        let tools = tools_on(&disk, &TestClock::new());
        tools.compact(Path::new("/srv/data")).unwrap();
        server.restart_on(disk);
        assert_eq!(server.set(0), "OK");
    }
}
