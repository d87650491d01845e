//! Works out a step, by the walker's rules, the first time that it is needed.

use ptdec_core::Memory;
use ptdec_core::span::{Span, View};
use ptdec_core::x86::Class;
use zerocopy::IntoBytes;

use super::Memo;
use super::spans::Place;
use super::step::{Ending, Link, Query, RETURNS, Step, split};
use crate::Tnt;
use crate::flow::rules::{Goal, Move, follow};

/// The most words that a step takes. Longer steps, and all that end in an error, are left to the
/// walker.
pub const LONGEST_STEP: usize = 256;

const MOST_OPEN_CALLS: usize = 16;

struct Draft {
    step: Step,
    /// The calls that the step has made and not yet returned from.
    calls: [Place; MOST_OPEN_CALLS],
    depth: usize,
}

impl Memo<'_> {
    /// Adds the step for `query`, if it can be kept.
    #[inline(never)]
    pub(crate) fn learn(
        &mut self,
        query: Query,
        memory: &mut dyn Memory,
        view: &View,
    ) -> Option<()> {
        if self.is_short_of_room() {
            return None;
        }
        let step = Step::new(query, self.words_len as u32);
        let mut draft = Draft { step, calls: [0; MOST_OPEN_CALLS], depth: 0 };
        draft.step.next = query.place;
        match query.results() {
            Some(bits) => self.follow_results(&mut draft, bits, memory, view)?,
            None => self.follow_address(&mut draft, query.goal(), memory, view)?,
        }
        let mut end = self.words_len.wrapping_add(draft.step.path_len.into());
        for &call in draft.calls.get(..draft.depth)? {
            *self.words.get_mut(end..)?.first_chunk_mut()? = split(self.spans.get(call)?.end());
            (end, draft.step.calls) = (end.wrapping_add(2), draft.depth as u8);
        }
        self.steps.insert(draft.step)?;
        self.words_len = end;
        Some(())
    }

    #[inline(always)]
    fn follow_results(
        &mut self,
        draft: &mut Draft,
        bits: Tnt,
        memory: &mut dyn Memory,
        view: &View,
    ) -> Option<()> {
        let mut stop = 1_u64 << bits.len();
        while stop > 1 {
            let is_taken = bits.0 & stop >> 1 != 0;
            let span = self.spans.get(draft.step.next)?;
            match follow(span, Goal::Bit(is_taken)) {
                Move::Pass => {
                    self.pass(draft, span.class(), memory, view)?;
                    continue;
                }
                Move::Conditional(is_taken) => self.go_on(draft, is_taken, memory, view)?,
                Move::Return if draft.depth > 0 => {
                    self.append(&mut draft.step, true, true)?;
                    draft.step.next = self.successor(draft.pop()?, false, memory, view)?;
                }
                movement => {
                    let ending = match movement {
                        Move::Return => Ending::AwaitsCaller,
                        Move::Wait => Ending::AwaitsTip,
                        _ => return None,
                    };
                    draft.step.leave_results(Tnt(bits.0 & (stop - 1) | stop), ending);
                    break;
                }
            }
            stop >>= 1;
        }
        Some(())
    }

    #[inline(always)]
    fn follow_address(
        &mut self,
        draft: &mut Draft,
        goal: Goal,
        memory: &mut dyn Memory,
        view: &View,
    ) -> Option<()> {
        loop {
            let span = self.spans.get(draft.step.next)?;
            let class = span.class();
            match follow(span, goal) {
                Move::Pass => self.pass(draft, class, memory, view)?,
                Move::Leave(count) if count == span.count() => {
                    return self.append(&mut draft.step, false, true);
                }
                Move::Indirect(target) => {
                    self.append(&mut draft.step, true, true)?;
                    if class.is_call() {
                        draft.push()?;
                    } else if class == Class::Return && draft.pop().is_none() {
                        draft.step.calls = RETURNS;
                    }
                    draft.step.next = self.place(memory, view, target).ok()??;
                    return Some(());
                }
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn pass(
        &mut self,
        draft: &mut Draft,
        class: Class,
        memory: &mut dyn Memory,
        view: &View,
    ) -> Option<()> {
        if class.is_call() {
            draft.push()?;
        }
        self.go_on(draft, class.is_direct(), memory, view)
    }

    #[inline(always)]
    fn go_on(
        &mut self,
        draft: &mut Draft,
        is_taken: bool,
        memory: &mut dyn Memory,
        view: &View,
    ) -> Option<()> {
        self.append(&mut draft.step, is_taken, false)?;
        draft.step.next = self.successor(draft.step.next, is_taken, memory, view)?;
        Some(())
    }

    /// The span at the target of the one at `place`, or at its end.
    #[inline(always)]
    fn successor(
        &mut self,
        place: Place,
        is_taken: bool,
        memory: &mut dyn Memory,
        view: &View,
    ) -> Option<Place> {
        let node = self.spans.nodes.get(place as usize)?;
        let known = *node.successors.get(usize::from(is_taken))?;
        if known != 0 {
            return Some(known);
        }
        let ip = core::hint::select_unpredictable(is_taken, node.span.target(), node.span.end());
        let found = self.place(memory, view, ip).ok()??;
        *self.spans.nodes.get_mut(place as usize)?.successors.get_mut(usize::from(is_taken))? =
            found;
        Some(found)
    }

    /// Adds the span at `step.next` to the step's path.
    #[inline(always)]
    fn append(&mut self, step: &mut Step, is_taken: bool, varies: bool) -> Option<()> {
        let path = self.words.get_mut(self.words_len..)?.first_chunk_mut::<LONGEST_PATH>()?;
        if self.holds_addresses {
            step.path_len = append_addresses(path, step.path_len, self.spans.get(step.next)?)?;
        } else {
            let link = Link::new(step.next, self.spans.get(step.next)?, is_taken, varies);
            link.write_to_prefix(path.get_mut(step.path_len.into()..)?.as_mut_bytes()).ok()?;
            step.path_len = step.path_len.wrapping_add(Link::WORDS as u16);
        }
        Some(())
    }
}

const LONGEST_PATH: usize = LONGEST_STEP - 2 * MOST_OPEN_CALLS;

/// Returns the new length of `path`.
#[inline(always)]
fn append_addresses(path: &mut [u32; LONGEST_PATH], len: u16, span: &Span) -> Option<u16> {
    let (high, lows) = path.split_first_chunk_mut::<2>()?;
    let high_half = |address: u64| split(address >> 32 << 32);
    if len == 0 {
        *high = high_half(span.start());
    }
    if [high_half(span.start()), high_half(span.last())] != [*high; 2] {
        return None;
    }
    // All 16 are written, whatever the count, since a loop's end is hard to predict.
    let room = lows.get_mut(usize::from(len.saturating_sub(2))..)?.first_chunk_mut::<16>()?;
    for (to, offset) in room.iter_mut().zip(offsets(span.lengths())) {
        *to = (span.start() as u32).wrapping_add(offset.into());
    }
    Some(len.max(2).wrapping_add(span.count().into()))
}

/// The running sums of 16 four-bit lengths, starting with 0.
#[inline(always)]
fn offsets(lengths: u64) -> [u8; 16] {
    let sums = |nibbles: u32| {
        let spread = (u64::from(nibbles) << 16 | u64::from(nibbles)) & 0x0000_ffff_0000_ffff;
        let spread = (spread << 8 | spread) & 0x00ff_00ff_00ff_00ff;
        ((spread << 4 | spread) & 0x0f0f_0f0f_0f0f_0f0f).wrapping_mul(0x0101_0101_0101_0101)
    };
    let low = sums(lengths as u32);
    let high =
        sums((lengths >> 32) as u32).wrapping_add((low >> 56).wrapping_mul(0x0101_0101_0101_0101));
    ((u128::from(high) << 64 | u128::from(low)) << 8).to_le_bytes()
}

impl Draft {
    /// The span at `step.next` makes a call.
    #[inline(always)]
    fn push(&mut self) -> Option<()> {
        *self.calls.get_mut(self.depth)? = self.step.next;
        self.depth = self.depth.wrapping_add(1);
        Some(())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Place> {
        self.depth = self.depth.checked_sub(1)?;
        self.calls.get(self.depth).copied()
    }
}
