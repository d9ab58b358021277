//! The tools must not panic on any file. The targets in `fuzz/` that make files include this module.

use std::path::Path;
use std::sync::Arc;

use ruvio::clock::TestClock;
use ruvio::testing::sim_disk::SimDisk;
use wal_tools::Tools;

pub fn run_read_only_tools(disk: &SimDisk, root: &Path) {
    let tools = Tools::on(Arc::new(disk.clone()), Box::new(TestClock::new()), 1);
    // An error is a proper answer to a damaged file. Only a panic is a fault.
    _ = tools.verify(root, true);
    _ = tools.inspect(root, true);
    _ = tools.plan_repair(root, None);
}

#[test]
fn every_seed_and_every_kept_input_passes() {
    use ruvio::testing::fuzz::{log, manifest, seeds, snapshot};
    for input in seeds::inputs("log") {
        log(&input, run_read_only_tools);
    }
    for input in seeds::inputs("snapshot") {
        snapshot(&input, run_read_only_tools);
    }
    for input in seeds::inputs("manifest") {
        manifest(&input, run_read_only_tools);
    }
}
