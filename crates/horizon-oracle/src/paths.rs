//! Which code paths a run of cases took, so that a test cannot pass by missing one.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, displayable};

use crate::seeds;

/// Collects the outcomes of a run of cases.
#[derive(Default)]
pub struct Paths {
    /// One line for each plan node: its description and the names of its metrics above zero.
    nodes: BTreeSet<String>,
    failures: usize,
}

impl Paths {
    /// Notes what an executed plan did, or prints the case with its error.
    pub fn record(&mut self, case: &impl Display, outcome: Result<Arc<dyn ExecutionPlan>>) {
        match outcome {
            Ok(plan) => self.visit(plan.as_ref()),
            Err(error) => {
                self.failures += 1;
                eprintln!("{case}\n=> {error}\n");
            }
        }
    }

    fn visit(&mut self, plan: &dyn ExecutionPlan) {
        let mut line = displayable(plan).one_line().to_string();
        for metric in plan.metrics().unwrap_or_default().iter() {
            if metric.value().as_usize() > 0 {
                line += &format!(" {}", metric.value().name());
            }
        }
        self.nodes.insert(line);
        for child in plan.children() {
            self.visit(child.as_ref());
        }
    }

    /// Panics if a case failed, or if for some list of words no one node showed them all. The
    /// second check is left out where `HORIZON_SEEDS` picks the cases.
    pub fn require(&self, paths: &[&[&str]]) {
        assert_eq!(self.failures, 0, "the cases printed above failed");
        let picked = !seeds(0).is_empty();
        for words in paths {
            let shows = |node: &String| words.iter().all(|word| node.contains(word));
            assert!(
                picked || self.nodes.iter().any(shows),
                "no case took the path {words:?}"
            );
        }
    }
}
