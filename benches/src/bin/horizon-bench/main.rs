//! Times one query on datafusion-horizon, by hand or for the comparison harness.

mod load;
mod run;
mod tables;

use std::io::stdin;
use std::path::PathBuf;
use std::process::ExitCode;

use arrow::util::pretty::print_batches;
use clap::Parser;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;

use crate::run::{Bench, Request};
use crate::tables::Tables;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Times a query from its SQL text to its last row.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    tables: Tables,
    #[command(flatten)]
    request: Request,
    /// Read the query from a file.
    #[arg(long, conflicts_with = "sql")]
    file: Option<PathBuf>,
    /// Worker threads and partitions [default: all cores].
    #[arg(long)]
    threads: Option<usize>,
    /// The size of the memory pool, such as 256M.
    #[arg(long, value_parser = |text: &str| SessionContext::parse_capacity_limit("memory", text))]
    memory_limit: Option<usize>,
    /// How many times to run the query.
    #[arg(long, default_value_t = 5)]
    repeats: usize,
    /// Print EXPLAIN ANALYZE afterwards.
    #[arg(long)]
    explain: bool,
    /// Print `ready`, then answer each line of JSON on stdin with one on stdout.
    #[arg(long)]
    serve: bool,
}

fn main() -> ExitCode {
    match execute(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn execute(arguments: Arguments) -> Result<()> {
    let threads = match arguments.threads {
        Some(threads) => threads,
        None => std::thread::available_parallelism()?.get(),
    };
    let bench = Bench::new(&arguments.tables, threads, arguments.memory_limit)?;
    if arguments.serve {
        return serve(&bench);
    }
    let mut request = arguments.request;
    if let Some(file) = arguments.file {
        request.sql = std::fs::read_to_string(file)?;
    }
    for _ in 0..arguments.repeats {
        let outcome = bench.run(&request)?;
        println!("{:10.2} ms  {} rows", outcome.seconds * 1e3, outcome.rows);
    }
    if let Some(peak) = peak_resident_memory() {
        println!("peak resident memory: {peak}");
    }
    if arguments.explain {
        print_batches(&bench.explain_analyze(&request)?)?;
    }
    Ok(())
}

fn serve(bench: &Bench) -> Result<()> {
    let external = |error| DataFusionError::External(Box::new(error));
    println!("ready");
    for line in stdin().lines() {
        let request = serde_json::from_str(&line?).map_err(external)?;
        let outcome = bench.run(&request).map_err(|error| error.to_string());
        println!("{}", serde_json::to_string(&outcome).map_err(external)?);
    }
    Ok(())
}

/// Known on Linux only.
fn peak_resident_memory() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().to_owned())
}
