//! Runs the `horizon` binary as a user would. The prompt and S3 are tested from Python.

mod cluster;
mod commands;
mod copy;
mod csv;
mod files;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

/// A scratch folder in which the shell runs.
pub struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write(name, content);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Every file and folder, hidden or not.
    fn entries(&self) -> Vec<String> {
        fn under(path: &Path) -> Vec<PathBuf> {
            let children = std::fs::read_dir(path).into_iter().flatten();
            let children = children.map(|entry| entry.unwrap().path());
            (children.flat_map(|child| [under(&child), vec![child]].concat())).collect()
        }
        let relative = |path: &PathBuf| path.strip_prefix(&self.0).unwrap().display().to_string();
        let mut names: Vec<_> = under(self.0.path()).iter().map(relative).collect();
        names.sort();
        names
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_horizon"));
        command.args(arguments).current_dir(&self.0);
        (command.stdin(Stdio::piped()).stdout(Stdio::piped())).stderr(Stdio::piped());
        command
    }

    fn pipe(&self, arguments: &[&str], input: &str) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        (child.stdin.take().unwrap().write_all(input.as_bytes())).unwrap();
        child.wait_with_output().unwrap()
    }

    /// The stdout of a run that succeeds.
    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        let output = self.pipe(arguments, "");
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout)
    }

    /// The stderr of a run that fails.
    #[track_caller]
    fn fail(&self, arguments: &[&str]) -> String {
        let output = self.pipe(arguments, "");
        assert_eq!(output.status.code(), Some(1), "{}", text(&output.stdout));
        text(&output.stderr)
    }

    #[track_caller]
    fn csv(&self, sql: &str) -> String {
        self.run(&["--format", "csv", "-c", sql])
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "no {part:?} in: {message}");
    }
}
