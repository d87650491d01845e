//! `ptdec inject`.

use std::path::PathBuf;

use ptdec::event::Catalog;
use ptdec::perfdata::read::Feature;
use ptdec::perfdata::write::{Description, Destination, Writer, copy_records};
use ptdec::record::describe::MappedFiles;
use ptdec::sample::{Input, Recording};
use ptdec::sys::linux::page_size;
use ptdec_core::perf::{Attr, Body};

use crate::exporting::inject::TraceFlags;
use crate::{Context, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// The new recording; it may be the input, which is then kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// If it has no build ids, adds those of this machine's files
    #[arg(short, long, alias = "buildid-all")]
    build_ids: bool,
    #[command(flatten)]
    trace: TraceFlags,
}

pub fn run(arguments: &Arguments, context: &Context) -> Outcome {
    let recording = Recording::open(&arguments.input, &context.diagnostics)?;
    let mut files = MappedFiles::default();
    if arguments.trace.itrace.is_some() {
        let note = &mut |body: &Body<'_>, misc| files.note(body, misc);
        let writer = arguments.trace.write(recording, &arguments.output, context, note)?;
        return finish(writer, files, arguments).and(Ok(0));
    }
    let mut description = Description::of(recording.header());
    add_missing_formats(&mut description, context);
    let compression = description.features.contains_key(&Feature::COMPRESSED).then_some(1);
    let mut writer =
        Writer::create(Destination::open(&arguments.output)?, description, compression)?;
    let count = copy_records(recording.reader(), &mut writer, &context.diagnostics, |record| {
        record.body().into_iter().for_each(|body| files.note(&body, record.header().misc));
    })?;
    finish(writer, files, arguments)?;
    if context.diagnostics.is_damaged() {
        context.diagnostics.note(format_args!(
            "{} is a finished recording of the {count} records that could be read",
            arguments.output.display()
        ));
    }
    Ok(0)
}

fn finish(mut writer: Writer, files: MappedFiles, arguments: &Arguments) -> anyhow::Result<u64> {
    if arguments.build_ids && !writer.description().features.contains_key(&Feature::BUILD_ID) {
        files.add_build_ids(writer.description(), false);
    }
    writer.finish()
}

/// perf writes tracepoint formats last, so a file that it left unfinished has none.
fn add_missing_formats(description: &mut Description, context: &Context) {
    let tracepoints = description.events.iter().filter(|event| event.attr.kind == Attr::TRACEPOINT);
    let tracepoints: Vec<_> =
        tracepoints.map(|event| (event.attr.config, event.name.as_str())).collect();
    if tracepoints.is_empty() || description.features.contains_key(&Feature::TRACING_DATA) {
        return;
    }
    let data = Catalog::system()
        .tracefs()
        .and_then(|tracefs| tracefs.tracing_data(tracepoints.into_iter(), page_size() as u32));
    match data {
        Ok(data) => {
            context.diagnostics.note("the tracepoints' formats were missing, and are taken from the running kernel\n  they are right only if it made the recording");
            description.features.insert(Feature::TRACING_DATA, data);
            // The names were made up for lack of formats; readers now find the true ones.
            description.events.iter_mut().for_each(|event| event.name.clear());
        }
        Err(error) => context.diagnostics.gap(format_args!(
            "the tracepoints' formats are missing, so perf will not open the result: {error:#}"
        )),
    }
}
