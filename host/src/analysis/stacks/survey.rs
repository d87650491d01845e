//! All that a recording holds, gathered in one replay for a reader who will look around.

use anyhow::Result;

use super::{CallProfile, Collector};
use crate::analysis::locks::{self, Locks};
use crate::diagnostics::Diagnostics;
use crate::machine::Scope;
use crate::perfdata::read::Stored;
use crate::sample::{Filter, Flow, Recording, Replayed, Sample, Sideband, Sink};

/// A recording's stacks, locks and structs.
pub struct Survey {
    /// Its stacks, with the weight of each instruction.
    pub profile: CallProfile,
    /// Its lock waits, if it has lock events.
    pub locks: Option<Locks>,
    /// What the replay left.
    pub replayed: Replayed,
}

/// Hands everything to several sinks.
struct Each<'a>(Vec<&'a mut dyn Sink>);

impl Sink for Each<'_> {
    fn sample(&mut self, sample: &Sample<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|sink| sink.sample(sample))
    }

    fn stored_sample(&mut self, stored: &Stored<'_>, sample: &Sample<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|sink| sink.stored_sample(stored, sample))
    }

    fn sideband(&mut self, record: &Sideband<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|sink| sink.sideband(record))
    }

    fn flow(&mut self, scope: &Scope<'_>, cpu: Option<u32>, flow: Flow<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|sink| sink.flow(scope, cpu, flow))
    }
}

impl Survey {
    /// Replays `recording`, to `also` as well if there is one.
    pub fn take(
        recording: &Recording,
        filter: Filter,
        also: Option<&mut dyn Sink>,
        diagnostics: &Diagnostics,
    ) -> Result<Self> {
        let mut stacks = Collector::new(filter, true);
        let mut locks = locks::Collector::new(recording.events());
        let mut sinks: Vec<&mut dyn Sink> = vec![&mut stacks];
        sinks.extend(locks.as_mut().map(|sink| sink as &mut dyn Sink));
        sinks.extend(also.map(|sink| sink as &mut dyn Sink));
        let replayed = recording.replay(diagnostics, &mut Each(sinks))?;
        let locks = locks.map(|locks| locks.finish(&replayed.machine));
        locks.iter().for_each(|locks| locks.losses.report(diagnostics));
        Ok(Self { profile: stacks.finish(diagnostics), locks, replayed })
    }
}
