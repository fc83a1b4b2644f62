//! The `cellcube` binary.

/// Small corrections and small queries spend a fifth of their time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cellcube::main_with(&cellcube::Functions::default())
}
