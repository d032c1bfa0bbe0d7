//! Runs statements and prints their results.

use std::io::{self, BufRead, IsTerminal, Write};
use std::time::Instant;

use datafusion::common::{DataFusionError, TableReference};
use datafusion::logical_expr::LogicalPlan;
use datafusion_horizon::HorizonExt;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::interrupt::{self, Running};
use super::output::{Format, Output};
use super::script::{Script, Statement};
use crate::{CsvOptions, Query, Session, describe, open, wait};

/// Why the shell did not go on.
pub enum Stop {
    Failed(String),
    Interrupted,
    /// Whatever reads the results has seen enough.
    ReaderLeft,
}

impl Stop {
    /// Tells the user, and gives the exit status.
    pub fn report(self) -> u8 {
        let (message, status) = match self {
            Self::Failed(message) => (format!("error: {message}"), 1),
            Self::Interrupted => ("interrupted".into(), interrupt::STATUS),
            Self::ReaderLeft => return 0,
        };
        let _ = writeln!(io::stderr(), "{message}");
        status
    }
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(describe(&error, "", 1))
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderLeft,
            _ => Self::Failed(error.to_string()),
        }
    }
}

pub struct Runner<'a> {
    pub session: &'a Session,
    pub format: Format,
    pub timing: bool,
}

impl<'a> Runner<'a> {
    pub fn new(session: &'a Session, format: Format, timing: bool) -> Self {
        Self {
            session,
            format,
            timing,
        }
    }

    /// Makes the files at `path` the table `name`.
    pub fn register(&mut self, name: &str, path: &str, options: CsvOptions) -> Result<(), Stop> {
        let running = Running::start();
        let (state, path) = (self.session.context().state(), path.to_owned());
        let opening = (self.session).spawn(async move { open(&state, &path, &options).await });
        let table = wait(opening, || check(&running))??;
        (self.session.context()).register_table(TableReference::parse_str(name), table)?;
        Ok(())
    }

    /// Runs each statement as soon as it has been read, up to the first that fails.
    pub fn run_script(&mut self, mut reader: impl BufRead) -> Result<(), Stop> {
        let (mut script, mut line) = (Script::new(), String::new());
        reader.read_line(&mut line)?;
        line = line.trim_start_matches('\u{feff}').to_owned();
        while !line.is_empty() {
            (script.push(&line).iter()).try_for_each(|statement| self.run(statement))?;
            line.clear();
            reader.read_line(&mut line)?;
        }
        script.finish().map_or(Ok(()), |last| self.run(&last))
    }

    fn run(&mut self, statement: &Statement) -> Result<(), Stop> {
        let running = Running::start();
        let started = Instant::now();
        let failed = |error| Stop::Failed(describe(&error, &statement.sql, statement.first_line));

        let (context, sql) = (self.session.context().clone(), statement.sql.clone());
        let planning = (self.session).spawn(async move { context.horizon_sql(&sql).await });
        // `CREATE TABLE AS` does all its work here, where there is no plan to measure.
        let mut meter = Meter::default();
        let planned = wait(planning, || {
            if started.elapsed().as_secs() > 0 {
                meter.show(format!("{:.1} s", started.elapsed().as_secs_f64()));
            }
            check(&running)
        });
        let frame = planned?.map_err(failed)?;

        let returns_rows = !frame.schema().fields().is_empty()
            && !matches!(
                frame.logical_plan(),
                LogicalPlan::Copy(_) | LogicalPlan::Dml(_)
            );
        let is_plan = matches!(
            frame.logical_plan(),
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)
        );
        let mut query = Query::start(self.session, frame, || check(&running))?.map_err(failed)?;
        let mut output = returns_rows.then(|| Output::new(self.format, query.schema(), is_plan));
        let mut rows = 0;
        loop {
            let next = query.next_batch(|progress| {
                if progress.is_long() {
                    meter.show(progress.to_string());
                }
                check(&running)
            });
            let Some(batch) = next?.map_err(failed)? else {
                break;
            };
            rows += batch.num_rows() as u64;
            if let Some(output) = &mut output {
                meter.print(&output.push(&batch)?)?;
            }
        }
        drop(meter);
        if let Some(output) = output {
            Meter::default().print(&output.finish()?)?;
        }

        if self.timing {
            let milliseconds = started.elapsed().as_secs_f64() * 1e3;
            let what = match (returns_rows, rows) {
                (false, _) => "done".into(),
                (true, 1) => "1 row".into(),
                (true, _) => format!("{} rows", HumanCount(rows)),
            };
            writeln!(io::stderr(), "{what} in {milliseconds:.1} ms")?;
        }
        Ok(())
    }
}

fn check(running: &Running) -> Result<(), Stop> {
    match running.is_interrupted() {
        true => Err(Stop::Interrupted),
        false => Ok(()),
    }
}

/// The progress line on stderr, which only a terminal shows. Dropping it clears the line.
#[derive(Default)]
struct Meter(Option<ProgressBar>);

impl Meter {
    fn show(&mut self, line: String) {
        let bar = self.0.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{wide_msg}");
            ProgressBar::no_length().with_style(style.unwrap_or(ProgressStyle::default_spinner()))
        });
        bar.set_message(line);
    }

    /// Writes to stdout, out of the line's way.
    fn print(&self, text: &[u8]) -> io::Result<()> {
        let write = || {
            let mut out = io::stdout().lock();
            out.write_all(text).and_then(|()| out.flush())
        };
        match &self.0 {
            Some(bar) if !text.is_empty() && io::stdout().is_terminal() => bar.suspend(write),
            _ => write(),
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.0.iter().for_each(ProgressBar::finish_and_clear);
    }
}
