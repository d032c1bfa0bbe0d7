//! Turns Ctrl-C into the end of the running statement, so that it cleans up after itself.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::FutureExt;

/// The exit status of a process that SIGINT ended.
pub const STATUS: u8 = 130;

static RUNNING: AtomicBool = AtomicBool::new(false);
static PRESSED: AtomicBool = AtomicBool::new(false);

/// Starts listening, on a thread that no query can keep busy. Without a prompt to return to,
/// Ctrl-C between statements, or a second one, ends the process.
pub fn listen(has_prompt: bool) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    // The first poll installs the handler. That must happen before the line editor saves and
    // later restores whichever handler it finds.
    (runtime.block_on(async { tokio::signal::ctrl_c().now_or_never() })).transpose()?;
    std::thread::Builder::new().spawn(move || {
        while runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
            let unanswered = PRESSED.swap(true, SeqCst);
            if !has_prompt && (unanswered || !RUNNING.load(SeqCst)) {
                std::process::exit(STATUS.into());
            }
        }
    })?;
    Ok(())
}

/// Marks a statement as running for as long as it lives.
pub struct Running(());

impl Running {
    pub fn start() -> Self {
        PRESSED.store(false, SeqCst);
        RUNNING.store(true, SeqCst);
        Self(())
    }

    pub fn is_interrupted(&self) -> bool {
        PRESSED.load(SeqCst)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.store(false, SeqCst);
    }
}
