//! What `EXPLAIN ANALYZE` shows for a join.

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricType, SpillMetrics, Time,
};
use horizon_kernels::ScanCounts;

#[derive(Debug)]
pub(super) struct JoinMetrics {
    rows_scanned_backward: Count,
    rows_scanned_forward: Count,
    relative_switches: Count,
    absolute_switches: Count,
    pub rows_read: Count,
    pub rows_kept: Count,
    pub files_read: Count,
    pub segments_read: Count,
    pub segments_pruned: Count,
    /// Each of these three is 1 if the join ran in that mode.
    pub left_held: Count,
    pub left_streamed: Count,
    pub slid: Count,
    /// 1 if a held left was merged with the right, with no index.
    pub merged: Count,
    pub peak_memory: Gauge,
    pub read_time: Time,
    pub index_time: Time,
    pub spills: SpillMetrics,
}

impl JoinMetrics {
    pub fn new(set: &ExecutionPlanMetricsSet) -> Self {
        let builder = || MetricBuilder::new(set).with_type(MetricType::Summary);
        let count = |name| builder().global_counter(name);
        Self {
            rows_scanned_backward: count("rows_scanned_backward"),
            rows_scanned_forward: count("rows_scanned_forward"),
            relative_switches: count("relative_switches"),
            absolute_switches: count("absolute_switches"),
            rows_read: count("rows_read"),
            rows_kept: count("rows_kept"),
            files_read: count("files_read"),
            segments_read: count("segments_read"),
            segments_pruned: count("segments_pruned"),
            left_held: count("left_held"),
            left_streamed: count("left_streamed"),
            slid: count("slid"),
            merged: count("merged"),
            peak_memory: builder().global_gauge("peak_memory"),
            read_time: builder().subset_time("read_time", 0),
            index_time: builder().subset_time("index_time", 0),
            spills: SpillMetrics::new(set, 0),
        }
    }

    pub fn add_scan(&self, counts: ScanCounts) {
        self.rows_scanned_backward.add(counts.backward);
        self.rows_scanned_forward.add(counts.forward);
        self.relative_switches.add(counts.relative_switches);
        self.absolute_switches.add(counts.absolute_switches);
    }
}
