//! The `horizon` command.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    horizon_cli::run_shell(std::env::args_os()).into()
}
