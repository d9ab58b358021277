//! The `ruvio` program chooses the allocator, and runs the server from the library.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ruvio::run()
}
