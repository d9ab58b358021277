//! The `ruvio` server, built within this package so that its tests can start one.

fn main() -> std::process::ExitCode {
    ruvio::run()
}
