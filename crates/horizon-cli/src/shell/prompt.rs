//! The interactive prompt.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::ValueEnum;
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::DefaultHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Editor, Helper};

use super::output::Format;
use super::runner::{Runner, Stop};
use super::script::Script;

const HELP: &str = "\
End a statement with a semicolon. Tab completes; Ctrl-C stops a query; Ctrl-D leaves.

  SELECT * FROM 'trades.csv';     read a file, folder, glob or s3:// address
  SHOW TABLES;  DESCRIBE trades;  see what there is
  .format table|csv|json|jsonl    choose how results are printed
  .timing on|off                  print each statement's time, or not
  .quit                           leave";

const KEYWORDS: &str = "ANALYZE AND AS ASOF BETWEEN BY CASE CAST COPY CREATE CROSS CURRENT DESC \
    DESCRIBE DISTINCT DROP ELSE END EXPLAIN EXTERNAL FILTER FOLLOWING FROM GROUP HAVING HORIZON \
    IGNORE INSERT INTERVAL INTO JOIN LEFT LIKE LIMIT LIST LOCATION MATCH_CONDITION NOT NULL NULLS \
    ON OPTIONS OR ORDER OVER PARTITION PRECEDING QUALIFY RANGE ROWS SELECT SET SHOW STEP STORED \
    TABLE TABLES THEN TIMESTAMP TO TOLERANCE UNBOUNDED UNION USING VALUES VIEW WHEN WHERE WITH";

const HISTORY_ENTRIES: usize = 10_000;

pub fn run(mut runner: Runner<'_>) -> Result<(), Stop> {
    let failed = |error: ReadlineError| Stop::Failed(error.to_string());
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .max_history_size(HISTORY_ENTRIES)
        .map_err(failed)?;
    let mut editor = Editor::<Sql, DefaultHistory>::with_config(config.build()).map_err(failed)?;
    editor.set_helper(Some(Sql(runner.session.context().clone())));
    // The prompt works as well without a history file, so its errors are not shown.
    let history = history_path();
    let _ = history.as_ref().map(|path| editor.load_history(path));

    let version = env!("CARGO_PKG_VERSION");
    writeln!(io::stderr(), "horizon {version}. Type .help for help.")?;
    loop {
        let entry = match editor.readline("horizon> ") {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        };
        editor.add_history_entry(entry.trim()).map_err(failed)?;
        let _ = history.as_ref().map(|path| editor.append_history(path));

        let outcome = match command(&entry).as_deref() {
            None => runner.run_script(entry.as_bytes()),
            Some(["quit" | "exit" | "q"]) => return Ok(()),
            Some(words) => obey(&mut runner, words),
        };
        match outcome {
            Err(Stop::ReaderLeft) => return Ok(()),
            Err(stop) => drop(stop.report()),
            Ok(()) => {}
        }
    }
}

fn history_path() -> Option<PathBuf> {
    let chosen = std::env::var_os("HORIZON_HISTORY").map(PathBuf::from);
    chosen.or_else(|| Some(std::env::home_dir()?.join(".horizon_history")))
}

/// The words of an entry that is meant for the shell itself.
fn command(entry: &str) -> Option<Vec<&str>> {
    let entry = entry.trim().trim_end_matches(';');
    let bare = ["help", "quit", "exit"].contains(&entry).then_some(entry);
    let command = bare.or(entry.strip_prefix(['.', '\\']))?;
    Some(command.split_whitespace().collect())
}

fn obey(runner: &mut Runner<'_>, words: &[&str]) -> Result<(), Stop> {
    match words {
        ["help" | "h" | "?"] => writeln!(io::stdout(), "{HELP}")?,
        ["tables"] => runner.run_script("SHOW TABLES".as_bytes())?,
        ["timing", state @ ("on" | "off")] => runner.timing = *state == "on",
        ["format", name] => runner.format = Format::from_str(name, true).map_err(Stop::Failed)?,
        _ => return Err(Stop::Failed("no such command; .help lists them".into())),
    }
    Ok(())
}

/// Completes names, and keeps an entry open until its statement ends.
struct Sql(SessionContext);

impl Sql {
    /// Tables, their columns, and functions.
    fn names(&self) -> BTreeSet<String> {
        let state = self.0.state();
        let mut names: BTreeSet<_> = (state.scalar_functions().keys())
            .chain(state.aggregate_functions().keys())
            .chain(state.window_functions().keys())
            .cloned()
            .collect();
        let defaults = &state.config_options().catalog;
        let catalog = self.0.catalog(&defaults.default_catalog);
        if let Some(schema) = catalog.and_then(|catalog| catalog.schema(&defaults.default_schema)) {
            for name in schema.table_names() {
                if let Some(Ok(Some(table))) = schema.table(&name).now_or_never() {
                    names.extend(table.schema().fields().iter().map(|f| f.name().clone()));
                }
                names.insert(name);
            }
        }
        names
    }
}

impl Completer for Sql {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _context: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let before = &line[..cursor];
        if before.matches('\'').count() % 2 == 1 {
            return FilenameCompleter::new().complete_path(line, cursor);
        }
        let start = (before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_')).len();
        let word = &before[start..];
        let keywords = KEYWORDS
            .split(' ')
            .map(|keyword| match word.contains(char::is_uppercase) {
                true => keyword.to_owned(),
                false => keyword.to_lowercase(),
            });
        let mut names = self.names();
        names.extend(keywords);
        let fitting = (names.into_iter()).filter(|name| !word.is_empty() && name.starts_with(word));
        let pairs = fitting.map(|name| Pair {
            display: name.clone(),
            replacement: name,
        });
        Ok((start, pairs.collect()))
    }
}

impl Validator for Sql {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let mut script = Script::new();
        script.push(context.input());
        Ok(match script.finish() {
            Some(_) if command(context.input()).is_none() => ValidationResult::Incomplete,
            _ => ValidationResult::Valid(None),
        })
    }
}

impl Hinter for Sql {
    type Hint = String;
}

impl Highlighter for Sql {}

impl Helper for Sql {}
