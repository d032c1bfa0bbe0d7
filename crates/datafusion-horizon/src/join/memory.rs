//! How a join shares out the memory limit, and its reservations in the pool.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::Gauge;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use horizon_kernels::{RightIndex, Sieve, rows_size};
use parking_lot::Mutex;

/// Larger steps of a sliding join are no faster.
const MAX_STEP_BYTES: usize = 64 << 20;
/// Listing more targets than this takes too long to be part of one frame.
const MAX_LISTED_TARGETS: usize = 1 << 22;

/// The shares add up to about two thirds of a limit, which leaves room for other operators.
#[derive(Debug)]
pub(super) struct Budget {
    account: Arc<Mutex<Account>>,
    limit: usize,
}

impl Budget {
    pub fn new(context: &TaskContext, peak: Gauge) -> Self {
        let pool = context.memory_pool();
        // A fair pool would give a spilling consumer one share among many, less than a step may need.
        let reservation = MemoryConsumer::new("HorizonJoinExec").register(pool);
        let limit = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            _ => usize::MAX,
        };
        let account = Account {
            reservation,
            used: 0,
            floor: 0,
            peak,
        };
        Self {
            account: Arc::new(Mutex::new(account)),
            limit,
        }
    }

    pub fn lease(&self) -> Lease {
        Lease {
            account: Arc::clone(&self.account),
            bytes: 0,
        }
    }

    /// Keeps room for a sliding join's steps until the join ends, if the pool has it now. An
    /// operator above would otherwise take what each step frees, since it spills only when full.
    pub fn keep_room_to_slide(&self) {
        let account = &mut *self.account.lock();
        account.floor = (6 * self.step_bytes()).saturating_add(2 * self.window_bytes());
        if account.try_use(account.used).is_err() {
            account.floor = 0;
        }
    }

    /// The most that a left, or a shared right, may cost if it is held whole.
    pub fn held_bytes(&self) -> usize {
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
        self.limit / 8
    }

    /// The most pairs in a morsel, each of which may start a group in a fused aggregate.
    pub fn morsel_pairs(&self) -> usize {
        const BYTES_PER_GROUP: usize = 64;
        self.limit / 16 / BYTES_PER_GROUP
    }

    /// What one step of a sliding join reads from a side.
    pub fn step_bytes(&self) -> usize {
        (self.limit / 16).clamp(1, MAX_STEP_BYTES)
    }
}

/// What a batch costs while it is sorted or indexed: itself, one copy, and the index.
pub(super) fn working_size(batch: &RecordBatch) -> usize {
    const BYTES_PER_ARRAY: usize = 96;
    2 * rows_size(batch)
        + batch.num_rows() * RightIndex::BYTES_PER_ROW
        + batch.num_columns() * BYTES_PER_ARRAY
}

/// An input that is held if it fits.
pub(super) enum Buffered {
    /// Without empty batches.
    Held(Vec<RecordBatch>, Lease),
    /// It does not fit. This gives what was read, and then the rest.
    Streamed(BoxStream<'static, Result<RecordBatch>>),
}

impl Buffered {
    pub async fn read(
        mut input: SendableRecordBatchStream,
        budget: &Budget,
        cost: fn(&RecordBatch) -> usize,
    ) -> Result<Self> {
        let (mut held, mut lease) = (Vec::new(), budget.lease());
        while let Some(batch) = input.try_next().await? {
            let bytes = cost(&batch);
            held.extend((batch.num_rows() > 0).then_some(batch));
            if lease.size() + bytes > budget.held_bytes() || lease.try_grow(bytes).is_err() {
                let held = stream::iter(held).map(move |batch| {
                    drop(lease.split(cost(&batch)));
                    Ok(batch)
                });
                return Ok(Self::Streamed(held.chain(input).boxed()));
            }
        }
        Ok(Self::Held(held, lease))
    }

    pub fn into_stream(self) -> BoxStream<'static, Result<RecordBatch>> {
        match self {
            Self::Held(batches, _) => stream::iter(batches).map(Ok).boxed(),
            Self::Streamed(batches) => batches,
        }
    }
}

/// The join's one reservation, which covers what its leases use and never falls below `floor`.
#[derive(Debug)]
struct Account {
    reservation: MemoryReservation,
    used: usize,
    floor: usize,
    peak: Gauge,
}

impl Account {
    fn try_use(&mut self, used: usize) -> Result<()> {
        self.reservation.try_resize(used.max(self.floor))?;
        self.used = used;
        self.peak.set_max(used);
        Ok(())
    }
}

/// Memory reserved in the pool until this is dropped.
#[derive(Debug)]
pub(super) struct Lease {
    account: Arc<Mutex<Account>>,
    bytes: usize,
}

impl Lease {
    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn try_grow(&mut self, bytes: usize) -> Result<()> {
        self.try_resize(self.bytes + bytes)
    }

    /// Shrinking cannot fail.
    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        let account = &mut *self.account.lock();
        account.try_use(account.used - self.bytes + bytes)?;
        self.bytes = bytes;
        Ok(())
    }

    /// Moves up to `bytes` into a lease of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self {
            account: Arc::clone(&self.account),
            bytes,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.try_resize(0));
    }
}
