//! How a join shares out the memory limit, and its reservations in the pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::physical_plan::metrics::Gauge;
use horizon_kernels::{RightIndex, Sieve, rows_size};

/// Larger steps of a sliding join are no faster.
const MAX_STEP_BYTES: usize = 64 << 20;
/// Listing more targets than this takes too long to be part of one frame.
const MAX_LISTED_TARGETS: usize = 1 << 22;

/// The shares add up to about two thirds of a limit, which leaves room for other operators.
#[derive(Debug)]
pub(super) struct Budget {
    empty: Lease,
    limit: usize,
}

impl Budget {
    pub fn new(context: &TaskContext, peak: Gauge) -> Self {
        let pool = context.memory_pool();
        let reservation = MemoryConsumer::new("HorizonJoinExec")
            .with_can_spill(true)
            .register(pool);
        let limit = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            _ => usize::MAX,
        };
        Self {
            empty: Lease {
                reservation,
                total: Arc::default(),
                peak,
            },
            limit,
        }
    }

    pub fn lease(&self) -> Lease {
        self.empty.new_empty()
    }

    /// The most that a held left may cost.
    pub fn left_bytes(&self) -> usize {
        self.limit / 6
    }

    /// The most that the rights' stored rows may cost together.
    pub fn right_bytes(&self) -> usize {
        self.limit / 2
    }

    pub fn listed_targets(&self) -> usize {
        (self.limit / 10 / Sieve::BYTES_PER_TARGET).min(MAX_LISTED_TARGETS)
    }

    /// The most that the rows between a left row's first and last target may cost in one pass.
    pub fn window_bytes(&self) -> usize {
        self.limit / 6
    }

    /// What one step of a sliding join reads from a side. About eight steps are held at once.
    pub fn step_bytes(&self) -> usize {
        (self.limit / 12).clamp(1, MAX_STEP_BYTES)
    }
}

/// What a batch costs while it is sorted or indexed: itself, one copy, and the index.
pub(super) fn working_size(batch: &RecordBatch) -> usize {
    const BYTES_PER_ARRAY: usize = 96;
    2 * rows_size(batch)
        + batch.num_rows() * RightIndex::BYTES_PER_ROW
        + batch.num_columns() * BYTES_PER_ARRAY
}

/// Memory reserved in the pool until this is dropped.
#[derive(Debug)]
pub(super) struct Lease {
    reservation: MemoryReservation,
    /// What all of the join's leases hold.
    total: Arc<AtomicUsize>,
    peak: Gauge,
}

impl Lease {
    pub fn new_empty(&self) -> Self {
        let (total, peak) = (Arc::clone(&self.total), self.peak.clone());
        Self {
            reservation: self.reservation.new_empty(),
            total,
            peak,
        }
    }

    pub fn size(&self) -> usize {
        self.reservation.size()
    }

    pub fn try_grow(&mut self, bytes: usize) -> Result<()> {
        self.reservation.try_grow(bytes)?;
        self.peak
            .set_max(self.total.fetch_add(bytes, Relaxed) + bytes);
        Ok(())
    }

    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        match bytes.checked_sub(self.size()) {
            Some(more) => self.try_grow(more),
            None => {
                drop(self.split(self.size() - bytes));
                Ok(())
            }
        }
    }

    /// Moves up to `bytes` into a lease of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        let reservation = self.reservation.split(bytes.min(self.size()));
        Self {
            reservation,
            total: Arc::clone(&self.total),
            peak: self.peak.clone(),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.total.fetch_sub(self.size(), Relaxed);
    }
}
