//! Ticks generated in process, for the criterion suites and the stream benchmark.

mod market;

pub use market::Market;
