//! Works out a step, by the walker's rules, the first time that it is needed.

use ptdec_core::Memory;
use ptdec_core::span::View;
use ptdec_core::x86::Class;

use super::Memo;
use super::step::{Key, Kind, Link, Outcome, RETURNS, Step};
use super::table::Entry;
use crate::Tnt;
use crate::flow::rules::{Goal, Move, Resumption, follow};

/// Longer steps, and all that end in an error, are left to the walker.
const MOST_BLOCKS: u8 = 96;
const MOST_OPEN_CALLS: usize = 16;

/// The most room that a step takes in the paths.
pub const LONGEST_PATH: usize = MOST_BLOCKS as usize + MOST_OPEN_CALLS;

impl Memo<'_> {
    /// Finds or adds the step for `key`, and with `counts` counts it.
    #[inline(never)]
    pub(crate) fn learn_step(
        &mut self,
        key: Key,
        counts: bool,
        memory: &mut dyn Memory,
        view: &View,
    ) -> Option<Step> {
        let index = match self.steps.find(key.hash(), |step| step.key == key) {
            Some((index, _)) => index,
            None => {
                let step = match key.kind() {
                    Kind::Bits => self.trace(key, memory, view, |bits| Goal::Bit(bits.first())),
                    Kind::Target => self.trace(key, memory, view, |_| Goal::Target(key.input)),
                    Kind::Leave => self.trace(key, memory, view, |_| Goal::Leave(Some(key.input))),
                    Kind::LeaveBlind => self.trace(key, memory, view, |_| Goal::Leave(None)),
                };
                self.steps.insert(step?)?
            }
        };
        let step = self.steps.entries.get_mut(index as usize)?;
        step.count = step.count.wrapping_add(counts.into());
        Some(*step)
    }

    #[inline(always)]
    fn trace(
        &mut self,
        key: Key,
        memory: &mut dyn Memory,
        view: &View,
        goal: impl Fn(Tnt) -> Goal,
    ) -> Option<Step> {
        let mut draft = Draft {
            step: Step { key, next: key.ip, path: self.paths_len as u32, ..Step::VACANT },
            calls: [Link::new(0, false); MOST_OPEN_CALLS],
            depth: 0,
        };
        let mut bits = Tnt(key.input);
        let outcome = loop {
            let index = self.span_index(memory, view, draft.step.next).ok()??;
            let span = self.spans.entries.get(index as usize)?;
            let class = span.class();
            let movement = follow(span, goal(bits));
            let (is_taken, next) = match movement {
                Move::Pass => (class.is_direct(), span.target()),
                Move::Conditional(is_taken) => (
                    is_taken,
                    core::hint::select_unpredictable(is_taken, span.target(), span.end()),
                ),
                Move::Return if draft.depth == 0 => break Outcome::AwaitsCaller,
                Move::Return => (true, self.return_address(draft.pop()?)?),
                Move::Indirect(target) => (true, target),
                Move::Leave(count) if count == span.count() => {
                    let resumption = Resumption::after(span);
                    self.append(&mut draft.step, Link::new(index, false))?;
                    break draft.leave(resumption);
                }
                Move::Wait => break Outcome::AwaitsTip,
                Move::Leave(_) | Move::Run(_) | Move::Mismatch => return None,
            };
            self.append(&mut draft.step, Link::new(index, is_taken))?;
            draft.step.next = next;
            if class.is_call() {
                draft.push(Link::new(index, true))?;
            }
            match movement {
                Move::Pass => {}
                Move::Indirect(_) => {
                    if class == Class::Return && draft.pop().is_none() {
                        draft.step.calls = RETURNS;
                    }
                    break Outcome::Done;
                }
                _ => {
                    bits = bits.split_first()?.1;
                    if bits.is_empty() {
                        break Outcome::Done;
                    }
                }
            }
        };
        (draft.step.rest, draft.step.outcome) = (bits.0 as u8, outcome as u8);
        self.store_calls(draft)
    }

    #[inline(always)]
    fn append(&mut self, step: &mut Step, link: Link) -> Option<()> {
        let slot = self.paths.get_mut(self.paths_len.wrapping_add(step.blocks.into()))?;
        *slot = link;
        step.blocks = step.blocks.wrapping_add(1);
        (step.blocks < MOST_BLOCKS).then_some(())
    }

    #[inline(always)]
    fn store_calls(&mut self, Draft { mut step, calls, depth }: Draft) -> Option<Step> {
        let mut end = self.paths_len.wrapping_add(step.blocks.into());
        if let Some((first, later)) = calls.get(..depth)?.split_first() {
            (step.calls, step.first_return) = (depth as u8, self.return_address(*first)?);
            for call in later {
                *self.paths.get_mut(end)? = *call;
                end = end.wrapping_add(1);
            }
        }
        self.paths_len = end;
        Some(step)
    }
}

struct Draft {
    step: Step,
    /// The calls that the step has made and not yet returned from.
    calls: [Link; MOST_OPEN_CALLS],
    depth: usize,
}

impl Draft {
    #[inline(always)]
    fn push(&mut self, call: Link) -> Option<()> {
        *self.calls.get_mut(self.depth)? = call;
        self.depth = self.depth.wrapping_add(1);
        Some(())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Link> {
        self.depth = self.depth.checked_sub(1)?;
        self.calls.get(self.depth).copied()
    }

    #[inline(always)]
    fn leave(&mut self, resumption: Resumption) -> Outcome {
        match resumption {
            Resumption::At(address) => {
                self.step.next = address;
                Outcome::LeftToResume
            }
            Resumption::Caller => Outcome::LeftByJump,
            Resumption::Unknown => Outcome::Done,
        }
    }
}
