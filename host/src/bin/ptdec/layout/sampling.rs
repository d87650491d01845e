//! `ptdec mem record` and `ptdec c2c record`.

use std::ffi::OsString;

use anyhow::{Result, bail};
use ptdec::event::{Catalog, Pmu};
use ptdec::perfdata::write::Destination;
use ptdec::record::{self, Options};
use ptdec_core::perf::SampleFormat;

use crate::recording::flags::Target;
use crate::recording::record::{Sampling, Storage};
use crate::{Context, Outcome};

#[derive(clap::Args)]
#[command(mut_arg("tid", |tid| tid.short(None)))]
pub struct Record {
    /// Sample these events instead; `list` shows those that would be chosen
    #[arg(short, long, value_name = "EVENT")]
    event: Vec<String>,
    /// Sample only the loads that take at least this many cycles (Intel)
    #[arg(short, long, value_name = "CYCLES", default_value_t = 30, value_parser = clap::value_parser!(u16).range(3..))]
    ldlat: u16,
    /// Sample only user code
    #[arg(short = 'U', long, short_alias = 'u', conflicts_with = "all_kernel")]
    all_user: bool,
    /// Sample only kernel code
    #[arg(short = 'K', long)]
    all_kernel: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    storage: Storage,
    /// The command to run
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Record {
    pub fn run(self, loads: bool, stores: bool, context: &Context) -> Outcome {
        if self.event == ["list"] {
            let events = self.choose(&Catalog::system(), loads, stores)?;
            return super::print(|out| {
                events.iter().try_for_each(|event| writeln!(out, "{event}"))
            })
            .and(Ok(0));
        }
        let names = if self.event.is_empty() {
            self.choose(&Catalog::system(), loads, stores)?
        } else {
            self.event
        };
        let mut setup = self.target.setup(self.command)?;
        setup.events = setup.catalog.parse(&names.join(","))?;
        let fields =
            SampleFormat::ADDR | SampleFormat::DATA_SRC | SampleFormat::WEIGHT | SampleFormat::CPU;
        let options =
            self.sampling.apply(Options { fields, data_maps: true, ..self.storage.options(setup) });
        let summary = record::record(
            &options,
            Destination::open(&self.storage.output)?,
            &context.diagnostics,
        )?;
        self.storage.conclude(&summary)
    }

    /// The events with which this processor samples memory: Intel's PEBS on each kind of core, or
    /// AMD's IBS, which samples instructions of every kind.
    fn choose(&self, catalog: &Catalog, loads: bool, stores: bool) -> Result<Vec<String>> {
        let privilege = if self.all_user {
            "u"
        } else if self.all_kernel {
            "k"
        } else {
            ""
        };
        let mut events = Vec::new();
        for pmu in
            ["cpu", "cpu_core", "cpu_atom"].iter().filter_map(|name| Pmu::open(catalog, name).ok())
        {
            let (name, has) =
                (&pmu.name, |event: &str| pmu.file(&format!("events/{event}")).is_some());
            let load = format!("{name}/mem-loads,ldlat={}/{privilege}P", self.ldlat);
            // From Sapphire Rapids on, a load's data source is valid only in a group with this event.
            let load = if has("mem-loads-aux") {
                format!("{{{name}/mem-loads-aux/{privilege},{load}}}")
            } else {
                load
            };
            events.extend((loads && has("mem-loads")).then_some(load));
            events.extend(
                (stores && has("mem-stores")).then(|| format!("{name}/mem-stores/{privilege}P")),
            );
        }
        if let (true, Ok(ibs)) = (events.is_empty(), Pmu::open(catalog, "ibs_op")) {
            // IBS cannot tell user code from the kernel's, but newer kernels can do that for it.
            let filters = !privilege.is_empty() && ibs.file("format/swfilt").is_some();
            events.push(format!("ibs_op/{}/{privilege}", if filters { "swfilt=1" } else { "" }));
        }
        if events.is_empty() {
            bail!(
                "this machine cannot sample loads and stores: it shows neither Intel's mem-loads and mem-stores (PEBS) nor AMD's IBS, as is usual in a virtual machine\n  \
                 nothing was recorded, and the command was not started\n  \
                 timer samples still find the hot members: ptdec record -e cpu-clock -- COMMAND, then ptdec types"
            );
        }
        Ok(events)
    }
}
