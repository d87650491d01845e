//! Merges the decoded rings by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;

use super::events::{self, Made};
use super::items::Wishes;
use super::lanes::{Lanes, Pace};
use super::synthesize::{Position, Synthesizer};
use super::{Itrace, Kind, Period, Settings, Traces};
use crate::diagnostics::Diagnostics;
use crate::progress::Progress;
use crate::sample::{BranchFlags, Event, Sink};
use crate::trace::raw::{Shard, Totals};

/// Counts are collected at each context switch, which pays only with this much trace between them.
const LEAST_BETWEEN_SWITCHES: u64 = 16 << 10;
/// A time that steps back by less than this is an estimate being corrected, and is held instead.
const MOST_CORRECTION: u64 = 1_000_000;

/// What to make of a recording's trace.
pub struct Plan {
    pub settings: Settings,
    pub itrace: Itrace,
    /// By [`Made`].
    pub(super) events: [Option<Event>; 10],
    jobs: usize,
}

impl Plan {
    /// The events that it makes are numbered from `first_index` on.
    pub fn new(
        mut settings: Settings,
        mut itrace: Itrace,
        first_index: usize,
        jobs: usize,
    ) -> Self {
        let rate = settings.clock;
        settings.clock = rate.filter(|_| !itrace.ignores_time);
        let events = events::synthesize(&settings, &itrace, first_index);
        let ticks = |time: u64| rate.map_or(time, |clock| clock.tsc(time.wrapping_add(clock.zero)));
        itrace.instructions = itrace.instructions.map(|period| match period {
            Period::Instructions(_) => period,
            // Without a clock, an instruction counts as a tick throughout.
            Period::Nanoseconds(count) | Period::Ticks(count) if rate.is_none() => {
                Period::Instructions(count)
            }
            Period::Nanoseconds(time) => Period::Ticks(1 << ticks(time).max(1).ilog2()),
            Period::Ticks(ticks) => Period::Ticks(1 << ticks.max(1).ilog2()),
        });
        Self { settings, itrace, events, jobs }
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().flatten()
    }

    fn wishes(&self, sink: &dyn Sink) -> (Wishes, Pace) {
        let itrace = &self.itrace;
        let mut branches = itrace.branches;
        if itrace.needs_stacks() {
            branches |= BranchFlags::CALL | BranchFlags::RETURN | BranchFlags::TRACE_BEGIN;
        }
        branches.set(
            BranchFlags::BRANCH,
            itrace.last_branches > 0 || branches.contains(BranchFlags::BRANCH),
        );
        let (instructions, ticks) = match itrace.instructions {
            Some(Period::Ticks(ticks)) => (false, Some(ticks)),
            period => (period.is_some(), None),
        };
        let is_bts = self.settings.kind == Kind::Bts;
        let has_memory = itrace.needs_stacks() || itrace.last_branches > 0 || itrace.skip > 0;
        let takes_all = matches!(itrace.instructions, None | Some(Period::Instructions(1)));
        let only_totals =
            !sink.needs_order() && takes_all && !has_memory && !is_bts && itrace.quick == 0;
        let is_dense = itrace.flow
            || instructions
            || branches.contains(BranchFlags::BRANCH)
            || ticks.is_some_and(|ticks| ticks < 64);
        let pace = if is_dense { Pace::Dense } else { Pace::Sparse };
        (
            Wishes {
                branches,
                instructions,
                ticks,
                only_totals,
                is_bts,
                flow: itrace.flow,
                quick: itrace.quick,
            },
            pace,
        )
    }

    /// Calls `read` with a merge of `traces`, then tells `diagnostics` what could not be decoded.
    pub fn run<'a>(
        &'a self,
        (name, traces): (&str, &'a Traces),
        diagnostics: &Diagnostics,
        sink: &mut dyn Sink,
        read: impl FnOnce(&mut Merge<'a, '_, '_>, &mut dyn Sink) -> Result<()>,
    ) -> Result<Totals> {
        let (mut wishes, pace) = self.wishes(sink);
        let switches: usize = traces.rings.iter().map(|ring| traces.timeline.changes(ring)).sum();
        wishes.only_totals &= switches as u64 <= traces.size() / LEAST_BETWEEN_SWITCHES + 64;
        let pace = if wishes.only_totals { Pace::Totals } else { pace };
        if self.settings.is_per_cpu && self.settings.clock.is_none() {
            diagnostics.gap(format!(
                "{name}: the trace is per CPU but has no times, so each CPU's is taken for its last thread's\n  \
                 record with the term tsc and without -k, or --per-thread"
            ));
        }
        traces.decode(
            (wishes, pace),
            (self.itrace.shard.unwrap_or(Shard::ALL), self.jobs),
            |lanes| {
                let is_timed = self.settings.clock.is_some();
                if is_timed {
                    lanes.start_all();
                }
                let position = |ring| Position::new(ring, traces.context(ring, None));
                let mut merge = Merge {
                    synthesizer: Synthesizer::new(self),
                    positions: traces.rings.iter().map(position).collect(),
                    waiting: (0..traces.rings.len())
                        .map(|ring| Reverse((if is_timed { 0 } else { u64::MAX - 1 }, ring)))
                        .collect(),
                    progress: Progress::new(Some(lanes.size), sink.prints()),
                    lanes,
                    packets: 0,
                };
                read(&mut merge, sink)?;
                merge.advance(u64::MAX, sink)?;
                drop(merge.progress);
                merge.synthesizer.losses.report(name, merge.lanes.size, diagnostics);
                Ok(Totals {
                    bytes: merge.lanes.size,
                    packets: merge.packets,
                    ..merge.synthesizer.losses.totals()
                })
            },
        )
    }

    pub(super) fn event(&self, made: Made) -> Option<&Event> {
        self.events[made as usize].as_ref()
    }
}

/// The rings, each decoded up to some time. Without times they come last, one after another.
pub struct Merge<'a, 'l, 'w> {
    synthesizer: Synthesizer<'a>,
    lanes: &'l mut Lanes<'a, 'w>,
    positions: Vec<Position<'a>>,
    packets: u64,
    /// The time at which each ring goes on.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    progress: Progress,
}

impl Merge<'_, '_, '_> {
    /// Gives `sink` all that happened before `limit`.
    #[inline]
    pub fn advance(&mut self, limit: u64, sink: &mut dyn Sink) -> Result<()> {
        while let Some(&Reverse((_, ring))) =
            self.waiting.peek().filter(|Reverse((time, _))| *time < limit)
        {
            self.waiting.pop();
            let other =
                self.waiting.peek().map_or(u64::MAX, |Reverse((time, _))| time.saturating_add(1));
            let next = self.play(ring, limit.min(other), sink)?;
            self.waiting.extend(next.map(|time| Reverse((time, ring))));
        }
        Ok(())
    }

    /// Plays one ring until its time reaches `limit`, and returns that time.
    fn play(&mut self, ring: usize, limit: u64, sink: &mut dyn Sink) -> Result<Option<u64>> {
        let position = &mut self.positions[ring];
        let clock = self.synthesizer.plan.settings.clock;
        loop {
            while let Some(tsc) = self.synthesizer.play(position, sink)? {
                let Some(time) = clock.map(|clock| clock.time(tsc).min(u64::MAX - 1)) else {
                    continue;
                };
                let last = position.context.scope.time.unwrap_or(0);
                let time = if last.wrapping_sub(time) < MOST_CORRECTION { last } else { time };
                position.context.scope.time = Some(time);
                if time >= limit {
                    return Ok(Some(time));
                }
            }
            let Some((part, is_first)) = self.lanes.next(ring) else { return Ok(None) };
            self.progress.set(self.lanes.position);
            if is_first {
                self.synthesizer.restart(position);
            }
            self.packets += part.packets;
            position.load(part);
        }
    }
}
