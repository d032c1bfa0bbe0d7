//! The command line's options.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgMatches, Parser, Subcommand};
use datafusion::common::{Result, config_err};

use super::output::Format;
use super::worker::WorkerArguments;
use crate::{ClusterOptions, CsvOptions, SessionOptions, parse_size};

const EXAMPLES: &str = "\
Examples:
  horizon demo
  horizon -c \"SELECT count(*) FROM 'quotes/*.parquet'\"
  horizon --table trades=trades.csv --table quotes=s3://ticks/quotes/ -c \"
      SELECT h.seconds, avg((q.bid + q.ask) / 2 - t.price)
      FROM trades t HORIZON JOIN quotes q ON (symbol) LIST (0, 1s, 1m) AS h
      ORDER BY h.seconds\"
  horizon --table t=export.csv --csv t.timestamp_format=%d/%m/%Y -f study.sql
  horizon --format csv < study.sql > result.csv

With no SQL given, a terminal gets a prompt.";

/// SQL with HORIZON JOIN and ASOF JOIN, over Parquet, CSV, JSON Lines and Arrow files.
#[derive(Parser)]
#[command(name = "horizon", bin_name = "horizon", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Run these statements (repeatable)
    #[arg(
        short = 'c',
        long = "command",
        value_name = "SQL",
        allow_hyphen_values = true
    )]
    statements: Vec<String>,

    /// Run the statements in a file (repeatable)
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Name a file, folder, glob or s3:// address (repeatable)
    #[arg(short = 't', long = "table", value_name = "NAME=PATH", value_parser = pair)]
    pub tables: Vec<(String, String)>,

    /// Settle an ambiguous CSV file, for one table or all: delimiter, skip_rows, has_header,
    /// decimal, timestamp_format or types (repeatable)
    #[arg(long, value_name = "[NAME.]OPTION=VALUE", value_parser = pair)]
    csv: Vec<(String, String)>,

    /// How to print results
    #[arg(long, global = true, default_value = "table")]
    pub format: Format,

    /// Print each statement's time on stderr
    #[arg(long)]
    pub timing: bool,

    /// Threads that run queries [default: one for each core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// Memory to use before spilling to disk, such as 512M [default: two thirds of all]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,

    /// Run large scans on these workers; HORIZON_TOKEN holds their shared secret
    #[arg(long, value_name = "URL,URL", value_delimiter = ',')]
    workers: Vec<String>,

    /// The authority that signed the workers' TLS certificates, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Generate ticks and run a markout query on them
    Demo {
        /// How many quotes to generate
        #[arg(long, default_value_t = 10_000_000, value_name = "N")]
        quotes: usize,
    },
    /// Run other shells' queries; HORIZON_TOKEN holds the secret that they must present
    Worker(WorkerArguments),
}

/// Where statements come from.
pub enum Input {
    Text(String),
    File(PathBuf),
}

impl Arguments {
    /// The `-c` and `-f` options, in the order they were given.
    pub fn inputs(&self, matches: &ArgMatches) -> Vec<Input> {
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let texts = places("statements").zip(self.statements.iter().cloned().map(Input::Text));
        let files = places("files").zip(self.files.iter().cloned().map(Input::File));
        let mut inputs: Vec<_> = texts.chain(files).collect();
        inputs.sort_by_key(|(place, _)| *place);
        inputs.into_iter().map(|(_, input)| input).collect()
    }

    pub fn session_options(&self) -> Result<SessionOptions> {
        Ok(SessionOptions {
            threads: self.threads,
            memory_limit: self.memory_limit,
            csv: self.csv_options(None)?,
            cluster: ClusterOptions {
                workers: self.workers.clone(),
                tls_ca: self.tls_ca.clone(),
            },
        })
    }

    /// The options for every file, then those for `table` alone.
    pub fn csv_options(&self, table: Option<&str>) -> Result<CsvOptions> {
        let mut options = CsvOptions::default();
        for (name, value) in self.csv.iter().filter(|(name, _)| !name.contains('.')) {
            options.set(name, value)?;
        }
        for (name, value) in &self.csv {
            match name.rsplit_once('.') {
                Some((owner, name)) if Some(owner) == table => options.set(name, value)?,
                Some((owner, _)) if self.tables.iter().all(|(name, _)| name != owner) => {
                    return config_err!("--csv {name} needs a --table named '{owner}'");
                }
                _ => {}
            }
        }
        Ok(options)
    }
}

fn pair(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write a name, then =, then its value".into()),
    }
}

fn size(text: &str) -> Result<usize, String> {
    parse_size(text).map_err(|error| error.message().into())
}
