//! Spreads a long computation over threads, and lets its caller give up on it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::error::ArrowError;

/// How many threads a computation may use, and the flag that abandons it.
#[derive(Debug, Clone)]
pub struct Workers {
    threads: usize,
    cancelled: Arc<AtomicBool>,
}

impl Workers {
    /// Up to `threads` threads, the caller's among them.
    pub fn new(threads: usize) -> Self {
        Self {
            threads: threads.max(1),
            cancelled: Arc::default(),
        }
    }

    /// The most threads used.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Makes every computation on these workers fail at its next step.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Fails if the computation was cancelled.
    pub fn check(&self) -> Result<(), ArrowError> {
        match self.cancelled.load(Ordering::Relaxed) {
            true => Err(ArrowError::ComputeError("the query was cancelled".into())),
            false => Ok(()),
        }
    }

    /// Applies `step` to every job, and returns the results in the jobs' order.
    pub fn map<J: Send, R: Send>(
        &self,
        jobs: impl IntoIterator<Item = J>,
        step: impl Fn(J) -> Result<R, ArrowError> + Sync,
    ) -> Result<Vec<R>, ArrowError> {
        let jobs: Vec<J> = jobs.into_iter().collect();
        let mut results: Vec<_> = jobs.iter().map(|_| None).collect();
        let helpers = self.threads.min(jobs.len()).saturating_sub(1);
        let queue = Mutex::new(jobs.into_iter().zip(&mut results));
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || {
            while let Some((job, result)) = next() {
                *result = Some(self.check().and_then(|()| step(job)));
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..helpers {
                // If the system has no thread to spare, the others take its share.
                drop(std::thread::Builder::new().spawn_scoped(scope, work));
            }
            work();
        });
        results.into_iter().flatten().collect()
    }
}
