//! Gives a sink the blocks of steps: one step in order, or all of them by their counts.

use ptdec_core::span::Span;
use ptdec_core::x86::Class;
use ptdec_core::{Block, Exit, FlowSink};

use super::Memo;
use super::step::{Kind, Link, RETURNS, Step};
use crate::flow::returns::ReturnStack;

impl Memo<'_> {
    #[inline(always)]
    pub(crate) fn update_returns(&self, step: &Step, returns: &mut ReturnStack) {
        if step.calls == 0 {
            return;
        }
        if step.calls == RETURNS {
            returns.pop();
            return;
        }
        returns.push(step.first_return);
        if step.calls > 1 {
            let later = (step.path as usize).wrapping_add(step.blocks.into());
            let calls = self.paths.iter().skip(later).take(usize::from(step.calls - 1));
            calls.filter_map(|call| self.return_address(*call)).for_each(|to| returns.push(to));
        }
    }

    #[inline(always)]
    pub(super) fn return_address(&self, call: Link) -> Option<u64> {
        self.spans.entries.get(call.span()).map(Span::end)
    }

    #[inline(always)]
    pub(crate) fn deliver(
        &self,
        step: &Step,
        kind: Kind,
        is_speculative: bool,
        sink: &mut impl FlowSink,
    ) {
        let mut path = path(self.paths, step);
        while let [link, later @ ..] = path {
            let Some(span) = self.spans.entries.get(link.span()) else { return };
            let (exit, next) = exit(self.spans.entries, step, kind, *link, later);
            sink.block(&Block::new(*span, exit, next, is_speculative));
            path = later;
        }
    }

    /// Delivers the blocks that were only counted, through [`FlowSink::repeated`].
    ///
    /// [`FlowDecoder::finish`](crate::FlowDecoder::finish) does this. Call it to have exact counts
    /// in the middle of a trace, or before using the memo with another sink.
    pub fn flush(&mut self, sink: &mut (impl FlowSink + ?Sized)) {
        if sink.needs_order() {
            return;
        }
        let spans = &*self.spans.entries;
        let totals = self.totals.get_mut(..self.spans.len().wrapping_mul(2)).unwrap_or_default();
        totals.fill(0);
        let step_count = self.steps.len();
        for step in self.steps.entries.iter_mut().take(step_count).filter(|step| step.count != 0) {
            let (count, kind) = (core::mem::take(&mut step.count), step.key.kind());
            let mut path = path(self.paths, step);
            while let [link, later @ ..] = path {
                let (Some(span), Some(total)) =
                    (spans.get(link.span()), totals.get_mut(link.index()))
                else {
                    break;
                };
                // Most blocks are in many steps, and go to the same place in all of them.
                if span.class() == Class::Return || (later.is_empty() && kind != Kind::Bits) {
                    let (exit, next) = exit(spans, step, kind, *link, later);
                    sink.repeated(&Block::new(*span, exit, next, false), count);
                } else {
                    *total = total.wrapping_add(count);
                }
                path = later;
            }
        }
        for (span, &[through, taken]) in spans.iter().zip(totals.as_chunks::<2>().0) {
            if through != 0 {
                sink.repeated(&Block::new(*span, Exit::Through, Some(span.end()), false), through);
            }
            if taken != 0 {
                sink.repeated(&Block::new(*span, Exit::Taken, Some(span.target()), false), taken);
            }
        }
    }
}

#[inline(always)]
fn path<'a>(paths: &'a [Link], step: &Step) -> &'a [Link] {
    let start = step.path as usize;
    paths.get(start..start.wrapping_add(step.blocks.into())).unwrap_or_default()
}

/// How the block at `link` is left, given the `later` ones of its step.
#[inline(always)]
fn exit(
    spans: &[Span],
    step: &Step,
    kind: Kind,
    link: Link,
    later: &[Link],
) -> (Exit, Option<u64>) {
    let exit = if link.is_taken() { Exit::Taken } else { Exit::Through };
    match (later.first(), kind) {
        (Some(next), _) => (exit, Some(spans.get(next.span()).map_or(0, Span::start))),
        (None, Kind::Leave) => (Exit::Left, Some(step.key.input)),
        (None, Kind::LeaveBlind) => (Exit::Left, None),
        (None, _) => (exit, Some(step.next)),
    }
}
