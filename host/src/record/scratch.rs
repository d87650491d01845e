//! A recording that is read back at once, and not kept.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::perfdata::write::Destination;

/// A file without a name, which goes when we do, however that happens.
pub struct Scratch(File);

impl Scratch {
    pub fn new() -> Result<Self> {
        tempfile::tempfile().map(Self).context("cannot make a temporary file; set TMPDIR")
    }

    pub fn destination(&self) -> Result<Destination> {
        Ok(Destination::from_file(self.0.try_clone()?, &std::env::temp_dir()))
    }

    /// Opens the file for as long as `self` lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
