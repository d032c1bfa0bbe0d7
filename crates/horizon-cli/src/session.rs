//! Builds the context and the threads that run its queries.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, config_datafusion_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::HorizonBuilderExt;
use horizon_distributed::ClusterExt;
use tokio::runtime::Runtime;

use crate::ClusterOptions;
use crate::files::{self, CsvOptions, Stores};

/// Planning recurses over the query, so workers get the stack that a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// What a front end may choose about a session.
#[derive(Debug, Clone, Default)]
pub struct SessionOptions {
    /// Threads that run queries. The default is one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Bytes that queries may hold before they spill to disk. The default is two thirds of the
    /// machine's or container's memory, which leaves room for what no operator accounts for.
    pub memory_limit: Option<usize>,
    /// How `FROM 'file.csv'` reads.
    pub csv: CsvOptions,
    /// The workers to run on, if any.
    pub cluster: ClusterOptions,
}

/// A context with the extension, file paths as tables, and threads of its own.
pub struct Session {
    context: SessionContext,
    /// Present until the session is closed or dropped.
    runtime: Option<Runtime>,
}

impl Session {
    /// Starts a session.
    pub fn new(options: SessionOptions) -> Result<Self> {
        let threads = match options.threads {
            Some(threads) => threads.get(),
            None => std::thread::available_parallelism()?.get(),
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("horizon")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;

        let mut environment = RuntimeEnvBuilder::new()
            .with_object_store_registry(Arc::new(Stores::default()))
            // A cached listing would hide the files that a folder gains during the session.
            .with_object_list_cache_limit(0)
            .with_max_temp_directory_size(u64::MAX);
        if let Some(limit) = options.memory_limit.or_else(default_memory_limit) {
            environment = environment.with_memory_limit(limit, 1.0);
        }

        let mut config = SessionConfig::new()
            .with_target_partitions(threads)
            .with_information_schema(true);
        config.options_mut().sql_parser.collect_spans = true;

        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(environment.build_arc()?)
            .with_default_features()
            .with_horizon();
        if let Some(cluster) = options.cluster.cluster()? {
            state = state.with_cluster(cluster);
        }
        Ok(Self {
            context: files::context_with_paths(state.build(), options.csv),
            runtime: Some(runtime),
        })
    }

    /// The session's tables, functions and settings.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Starts `work` on the session's threads. Dropping the returned future cancels it.
    pub fn spawn<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let _entered = self.runtime.as_ref().map(Runtime::enter);
        let task = SpawnedTask::spawn(work);
        async { (task.await).map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? }
    }

    /// Ends the session, and gives cancelled queries a moment to remove their temporary files.
    pub fn close(mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(2));
        }
    }
}

impl Drop for Session {
    /// Does not wait for the workers: one that frees a Python buffer needs the interpreter's
    /// lock, which the dropping thread may hold.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn default_memory_limit() -> Option<usize> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let container = system.cgroup_limits().map(|limits| limits.total_memory);
    let memory = (container.into_iter().chain([system.total_memory()]))
        .filter(|&bytes| bytes > 0)
        .min()?;
    usize::try_from(memory / 3 * 2).ok()
}

/// Reads a size such as `256M`, `1.5GB` or `4GiB`. The units are powers of 1,024.
pub fn parse_size(text: &str) -> Result<usize> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|&prefix| prefix == unit.trim_end_matches("ib").trim_end_matches('b'));
    (number.trim().parse::<f64>().ok().zip(power))
        .map(|(number, power)| (number * 1024_f64.powi(power as i32)) as usize)
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| {
            config_datafusion_err!("'{text}' is not a size; write one such as 512M or 8G")
        })
}
