//! Walks through the code, a span at a time, as far as one packet proves.

use ptdec_core::span::{Span, View};
use ptdec_core::x86::Class;
use ptdec_core::{Block, Cause, Exit, FlowSink, Memory};

use super::returns::ReturnStack;
use super::rules::{Goal, Move, Resumption, follow};
use crate::{Config, Erratum, Memo};

/// A walk that needs no trace for this many spans, of up to 16 instructions, is given up.
const LONGEST_WALK: u32 = 1 << 20;

/// What a caller lends for the length of one chunk.
pub struct Context<'a, 'storage> {
    pub memory: &'a mut dyn Memory,
    pub memo: &'a mut Memo<'storage>,
    pub sink: &'a mut dyn FlowSink,
}

/// Why work on a packet ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The same call will go on from here.
    Paused,
    /// With the instruction that was reached, if the code is involved.
    Fault(Cause, Option<u64>),
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Met,
    /// Just after the instruction at this address.
    Passed(u64),
    /// Before a span that needs a later packet.
    Waiting,
    Left(Resumption),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Walker {
    /// The next instruction, which has not run.
    pub ip: u64,
    pub view: View,
    pub is_speculative: bool,
    pub returns: ReturnStack,
    /// Instructions since the last point that the trace fixed; a TRIG counts from there.
    pub unanchored: u32,
    guard: LoopGuard,
}

impl Walker {
    pub fn new() -> Self {
        Self {
            ip: 0,
            view: View::default(),
            is_speculative: false,
            returns: ReturnStack::new(),
            unanchored: 0,
            guard: LoopGuard::default(),
        }
    }

    /// Delivers the blocks up to `goal`. A `Goal::Count` includes the unanchored instructions.
    pub fn walk(
        &mut self,
        goal: Goal,
        config: &Config,
        context: &mut Context<'_, '_>,
    ) -> Result<Arrival, Stop> {
        let result = loop {
            let rest = match goal {
                Goal::Reach(address) if address == self.ip => break Ok(Arrival::Met),
                Goal::Count(count) if count <= self.unanchored => break Ok(Arrival::Met),
                Goal::Count(count) => Goal::Count(count.wrapping_sub(self.unanchored)),
                goal => goal,
            };
            if context.sink.wants_pause() {
                return Err(Stop::Paused);
            }
            if let Some(result) = self.advance(rest, config, context).transpose() {
                break result;
            }
        };
        self.guard = LoopGuard::default();
        if !matches!(goal, Goal::Pass(_)) {
            self.unanchored = 0;
        }
        result
    }

    /// Whether a walk of at most `limit` instructions that needs no trace comes to `address`.
    pub fn can_reach(&self, address: u64, limit: u32, context: &mut Context<'_, '_>) -> bool {
        let (mut ip, mut walked) = (self.ip, 0_u32);
        while ip != address && walked < limit {
            let Ok(span) = context.memo.span(context.memory, &self.view, ip) else { return false };
            match follow(&span, Goal::Reach(address)) {
                Move::Run(count) => return walked.wrapping_add(count.into()) <= limit,
                Move::Pass => {
                    (ip, walked) = (span.target(), walked.wrapping_add(span.count().into()))
                }
                _ => return false,
            }
        }
        ip == address
    }

    /// Whether the next instruction is VMLAUNCH or VMRESUME.
    pub fn is_at_vm_entry(&self, context: &mut Context<'_, '_>) -> bool {
        let span = context.memo.span(context.memory, &self.view, self.ip);
        span.is_ok_and(|span| span.count() == 1 && span.class() == Class::VmEntry)
    }

    fn advance(
        &mut self,
        goal: Goal,
        config: &Config,
        context: &mut Context<'_, '_>,
    ) -> Result<Option<Arrival>, Stop> {
        let span = context.memo.span(context.memory, &self.view, self.ip);
        let span = span.map_err(|cause| Stop::Fault(cause, Some(self.ip)))?;
        let sink = &mut *context.sink;
        match follow(&span, goal) {
            Move::Pass if goal == Goal::Leave(None) && leaves_unannounced(&span, config) => {
                return Ok(Some(self.leave(span, Some(span.target()), sink)));
            }
            Move::Pass => {
                self.pass(span, goal, sink);
                // A count ends of itself, and may well go round a loop.
                if !matches!(goal, Goal::Count(_)) && self.guard.is_stuck_at(self.ip) {
                    return Err(Stop::Fault(Cause::EndlessLoop, Some(self.ip)));
                }
                return Ok(None);
            }
            Move::Run(count) => {
                let part = span.prefix(count);
                self.pass(part, goal, sink);
                return Ok(Some(Arrival::Passed(part.last())));
            }
            Move::Conditional(true) => self.take(span, span.target(), sink),
            Move::Conditional(false) => self.deliver(span, Exit::Through, span.end(), sink),
            Move::Return => match self.returns.peek() {
                Some(target) => self.take(span, target, sink),
                None => return Err(self.fail(span, Cause::BadReturn, sink)),
            },
            Move::Indirect(target) => self.take(span, target, sink),
            Move::Leave(count) => {
                let next = if let Goal::Leave(next) = goal { next } else { None };
                return Ok(Some(self.leave(span.prefix(count), next, sink)));
            }
            Move::Wait => return Ok(Some(Arrival::Waiting)),
            Move::Mismatch => return Err(self.fail(span, Cause::TraceMismatch, sink)),
        }
        Ok(Some(Arrival::Met))
    }

    fn pass(&mut self, span: Span, goal: Goal, sink: &mut dyn FlowSink) {
        if let Goal::Pass(_) | Goal::Count(_) = goal {
            self.unanchored = self.unanchored.saturating_add(span.count().into());
        }
        if span.class().is_direct() {
            self.take(span, span.target(), sink);
        } else {
            self.deliver(span, Exit::Through, span.end(), sink);
        }
    }

    fn take(&mut self, span: Span, target: u64, sink: &mut dyn FlowSink) {
        if span.class().is_call() {
            self.returns.push(span.end());
        } else if span.class() == Class::Return {
            self.returns.pop();
        }
        self.deliver(span, Exit::Taken, target, sink);
    }

    fn deliver(&mut self, span: Span, exit: Exit, next: u64, sink: &mut dyn FlowSink) {
        sink.block(&Block::new(span, exit, Some(next), self.is_speculative));
        self.ip = next;
    }

    /// The return stack stays as it is: the other half of this call or return is not traced.
    fn leave(&self, span: Span, next: Option<u64>, sink: &mut dyn FlowSink) -> Arrival {
        sink.block(&Block::new(span, Exit::Left, next, self.is_speculative));
        Arrival::Left(Resumption::after(&span))
    }

    fn fail(&self, span: Span, cause: Cause, sink: &mut dyn FlowSink) -> Stop {
        sink.block(&Block::new(span, Exit::Unknown, None, self.is_speculative));
        Stop::Fault(cause, Some(span.last()))
    }
}

/// SKL014: the TIP.PGD of a direct branch out of the filter range has no address.
fn leaves_unannounced(span: &Span, config: &Config) -> bool {
    config.errata.contains(Erratum::Skl014)
        && span.class().is_direct()
        && config.filters_out(span.target())
}

/// Notices a cycle within three rounds of it, by Brent's method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct LoopGuard {
    mark: Option<u64>,
    spans: u32,
}

impl LoopGuard {
    fn is_stuck_at(&mut self, ip: u64) -> bool {
        let is_back = self.mark == Some(ip);
        self.spans = self.spans.wrapping_add(1);
        if self.spans.is_power_of_two() {
            self.mark = Some(ip);
        }
        is_back || self.spans > LONGEST_WALK
    }
}
