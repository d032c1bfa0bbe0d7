//! The `horizon` command line.

mod arguments;
mod demo;
mod interrupt;
mod output;
mod prompt;
mod runner;
mod script;
mod table;
mod worker;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal};

use clap::{CommandFactory, FromArgMatches};

use self::arguments::{Arguments, Command, Input};
use self::runner::{Runner, Stop};
pub use self::table::Preview;
use crate::Session;

/// Runs the shell with a process's arguments, and gives its exit status.
pub fn run_shell(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let parsed = (Arguments::command().try_get_matches_from(arguments)).and_then(|matches| {
        let arguments = Arguments::from_arg_matches(&matches)?;
        Ok((arguments.inputs(&matches), arguments))
    });
    let (inputs, arguments) = match parsed {
        Ok(parsed) => parsed,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let outcome = match arguments.session_options().and_then(Session::new) {
        Ok(session) => {
            let outcome = run(&session, &arguments, inputs);
            session.close();
            outcome
        }
        Err(error) => Err(error.into()),
    };
    outcome.map_or_else(Stop::report, |()| 0)
}

fn run(session: &Session, arguments: &Arguments, inputs: Vec<Input>) -> Result<(), Stop> {
    let interactive = inputs.is_empty() && arguments.command.is_none() && io::stdin().is_terminal();
    interrupt::listen(interactive)?;
    let mut runner = Runner::new(session, arguments.format, arguments.timing || interactive);
    for (name, path) in &arguments.tables {
        runner.register(name, path, arguments.csv_options(Some(name))?)?;
    }

    if let Some(command) = &arguments.command {
        return match command {
            Command::Demo { quotes } => demo::run(runner, *quotes),
            Command::Worker(worker) => {
                Ok(worker::run(session, worker, arguments.tls_ca.as_deref())?)
            }
        };
    }
    if interactive {
        return prompt::run(runner);
    }
    if inputs.is_empty() {
        return runner.run_script(io::stdin().lock());
    }
    inputs.into_iter().try_for_each(|input| match input {
        Input::Text(sql) => runner.run_script(sql.as_bytes()),
        Input::File(path) => match File::open(&path) {
            Ok(file) => runner.run_script(BufReader::new(file)),
            Err(error) => Err(Stop::Failed(format!(
                "cannot read '{}': {error}",
                path.display()
            ))),
        },
    })
}
