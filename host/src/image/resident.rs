//! Bytes that stay in memory until the process ends.
//!
//! Symbols, code and DWARF all borrow from their files, on any thread, for as long as a command
//! runs. Keeping each file for good makes those borrows `'static`. A file is kept once, however
//! often it is opened, so memory follows the number of distinct files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::sys::MappedFile;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    File { path: PathBuf, length: u64, modified: Option<SystemTime> },
    Derived { address: usize, length: usize },
    Named(&'static str),
}

fn keep(origin: Origin, load: impl FnOnce() -> Result<&'static [u8]>) -> Result<&'static [u8]> {
    static KEPT: Mutex<BTreeMap<Origin, &'static [u8]>> = Mutex::new(BTreeMap::new());
    let kept = || KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(bytes) = kept().get(&origin) {
        return Ok(bytes);
    }
    let bytes = load()?;
    Ok(kept().entry(origin).or_insert(bytes))
}

/// The bytes of the regular file at `path`.
pub fn file(path: &Path) -> Result<&'static [u8]> {
    let metadata = path.metadata().with_context(|| format!("cannot open {}", path.display()))?;
    let (length, modified) = (metadata.len(), metadata.modified().ok());
    let origin = Origin::File { path: path.to_owned(), length, modified };
    keep(origin, || Ok(&Box::leak(Box::new(MappedFile::open(path)?))[..]))
}

/// What `make` makes of `source`, such as its decompressed form.
pub fn derived(
    source: &'static [u8],
    make: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<&'static [u8]> {
    let origin = Origin::Derived { address: source.as_ptr().addr(), length: source.len() };
    keep(origin, || Ok(make()?.leak()))
}

/// Something that the running kernel provides, read once.
pub fn named(name: &'static str, read: impl FnOnce() -> Result<Vec<u8>>) -> Result<&'static [u8]> {
    keep(Origin::Named(name), || Ok(read()?.leak()))
}
