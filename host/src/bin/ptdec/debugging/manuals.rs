//! `ptdec completions` and `ptdec man`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::Cli;

#[derive(clap::Args)]
#[command(
    after_help = "For bash: ptdec completions bash > ~/.local/share/bash-completion/completions/ptdec"
)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut <Cli>::command(), "ptdec", &mut script);
        Ok(stdout().write_all(&script)?)
    }
}

#[derive(clap::Args)]
pub struct Man {
    /// The folder for them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl Man {
    pub fn run(self) -> Result<()> {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(<Cli>::command(), &self.folder))
            .with_context(|| format!("cannot write the man pages to {}", self.folder.display()))
    }
}
