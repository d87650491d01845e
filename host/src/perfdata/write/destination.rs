//! The file that a recording goes to.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

use crate::diagnostics::Usage;

/// An open output. A new file has mode 0600, and takes its name only when it is published, so a
/// command that fails early leaves the old one alone.
#[derive(Debug)]
pub struct Destination {
    pub(super) file: File,
    pub(super) path: PathBuf,
    pub(super) is_pipe: bool,
    staged: Option<TempPath>,
}

impl Destination {
    /// `-` is standard output. A pipe or a device is written to as it is.
    pub fn open(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot write to {}", path.display());
        if path == Path::new("-") {
            if io::stdout().is_terminal() {
                bail!(Usage("`-o -` writes binary data: send it to a pipe or a file".into()));
            }
            let file = standard_output().with_context(cannot)?;
            return Ok(Self { is_pipe: true, ..Self::from_file(file, "standard output".as_ref()) });
        }
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            let file = File::options().write(true).open(path).with_context(cannot)?;
            return Ok(Self::from_file(file, path));
        }
        // Through a link, it is the file that is replaced and kept, not the link.
        let path =
            if path.is_symlink() { path.canonicalize().with_context(cannot)? } else { path.into() };
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        if let Some(folder) = folder.filter(|folder| matches!(folder.try_exists(), Ok(false))) {
            bail!("{}: there is no folder {}", cannot(), folder.display());
        }
        let staged =
            tempfile::Builder::new().prefix(".ptdec-").tempfile_in(folder.unwrap_or(".".as_ref()));
        let (file, staged) = staged
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(cannot)?
            .into_parts();
        Ok(Self { staged: Some(staged), ..Self::from_file(file, &path) })
    }

    /// An empty file that is already open. `name` is for messages.
    pub(crate) fn from_file(mut file: File, name: &Path) -> Self {
        let is_pipe = file.stream_position().is_err();
        Self { file, path: name.to_owned(), is_pipe, staged: None }
    }

    /// Whether it takes the pipe form, and cannot be read back.
    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    /// Gives the file its name. One that had the name becomes NAME.old.
    pub(super) fn publish(&mut self) -> Result<()> {
        let Some(staged) = self.staged.take() else { return Ok(()) };
        if self.path.metadata().is_ok_and(|existing| existing.len() > 0) {
            let mut old = self.path.clone().into_os_string();
            old.push(".old");
            let cannot = || format!("cannot keep {} as {}", self.path.display(), old.display());
            fs::rename(&self.path, &old).with_context(cannot)?;
        }
        let persisted = staged.persist(&self.path).map_err(|failure| failure.error);
        persisted.with_context(|| format!("cannot create {}", self.path.display()))
    }
}

/// Unlike `Stdout`, a `File` does not look for line ends.
fn standard_output() -> io::Result<File> {
    #[cfg(unix)]
    let own = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
    #[cfg(windows)]
    let own = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned()?;
    Ok(own.into())
}
