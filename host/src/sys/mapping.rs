//! Files mapped into memory.

use std::fs::File;
use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The bytes of a regular file.
#[derive(Debug)]
pub struct MappedFile(memmap2::Mmap);

impl MappedFile {
    /// Maps `path`. Pipes and devices are refused unopened: opening one can block or act.
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_open = || format!("cannot open {}", path.display());
        let metadata = path.metadata().with_context(cannot_open)?;
        ensure!(metadata.is_file(), "{} is not a regular file", path.display());
        let file = File::open(path).with_context(cannot_open)?;
        // SAFETY: the map is read-only, and no parser relies on its bytes staying the same.
        Ok(Self(unsafe { memmap2::Mmap::map(&file) }.with_context(cannot_open)?))
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
