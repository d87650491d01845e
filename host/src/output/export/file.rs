//! The file that an export goes to.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use crate::diagnostics::Usage;

const BUFFER: usize = 1 << 18;

/// An output that takes its name only when it is whole: dropping it leaves an old file alone.
pub struct Target {
    out: BufWriter<Box<dyn Write + Send>>,
    path: PathBuf,
    staged: Option<TempPath>,
}

impl Target {
    /// `-` is standard output. A pipe or a device is written to as it is.
    pub fn open(path: &Path, is_binary: bool) -> Result<Self> {
        let cannot = || format!("cannot write to {}", path.display());
        if path == Path::new("-") {
            let advice = "this format is binary: name a file with -o, or send it to a pipe";
            ensure!(!(is_binary && io::stdout().is_terminal()), Usage(advice.into()));
            return Ok(Self::new(io::stdout(), "standard output".into(), None));
        }
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            let file = File::options().write(true).open(path).with_context(cannot)?;
            return Ok(Self::new(file, path.into(), None));
        }
        // Through a link, it is the file that is replaced, not the link.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let staged = tempfile::Builder::new()
            .prefix(".ptdec-")
            .make_in(folder.unwrap_or(".".as_ref()), |path| File::create_new(path));
        let (file, staged) = staged.with_context(cannot)?.into_parts();
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions()).with_context(cannot)?;
        }
        Ok(Self::new(file, path, Some(staged)))
    }

    fn new(out: impl Write + Send + 'static, path: PathBuf, staged: Option<TempPath>) -> Self {
        Self { out: BufWriter::with_capacity(BUFFER, Box::new(out)), path, staged }
    }

    /// A nameless scratch file, beside the output if that is a file: /tmp may be in memory.
    pub fn scratch(&self) -> Result<File> {
        let beside = self.staged.as_ref().and_then(|staged| staged.parent());
        let folder = beside.map_or_else(std::env::temp_dir, Path::to_owned);
        tempfile::tempfile_in(&folder)
            .with_context(|| format!("cannot make a scratch file in {}", folder.display()))
    }

    /// Gives the file its name.
    pub fn publish(mut self) -> Result<()> {
        self.flush()?;
        let Self { out, path, staged } = self;
        drop(out);
        let persisted = staged.map_or(Ok(()), |it| it.persist(&path).map_err(|it| it.error));
        persisted.with_context(|| format!("cannot create {}", path.display()))
    }

    #[cold]
    fn explain(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write to {}: {error}", self.path.display()))
    }
}

impl Write for Target {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).map_err(|error| self.explain(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|error| self.explain(error))
    }
}
