//! Gives a sink what steps hold: one step in order, or all of them by their counts.

use ptdec_core::span::{Span, View};
use ptdec_core::{Block, Exit, FlowSink};

use super::spans::{Node, Place, Spans};
use super::step::{Link, Query, RETURNS, Step, join};
use super::{Memo, steps};
use crate::flow::returns::ReturnStack;
use crate::flow::rules::{Goal, Resumption};

/// What the memo holds, for as long as nothing is added.
pub struct Known<'a> {
    slots: &'a mut [Step],
    words: &'a [u32],
    nodes: &'a [Node],
    spans: &'a Spans<'a>,
}

impl Known<'_> {
    /// Runs the step for `query`, if there is one: delivers or counts it, and makes its calls.
    #[inline(always)]
    pub fn repeat(
        &mut self,
        query: Query,
        returns: &mut ReturnStack,
        is_speculative: bool,
        sink: &mut impl FlowSink,
    ) -> Option<Step> {
        let step = steps::find(self.slots, query)?;
        if !sink.needs_order() {
            step.count = step.count.wrapping_add(1);
        } else if sink.takes_addresses() {
            if let Some((high, lows)) = path(self.words, step).split_first_chunk() {
                let high = join(*high);
                lows.iter().for_each(|&low| sink.instruction(high | u64::from(low)));
            }
        } else {
            let mut path = links(self.words, step);
            while let [link, later @ ..] = path {
                sink.block(&block(self.nodes, query, step.next, link, later, is_speculative));
                path = later;
            }
        }
        if step.calls == RETURNS {
            returns.pop();
        } else if step.calls != 0 {
            let start = (step.path as usize).wrapping_add(step.path_len.into());
            for call in 0..usize::from(step.calls) {
                let Some(&to) =
                    self.words.get(start.wrapping_add(2 * call)..).and_then(<[u32]>::first_chunk)
                else {
                    break;
                };
                returns.push(join(to));
            }
        }
        Some(*step)
    }

    #[inline(always)]
    pub fn place(&self, view: &View, ip: u64) -> Option<Place> {
        self.spans.find(view, ip)
    }

    /// For a step that leaves the traced code.
    #[inline(always)]
    pub fn resumption(&self, step: &Step) -> Resumption {
        self.spans.get(step.next).map_or(Resumption::Unknown, Resumption::after)
    }
}

impl Memo<'_> {
    #[inline(always)]
    pub(crate) fn known(&mut self) -> Option<Known<'_>> {
        let slots = Some(self.steps.slots()).filter(|slots| !slots.is_empty())?;
        Some(Known { slots, words: self.words, nodes: self.spans.nodes, spans: &self.spans })
    }

    /// Delivers the blocks that were only counted, through [`FlowSink::repeated`].
    ///
    /// [`FlowDecoder::finish`](crate::FlowDecoder::finish) does this. Call it to have exact counts
    /// in the middle of a trace, or before using the memo with another sink.
    pub fn flush(&mut self, sink: &mut (impl FlowSink + ?Sized)) {
        if !self.holds_steps() || sink.needs_order() {
            return;
        }
        let (nodes, words) = (&*self.spans.nodes, &*self.words);
        let totals = self.totals.get_mut(..self.spans.len().wrapping_mul(2)).unwrap_or_default();
        totals.fill(0);
        self.steps.for_each(|step| {
            let count = core::mem::take(&mut step.count);
            let mut path = if count == 0 { &[] } else { links(words, step) };
            while let [link, later @ ..] = path {
                // Most blocks are in many steps, and go to the same place in all of them.
                if let Some(total) = totals.get_mut(link.index()) {
                    *total = total.wrapping_add(count);
                } else {
                    sink.repeated(
                        &block(nodes, step.query(), step.next, link, later, false),
                        count,
                    );
                }
                path = later;
            }
        });
        for (Node { span, .. }, &[through, taken]) in nodes.iter().zip(totals.as_chunks::<2>().0) {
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
fn path<'a>(words: &'a [u32], step: &Step) -> &'a [u32] {
    let start = step.path as usize;
    words.get(start..start.wrapping_add(step.path_len.into())).unwrap_or_default()
}

#[inline(always)]
fn links<'a>(words: &'a [u32], step: &Step) -> &'a [Link] {
    zerocopy::transmute_ref!(path(words, step).as_chunks::<{ Link::WORDS }>().0)
}

/// The block at `link`, given the `later` ones of its step and where that step leads. Whatever a
/// sink does not ask of it is never loaded.
#[inline(always)]
fn block(
    nodes: &[Node],
    query: Query,
    after_step: Place,
    link: &Link,
    later: &[Link],
    is_speculative: bool,
) -> Block {
    let span = |place: Place| nodes.get(place as usize).map(|node| &node.span);
    let exit = if link.is_taken() { Exit::Taken } else { Exit::Through };
    let (exit, next) = match (later.first(), query.goal()) {
        (Some(next), _) => (exit, Some(next.start)),
        (None, Goal::Leave(to)) if query.results().is_none() => (Exit::Left, to),
        (None, _) => (exit, Some(span(after_step).map_or(0, Span::start))),
    };
    Block::new(
        Span::from_outline(link.start, link.outline, span(link.place())),
        exit,
        next,
        is_speculative,
    )
}
