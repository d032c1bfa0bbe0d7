//! A scan of batches in memory that keeps their order when it is split.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::DataSource;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, Partitioning};

/// Smaller tables are not worth a second partition.
const MIN_PARTITION_ROWS: usize = 8_192;

/// Batches in memory. Reading its partitions one after another always gives the table's order.
#[derive(Debug, Clone)]
pub struct MemoryScan {
    schema: SchemaRef,
    partitions: Vec<Vec<RecordBatch>>,
    /// What each partition is declared to be sorted by.
    orderings: Vec<LexOrdering>,
    /// A column checked to ascend through the whole table, without NULLs.
    checked_time: Option<usize>,
}

impl MemoryScan {
    /// A scan of `partitions`, each of which is sorted by all of `orderings`.
    pub fn new(
        schema: SchemaRef,
        partitions: Vec<Vec<RecordBatch>>,
        orderings: Vec<LexOrdering>,
    ) -> Self {
        Self {
            schema,
            partitions,
            orderings,
            checked_time: None,
        }
    }

    pub(crate) fn with_checked_time(self, checked_time: Option<usize>) -> Self {
        Self {
            checked_time,
            ..self
        }
    }

    /// The batches of each partition.
    pub fn partitions(&self) -> &[Vec<RecordBatch>] {
        &self.partitions
    }

    /// What each partition is sorted by.
    pub fn orderings(&self) -> &[LexOrdering] {
        &self.orderings
    }

    pub(super) fn checked_time(&self) -> Option<usize> {
        self.checked_time
    }

    pub(super) fn rows(&self) -> usize {
        count_rows(self.partitions.iter().flatten())
    }

    /// The table in order, in runs of `rows` rows.
    pub(super) fn runs(&self, rows: usize) -> Vec<Vec<RecordBatch>> {
        let mut runs: Vec<Vec<RecordBatch>> = Vec::new();
        let mut room = 0;
        for batch in self.partitions.iter().flatten() {
            let mut start = 0;
            while start < batch.num_rows() {
                if room == 0 {
                    runs.push(Vec::new());
                    room = rows;
                }
                let len = room.min(batch.num_rows() - start);
                let last = runs.len() - 1;
                runs[last].push(batch.slice(start, len));
                start += len;
                room -= len;
            }
        }
        runs
    }
}

fn count_rows<'a>(batches: impl IntoIterator<Item = &'a RecordBatch>) -> usize {
    batches.into_iter().map(RecordBatch::num_rows).sum()
}

impl DataSource for MemoryScan {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = futures::stream::iter(self.partitions[partition].clone().into_iter().map(Ok));
        let stream = RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches);
        Ok(make_cooperative(Box::pin(stream)))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let columns: Vec<_> = self
            .schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        write!(
            f,
            "partitions={}, rows={}, ",
            self.partitions.len(),
            self.rows()
        )?;
        write!(f, "projection=[{}]", columns.join(", "))?;
        self.orderings
            .iter()
            .try_for_each(|ordering| write!(f, ", output_ordering={ordering}"))
    }

    fn repartitioned(
        &self,
        target: usize,
        _: usize,
        _: Option<LexOrdering>,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        let count = self.partitions.len();
        // Partitions that are each sorted need not be sorted one after another.
        if count >= target || (count > 1 && !self.orderings.is_empty()) {
            return Ok(None);
        }
        let partitions = self.runs(self.rows().div_ceil(target).max(MIN_PARTITION_ROWS));
        Ok((partitions.len() > count).then(|| {
            Arc::new(Self {
                partitions,
                ..self.clone()
            }) as _
        }))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new_with_orderings(Arc::clone(&self.schema), self.orderings.clone())
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let rows =
            partition.map_or_else(|| self.rows(), |index| count_rows(&self.partitions[index]));
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema).with_num_rows(Precision::Exact(rows)),
        ))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
