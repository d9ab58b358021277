#![no_main]

#[path = "../../wal-tools/tests/simulated/fuzz.rs"]
mod fuzz;

libfuzzer_sys::fuzz_target!(|input: &[u8]| ruvio::testing::fuzz::manifest(
    input,
    fuzz::run_read_only_tools
));
