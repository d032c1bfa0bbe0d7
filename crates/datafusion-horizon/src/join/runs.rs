//! Sorted runs of one input, on disk or in memory, and the feed that reads them back.
//!
//! Runs are never merged row by row. Each batch's first time is noted as it is written, and
//! reading all batches in order of those times gives a feed whose watermark is the next one's.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_plan::SpillManager;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use horizon_kernels::{batch_as, concat_rows, copy_rows, sort_by_time, ticks};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::feed::{Arrival, Feed, Sweep, ordinal_schema, with_ordinals};
use super::job::{Job, task_failed};
use super::memory::{Lease, working_size};
use super::read::Chunk;

/// At this many runs, half are merged into one. Each holds a file open, and a batch of each is in
/// memory when they are read.
const MAX_RUNS: usize = 256;
/// A smaller batch costs more in overhead than in rows.
const MIN_BATCH_ROWS: usize = 16;

#[derive(Clone)]
pub(super) struct RunLayout {
    schema: SchemaRef,
    time: usize,
    sweep: Sweep,
    has_ordinals: bool,
}

impl RunLayout {
    pub fn left(job: &Job, sweep: Sweep) -> Self {
        Self {
            schema: job.left.schema(),
            time: job.spec.left_time,
            sweep,
            has_ordinals: false,
        }
    }

    pub fn right(job: &Job, table: usize, sweep: Sweep) -> Self {
        let right = &job.rights[table];
        Self {
            schema: ordinal_schema(&right.schema),
            time: right.layout.time,
            sweep,
            has_ordinals: true,
        }
    }

    fn sort_chunks(&self, chunks: Vec<Chunk>) -> Result<Sorted> {
        let batches = chunks.into_iter().map(|chunk| match self.has_ordinals {
            true => with_ordinals(&self.schema, chunk.batch(), chunk.ordinal),
            false => Ok(chunk.batch().clone()),
        });
        self.sort(batches.collect::<Result<_>>()?)
    }

    /// NULL times come first.
    fn sort(&self, mut batches: Vec<RecordBatch>) -> Result<Sorted> {
        batches.retain(|batch| batch.num_rows() > 0);
        let batch = match batches.is_empty() {
            true => RecordBatch::new_empty(Arc::clone(&self.schema)),
            false => concat_rows(&batches)?,
        };
        drop(batches);
        let times = ticks(batch.column(self.time))?;
        let places = times
            .iter()
            .map(|time| time.map_or(i64::MIN, |time| self.sweep.place(time)));
        let mut order: Vec<(i64, u32)> = places.zip(0..).collect();
        if !order.is_sorted_by_key(|&(place, _)| place) {
            sort_by_time(&mut order);
        }
        Ok(Sorted { batch, order })
    }
}

/// Rows, and the place and number of each in sweep order.
struct Sorted {
    batch: RecordBatch,
    order: Vec<(i64, u32)>,
}

fn row_numbers(order: &[(i64, u32)]) -> UInt32Array {
    UInt32Array::from_iter_values(order.iter().map(|&(_, row)| row))
}

/// A batch's first place, and its working size.
type Mark = (i64, usize);

/// Takes batches, and then `None` to finish the file. DataFusion does not export the writer's type.
type FileWriter = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

struct OpenRun {
    write: FileWriter,
    marks: Vec<Mark>,
    last: i64,
}

pub(super) struct RunWriter {
    job: Arc<Job>,
    layout: RunLayout,
    files: SpillManager,
    runs: Mutex<Vec<OpenRun>>,
}

impl RunWriter {
    pub fn new(job: &Arc<Job>, layout: RunLayout) -> Self {
        let (runtime, metrics) = (job.context.runtime_env(), job.metrics.spills.clone());
        let files = SpillManager::new(runtime, metrics, Arc::clone(&layout.schema))
            .with_compression_type(job.context.session_config().spill_compression());
        Self {
            job: Arc::clone(job),
            layout,
            files,
            runs: Mutex::default(),
        }
    }

    pub async fn write(self: &Arc<Self>, chunks: Vec<Chunk>, lease: Lease) -> Result<()> {
        let rows = chunks.iter().map(|chunk| chunk.batch().num_rows()).sum();
        let writer = Arc::clone(self);
        let write = self.job.compute(rows, move |_, workers| {
            let sorted = writer.layout.sort_chunks(chunks)?;
            let Some(&(first, _)) = sorted.order.first() else {
                return Ok(());
            };
            let mut run = writer.run_ending_by(first)?;
            writer.append(&mut run, &sorted, sorted.order.len(), || {
                Ok(workers.check()?)
            })?;
            writer.runs.lock().push(run);
            drop(lease);
            Ok(())
        });
        write.await?;
        let shortest = match &mut *self.runs.lock() {
            runs if runs.len() >= MAX_RUNS => {
                runs.sort_by_key(|run| std::cmp::Reverse(run.marks.len()));
                runs.split_off(MAX_RUNS / 2)
            }
            _ => return Ok(()),
        };
        self.merge(shortest).await
    }

    /// A run that rows from `place` on can extend, so that sorted input makes few files.
    fn run_ending_by(&self, place: i64) -> Result<OpenRun> {
        let mut runs = self.runs.lock();
        let fitting = (0..runs.len())
            .filter(|&run| runs[run].last <= place)
            .max_by_key(|&run| runs[run].last);
        if let Some(run) = fitting {
            return Ok(runs.swap_remove(run));
        }
        let mut file = self
            .files
            .create_in_progress_file("spilling a join that exceeds the memory limit")?;
        let write: FileWriter = Box::new(move |batch| match batch {
            Some(batch) => file.append_batch(batch).map(|_| None),
            None => file.finish(),
        });
        Ok(OpenRun {
            write,
            marks: Vec::new(),
            last: i64::MIN,
        })
    }

    /// The first `rows` rows of `sorted`, in batches so small that one of every run fits in a step.
    fn batches<'a>(
        &'a self,
        sorted: &'a Sorted,
        rows: usize,
    ) -> impl Iterator<Item = Result<(Mark, RecordBatch)>> {
        let row_bytes = working_size(&sorted.batch)
            .div_ceil(sorted.order.len().max(1))
            .max(1);
        let batch_rows =
            (self.job.budget.step_bytes() / (MAX_RUNS / 2) / row_bytes).max(MIN_BATCH_ROWS);
        sorted.order[..rows].chunks(batch_rows).map(move |order| {
            let columns = take_arrays(sorted.batch.columns(), &row_numbers(order), None)?;
            Ok((
                (order[0].0, order.len() * row_bytes),
                batch_as(&self.layout.schema, &columns, order.len())?,
            ))
        })
    }

    fn append(
        &self,
        run: &mut OpenRun,
        sorted: &Sorted,
        rows: usize,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        for batch in self.batches(sorted, rows) {
            check()?;
            let (mark, batch) = batch?;
            (run.write)(Some(&batch))?;
            run.marks.push(mark);
        }
        run.last = sorted.order[..rows]
            .last()
            .map_or(run.last, |&(place, _)| place);
        Ok(())
    }

    async fn merge(&self, runs: Vec<OpenRun>) -> Result<()> {
        let mut arrivals = self.close(runs)?.feed().arrivals;
        let mut run = self.run_ending_by(i64::MIN)?;
        let (mut pending, mut fresh) = (Vec::new(), 0);
        while let Some(Arrival { batch, watermark }) = arrivals.try_next().await? {
            fresh += working_size(&batch);
            pending.push(batch);
            if fresh >= self.job.budget.step_bytes() || watermark == i64::MAX {
                let sorted = self.layout.sort(std::mem::take(&mut pending))?;
                let settled = sorted
                    .order
                    .partition_point(|&(place, _)| place <= watermark);
                self.append(&mut run, &sorted, settled, || Ok(()))?;
                pending.push(copy_rows(
                    &sorted.batch,
                    &row_numbers(&sorted.order[settled..]),
                )?);
                fresh = 0;
                tokio::task::yield_now().await;
            }
        }
        self.runs.lock().push(run);
        Ok(())
    }

    fn close(&self, runs: Vec<OpenRun>) -> Result<Runs> {
        let mut closed = Vec::new();
        for mut run in runs {
            let file = (run.write)(None)?.map(|file| Place::Disk(self.files.clone(), file));
            closed.extend(file.map(|file| (file, run.marks)));
        }
        Ok(Runs(closed))
    }

    pub fn finish(&self) -> Result<Runs> {
        self.close(std::mem::take(&mut self.runs.lock()))
    }

    /// Sorts `chunks` into one run that stays in memory.
    pub async fn keep(self: &Arc<Self>, chunks: Vec<Chunk>, lease: Lease) -> Result<Runs> {
        let rows = chunks.iter().map(|chunk| chunk.batch().num_rows()).sum();
        let writer = Arc::clone(self);
        let sort = self.job.compute(rows, move |_, _| {
            let sorted = writer.layout.sort_chunks(chunks)?;
            let (marks, batches) = writer.batches(&sorted, rows).collect::<Result<_>>()?;
            Ok(Runs(vec![(Place::Memory(batches, Arc::new(lease)), marks)]))
        });
        sort.await
    }
}

/// Reads and decodes on a task of its own, while the join indexes what came before. The batches
/// are small, and about a quarter of a step of them wait.
fn read_ahead(
    mut arrivals: BoxStream<'static, Result<Arrival>>,
) -> BoxStream<'static, Result<Arrival>> {
    let (sender, receiver) = mpsc::channel(MAX_RUNS / 8);
    let task = SpawnedTask::spawn(async move {
        while let Some(arrival) = arrivals.next().await
            && sender.send(arrival).await.is_ok()
        {}
    });
    let arrivals = stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
        match receiver.recv().await {
            Some(arrival) => Ok(Some((arrival?, (receiver, task)))),
            None => task.join_unwind().await.map(|()| None).map_err(task_failed),
        }
    });
    arrivals.boxed()
}

#[derive(Clone)]
enum Place {
    Disk(SpillManager, Arc<dyn SpillFile>),
    Memory(Vec<RecordBatch>, Arc<Lease>),
}

impl Place {
    fn open(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        Ok(match self.clone() {
            Self::Disk(files, file) => files.read_spill_as_stream_unbuffered(file, None)?.boxed(),
            Self::Memory(batches, _lease) => stream::iter(batches).map(Ok).boxed(),
        })
    }
}

/// All rows of an input, which can be read any number of times.
pub(super) struct Runs(Vec<(Place, Vec<Mark>)>);

impl Runs {
    /// Each batch's mark and run, in reading order.
    fn schedule(&self) -> Vec<(Mark, usize)> {
        let runs = self.0.iter().enumerate();
        let mut marks: Vec<_> = runs
            .flat_map(|(run, (_, marks))| marks.iter().map(move |&mark| (mark, run)))
            .collect();
        marks.sort_by_key(|&((place, _), _)| place);
        marks
    }

    pub fn feed(&self) -> Feed {
        let runs: Vec<_> = self
            .0
            .iter()
            .map(|(place, _)| (place.clone(), None))
            .collect();
        let start = (runs, self.schedule().into_iter().peekable());
        let arrivals = stream::try_unfold(start, |(mut runs, mut schedule)| async move {
            let Some((_, run)) = schedule.next() else {
                return Ok(None);
            };
            let (place, reader) = &mut runs[run];
            let reader = match reader {
                Some(reader) => reader,
                None => reader.insert(place.open()?),
            };
            let batch = reader.try_next().await?.ok_or_else(|| {
                exec_datafusion_err!("A join's spill file ended early. Check the disk that holds the temporary folder")
            })?;
            let watermark = schedule.peek().map_or(i64::MAX, |&((place, _), _)| place);
            Ok(Some((Arrival { batch, watermark }, (runs, schedule))))
        });
        Feed {
            arrivals: read_ahead(arrivals.boxed()),
            live: false,
        }
    }

    /// The longest stretch of time, in ticks, that nowhere holds more than `bytes` of rows.
    pub fn longest_stretch(&self, bytes: usize) -> i128 {
        let marks = self.schedule();
        let (mut start, mut held, mut longest) = (0, 0, i128::MAX);
        for &((place, size), _) in &marks {
            held += size;
            while held > bytes {
                let (first, size) = marks[start].0;
                longest = longest.min(i128::from(place) - i128::from(first));
                (start, held) = (start + 1, held - size);
            }
        }
        longest
    }
}
