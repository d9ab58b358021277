//! `dump` reads the records that a replica has set aside when it rewound its log.

use ruvio::log::DataDir;
use ruvio::testing::rewind;

use super::*;

/// Returns a server with 100 records, and a snapshot after every fortieth.
fn with_history() -> Rig {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4096,
        ..config(Durability::Always)
    });
    for number in 1..=100 {
        rig.ask(&format!("RPUSH list:{} {number:060}", number % 7));
        if number % 40 == 0 {
            save(&mut rig);
        }
    }
    rig
}

#[test]
fn a_rewind_keeps_the_records_that_it_cuts() {
    let files = with_history().shard.log().data_dir().unwrap().files(0);
    let first_end = files.segments[0].seal.unwrap().last.sequence;
    for fork in [0, 1, first_end, first_end + 1, 40, 41, 99] {
        let mut rig = with_history();
        let mut lineage = rig.shard.log().data_dir().unwrap().manifest().lineage();
        lineage.fork(vec![fork], 0, 0);
        let disk = rig.stop().unwrap();
        let dir = DataDir::open(
            Arc::new(disk.clone()),
            DATA.as_ref(),
            1,
            7,
            rig.clock.now_ms(),
        );
        rewind(&Arc::new(dir.unwrap()), &lineage, &[fork], 5).unwrap();

        let set_aside = "/srv/data/set-aside-5/shard-0/000000000001.wal";
        let tools = tools_on(&disk.after_kill(), &rig.clock);
        let cursors = dump_cursors(&tools, set_aside, &DumpOptions::default()).unwrap();
        assert!(
            cursors
                .iter()
                .map(|cursor| cursor.sequence)
                .eq(fork + 1..=100)
        );
    }
}
