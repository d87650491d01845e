//! The flags that name a recording and its binaries.

use std::path::{Path, PathBuf};

use crate::image::Search;

/// The flags of every command that reads a recording. Flatten it into a subcommand's.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Input {
    /// The recording: a file, a directory, an archive, or - for standard input [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Where its binaries are.
    #[command(flatten)]
    pub search: Search,
    /// Accepted as perf does; ptdec never asks who owns a file
    #[arg(short, long, hide = true)]
    pub force: bool,
}

impl Input {
    /// The recording at `path`, with binaries in the usual places.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { input: Some(path.into()), ..Self::default() }
    }

    /// The path that `-i` gave. Without it, as in perf, a pipe on standard input comes before
    /// `perf.data`.
    pub fn path(&self) -> &Path {
        let default = || Path::new(if stdin_is_pipe() { "-" } else { "perf.data" });
        self.input.as_deref().unwrap_or_else(default)
    }
}

#[cfg(unix)]
fn stdin_is_pipe() -> bool {
    use std::os::{fd::AsFd, unix::fs::FileTypeExt};

    let stdin = std::io::stdin().as_fd().try_clone_to_owned().map(std::fs::File::from);
    stdin.and_then(|file| file.metadata()).is_ok_and(|metadata| metadata.file_type().is_fifo())
}

#[cfg(not(unix))]
fn stdin_is_pipe() -> bool {
    false
}
