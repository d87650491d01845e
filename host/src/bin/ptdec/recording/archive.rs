//! `ptdec archive`.

use std::path::PathBuf;

use anyhow::Context as _;
use ptdec::perfdata::write::bundle::Packer;
use ptdec::perfdata::write::{Destination, archive};
use ptdec::sample::{Input, Recording, Sample};
use ptdec::sys::MappedFile;
use ptdec_core::perf::AttrFlags;

use crate::{Context, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// The recording, as perf takes it
    #[arg(conflicts_with = "input")]
    file: Option<PathBuf>,
    /// The bundle [default: the recording's name, with .tar added]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    let path =
        arguments.file.or(arguments.input.input.clone()).unwrap_or_else(|| "perf.data".into());
    let input = Input { input: Some(path.clone()), ..arguments.input };
    let bytes = MappedFile::open(&path);
    let bytes = if path.is_dir() {
        bytes.context("a bundle holds one file: make that with `ptdec inject`")?
    } else {
        bytes?
    };
    anyhow::ensure!(
        ptdec::perfdata::read::is_recording(&bytes),
        "{} is not a perf.data file",
        path.display()
    );
    let recording = Recording::open(&input, &context.diagnostics)?;
    let machine = recording.replay(&context.diagnostics, &mut |_: &Sample| Ok(()))?.machine;
    let has_kernel = recording
        .events()
        .iter()
        .any(|event| !event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL));
    let output = arguments.output.unwrap_or_else(|| {
        let mut name = path.into_os_string();
        name.push(".tar");
        name.into()
    });
    let mut packer = Packer::new(Destination::open(&output)?, &bytes)?;
    let mut count = 0;
    for dso in machine.dsos().iter().filter(|dso| has_kernel || !dso.is_kernel()) {
        count += u32::from(archive::add(&mut packer, dso, &input.search, &context.diagnostics)?);
    }
    packer.finish()?;
    let output = output.display();
    context.diagnostics.note(format_args!("{output} holds the recording and {count} binaries; on any machine, run: ptdec report -i {output}"));
    Ok(0)
}
