//! How far a running query has come.

use std::fmt;
use std::time::Duration;

use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};
use indicatif::HumanCount;

/// A query that ends sooner than this shows no progress.
const LONG: Duration = Duration::from_secs(1);

const BAR_CELLS: usize = 24;

/// A running query's state. It displays as one line with a bar.
pub struct Progress<'a> {
    plan: &'a dyn ExecutionPlan,
    elapsed: Duration,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(plan: &'a dyn ExecutionPlan, elapsed: Duration) -> Self {
        Self { plan, elapsed }
    }

    /// Whether the query has run long enough for its progress to be worth showing.
    pub fn is_long(&self) -> bool {
        self.elapsed >= LONG
    }
}

/// The rows that the scans under `plan` have read, and the rows that they hold, if known.
fn scanned(plan: &dyn ExecutionPlan) -> (usize, Option<usize>) {
    let children = plan.children();
    if !children.is_empty() {
        let scans = children.into_iter().map(|child| scanned(child.as_ref()));
        return scans.fold((0, Some(0)), |(read, total), scan| {
            (read + scan.0, total.zip(scan.1).map(|(a, b)| a + b))
        });
    }
    let read = plan.metrics().and_then(|metrics| metrics.output_rows());
    let total = (StatisticsContext::new()
        .compute(plan, &StatisticsArgs::new())
        .ok())
    .and_then(|statistics| statistics.num_rows.get_value().copied());
    (read.unwrap_or(0), total)
}

impl fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (read, total) = scanned(self.plan);
        let filled = match total {
            Some(total) if 0 < read && read < total => 0..read * BAR_CELLS / total + 1,
            // Nothing measures the work that is left, so a block moves to show life.
            _ => {
                let start = (self.elapsed.as_millis() / 100) as usize % BAR_CELLS;
                start..start + 3
            }
        };
        let bar: String = (0..BAR_CELLS)
            .map(|cell| if filled.contains(&cell) { '█' } else { '░' })
            .collect();
        write!(f, "{bar} {:.1} s", self.elapsed.as_secs_f64())?;
        if read > 0 {
            write!(f, ", {} rows read", HumanCount(read as u64))?;
        }
        Ok(())
    }
}
