//! Follows the cues that move execution: TNT, the TIPs, PSB+ and overflow.
//!
//! A cue is applied again from the top after a pause, so each handler walks before it changes
//! anything else. The cues that only report an event are in [`super::events`].

use ptdec_core::{Cause, Error, Event, EventKind, FlowSink, Memory};

use super::cue::{Cue, CueKind, Packed, Status};
use super::held::Held;
use super::rules::{Goal, Resumption};
use super::walker::{Arrival, Context, Stop, Walker};
use crate::{Config, Erratum, Ip, Packet, Tnt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracing {
    On,
    /// A FUP has stopped the walk at the walker's address; a TIP or TIP.PGD will say what for.
    Interrupted,
    Off(Resumption),
    /// Nothing has been decoded `since` this offset. A PSB+ ends that, and with `takes_any_ip` so
    /// does any packet that holds an address.
    Lost {
        since: u64,
        takes_any_ip: bool,
    },
}

/// The paused walk of a cue, which is therefore not used up.
pub struct Paused;

pub type Handled = Result<(), Stop>;

pub const MISPLACED: Stop = Stop::Fault(Cause::BadContext, None);

#[derive(Clone, Debug, PartialEq)]
pub struct Tracker {
    pub config: Config,
    pub tracing: Tracing,
    pub walker: Walker,
    /// Results that no branch has taken yet, and the offset of their TNT.
    pub bits: Option<(Tnt, u64)>,
    pub held: Held,
    pub interrupts: bool,
    /// The type of the open block of a PEBS record.
    pub block_type: u8,
    /// The time that the sink was last told.
    pub tsc: Option<u64>,
    /// The time of the last event, kept only for ticks.
    ticked: Packed,
}

impl Tracker {
    /// Out of line, so that it is built in place and not on a small stack.
    #[inline(never)]
    pub fn new(config: Config) -> Self {
        let lost = Tracing::Lost { since: config.offset, takes_any_ip: false };
        Self {
            config,
            tracing: if config.no_sync { Tracing::Off(Resumption::Unknown) } else { lost },
            walker: Walker::new(),
            bits: None,
            held: Held::default(),
            interrupts: false,
            block_type: 0,
            tsc: None,
            ticked: Packed::NONE,
        }
    }

    #[inline(always)]
    pub fn set_time(&mut self, tsc: Option<u64>, sink: &mut (impl FlowSink + ?Sized)) {
        if let Some(now) = tsc.filter(|_| tsc != self.tsc) {
            self.tsc = tsc;
            sink.time(now);
        }
    }

    #[inline(never)]
    pub fn emit(&mut self, kind: EventKind, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        if self.config.tick_events {
            self.ticked = self.tsc.into();
        }
        sink.event(&Event::new(kind, offset, ip, self.tsc));
    }

    /// The next instruction, if tracing is on.
    pub fn ip(&self) -> Option<u64> {
        matches!(self.tracing, Tracing::On | Tracing::Interrupted).then_some(self.walker.ip)
    }

    pub fn apply(&mut self, cue: &mut Cue, context: &mut Context<'_, '_>) -> Result<(), Paused> {
        self.set_time(cue.tsc.get(), context.sink);
        // After an error, the same cue may be the point at which decoding goes on. A PTW's
        // FUP can fail twice, and a pause starts this count again, so it must never cut that short.
        for _ in 0..3 {
            let (cause, ip) = match self.handle(cue, context) {
                Ok(()) => break,
                Err(Stop::Paused) => return Err(Paused),
                Err(Stop::Fault(cause, ip)) => (cause, ip),
            };
            let is_packet_fault = matches!(cue.kind, CueKind::Fault(_));
            let takes_any_ip = self.config.resync && !is_packet_fault;
            self.fail(cue.offset, (cause, ip), cue.suspect, takes_any_ip, context.sink);
            let restarts = match cue.kind {
                CueKind::Status(_) => !(takes_any_ip && cause == Cause::BadStatusUpdate),
                _ => takes_any_ip && ip.is_some(),
            };
            if !restarts {
                break;
            }
        }
        Ok(())
    }

    /// Gives the waiting results to their branches, up to one that waits for a deferred TIP.
    pub fn use_bits(&mut self, context: &mut Context<'_, '_>) -> Result<(), Paused> {
        while let Some((bits, offset)) = self.bits {
            let Some((is_taken, rest)) = bits.split_first() else { break };
            match self.walker.walk(Goal::Bit(is_taken), &self.config, context) {
                Ok(Arrival::Waiting) => break,
                Ok(_) => {
                    self.bits = (!rest.is_empty()).then_some((rest, offset));
                    self.after_branch(offset, context);
                    self.tick(offset, context.sink);
                }
                Err(Stop::Paused) => return Err(Paused),
                Err(Stop::Fault(cause, ip)) => {
                    self.fail(offset, (cause, ip), None, self.config.resync, context.sink);
                }
            }
        }
        Ok(())
    }

    /// Reports what the end of the data leaves open.
    pub fn finish(&mut self, end: u64, context: &mut Context<'_, '_>) {
        self.release_all(end, context);
        if let Some(ip) = self.ip() {
            self.emit(EventKind::EndOfTrace, end, Some(ip), context.sink);
        }
        self.found(end, context.sink);
        self.bits = None;
        self.turn_off(Resumption::Unknown);
    }

    fn handle(&mut self, cue: &mut Cue, context: &mut Context<'_, '_>) -> Handled {
        let offset = cue.offset;
        match (cue.kind, self.tracing) {
            (CueKind::Fault(cause), _) => return Err(Stop::Fault(cause, None)),
            (CueKind::Status(status), _) => return self.status(&status, offset, context),
            (CueKind::Packet(Packet::Mnt { .. }), _) => {}
            (_, Tracing::Lost { takes_any_ip: false, .. }) => return Ok(()),
            (_, Tracing::Lost { .. }) if !self.recover(cue, context) => return Ok(()),
            _ => {}
        }
        let packet = match cue.kind {
            CueKind::Packet(packet) => packet,
            CueKind::Overflow { resumes } => return self.overflow(resumes, offset, context),
            CueKind::Resume(ip) => return self.resume(ip, offset, context),
            CueKind::Status(_) | CueKind::Fault(_) => return Ok(()),
        };
        self.release_overtaken(&packet, offset, context);
        match packet {
            Packet::ShortTnt(bits) | Packet::LongTnt(bits) => self.tnt(bits, offset),
            Packet::Tip(ip) => self.tip(ip, offset, context),
            Packet::TipPge(ip) => self.enable(ip, offset, context),
            Packet::TipPgd(ip) => self.disable(ip.address(), cue, context),
            Packet::Fup(ip) => self.fup(ip.address().ok_or(MISPLACED)?, cue, context),
            _ => self.event(packet, offset, context),
        }
    }

    /// Takes the place from `cue` if it tells one. False if that uses the cue up.
    fn recover(&mut self, cue: &Cue, context: &mut Context<'_, '_>) -> bool {
        use Packet::*;
        let (offset, off) = (cue.offset, Tracing::Off(Resumption::Unknown));
        let (tracing, ip) = match cue.kind {
            CueKind::Packet(Tip(ip) | Fup(ip)) if ip.address().is_some() => (Tracing::On, ip),
            CueKind::Packet(TipPge(_) | TipPgd(_)) | CueKind::Overflow { .. } => {
                (off, Ip::SUPPRESSED)
            }
            CueKind::Packet(ShortTnt(_) | LongTnt(_) | Tip(_) | Fup(_) | PsbEnd) => return false,
            _ => return true,
        };
        self.found(offset, context.sink);
        (self.tracing, self.walker.ip) = (tracing, ip.address().unwrap_or(0));
        match cue.kind {
            CueKind::Packet(Tip(_)) => self.after_tip(offset, context),
            CueKind::Packet(TipPgd(ip)) => {
                self.emit(EventKind::Disabled { at: None }, offset, ip.address(), context.sink);
            }
            _ => return true,
        }
        false
    }

    fn tnt(&mut self, bits: Tnt, offset: u64) -> Handled {
        if self.tracing != Tracing::On {
            return Err(MISPLACED);
        } else if !bits.is_empty() {
            self.expect_no_bits()?;
            self.bits = Some((bits, offset));
        }
        Ok(())
    }

    fn tip(&mut self, ip: Ip, offset: u64, context: &mut Context<'_, '_>) -> Handled {
        let to = ip.address().ok_or(MISPLACED)?;
        match self.tracing {
            Tracing::On => {
                self.walker.walk(Goal::Target(to), &self.config, context)?;
            }
            Tracing::Interrupted => {
                let from = core::mem::replace(&mut self.walker.ip, to);
                self.tracing = Tracing::On;
                self.emit(EventKind::AsyncBranch { from, to }, offset, None, context.sink);
            }
            _ => return Err(MISPLACED),
        }
        self.after_tip(offset, context);
        Ok(())
    }

    fn after_tip(&mut self, offset: u64, context: &mut Context<'_, '_>) {
        self.after_branch(offset, context);
        self.apply_exec(offset, self.ip(), true, context.sink);
        self.tick(offset, context.sink);
    }

    fn enable(&mut self, ip: Ip, offset: u64, context: &mut Context<'_, '_>) -> Handled {
        let (Tracing::Off(expected), Some(ip)) = (self.tracing, ip.address()) else {
            return Err(MISPLACED);
        };
        let resumed = self.turn_on(ip, expected);
        self.emit(EventKind::Enabled { resumed }, offset, Some(ip), context.sink);
        self.apply_exec(offset, Some(ip), true, context.sink);
        Ok(())
    }

    /// Returns whether tracing goes on where it had left off.
    #[inline(always)]
    pub fn turn_on(&mut self, ip: u64, expected: Resumption) -> bool {
        if expected == Resumption::Caller && self.walker.returns.peek() == Some(ip) {
            // The untraced code has made the return, as after a call through a PLT.
            self.walker.returns.pop();
        }
        (self.tracing, self.walker.ip) = (Tracing::On, ip);
        expected == Resumption::At(ip)
    }

    #[inline(always)]
    pub fn turn_off(&mut self, expected: Resumption) {
        (self.tracing, self.walker.ip, self.walker.unanchored) = (Tracing::Off(expected), 0, 0);
    }

    fn disable(
        &mut self,
        to: Option<u64>,
        cue: &mut Cue,
        context: &mut Context<'_, '_>,
    ) -> Handled {
        let errata = self.config.errata;
        if self.tracing == Tracing::Interrupted {
            let at = self.walker.ip;
            if !(errata.contains(Erratum::Skd022) && self.walker.is_at_vm_entry(context)) {
                self.turn_off(Resumption::At(at));
                self.emit(EventKind::Disabled { at: Some(at) }, cue.offset, to, context.sink);
                self.after_branch(cue.offset, context);
                return Ok(());
            }
            self.tracing = Tracing::On;
        }
        if self.tracing != Tracing::On {
            return Err(MISPLACED);
        }
        self.expect_no_bits()?;
        if to.is_none() && self.config.has_filters() && !errata.contains(Erratum::Skl014) {
            cue.suspect = Some(Erratum::Skl014);
        }
        let arrival = self.walker.walk(Goal::Leave(to), &self.config, context)?;
        self.turn_off(if let Arrival::Left(next) = arrival { next } else { Resumption::Unknown });
        self.after_branch(cue.offset, context);
        self.emit(EventKind::Disabled { at: None }, cue.offset, to, context.sink);
        Ok(())
    }

    fn status(&mut self, status: &Status, offset: u64, context: &mut Context<'_, '_>) -> Handled {
        let ip = status.ip.get();
        match (self.tracing, ip) {
            (Tracing::Interrupted, _) => return Err(MISPLACED),
            (Tracing::On, None) => return Err(Stop::Fault(Cause::BadStatusUpdate, None)),
            (Tracing::On, Some(ip)) => {
                self.reach(ip, context)?;
                if status.exec.is_some_and(|exec| exec.mode != self.walker.view.mode) {
                    return Err(Stop::Fault(Cause::BadStatusUpdate, None));
                }
            }
            (Tracing::Lost { .. }, _) => {
                self.found(offset, context.sink);
                self.held = Held::default();
                self.turn_off(Resumption::Unknown);
            }
            (Tracing::Off(_), _) => {}
        }
        if let Some(ip) = ip {
            self.turn_on(ip, Resumption::Unknown);
        }
        self.restate(status, context.memory);
        self.emit(EventKind::Sync { ratio: status.ratio }, offset, ip, context.sink);
        Ok(())
    }

    #[inline(always)]
    pub fn restate(&mut self, status: &Status, memory: &dyn Memory) {
        let walker = &mut self.walker;
        walker.returns.clear();
        walker.is_speculative = status.in_tx;
        if let Some(exec) = status.exec {
            (walker.view.mode, self.interrupts) = (exec.mode, exec.interrupts);
        }
        let mut space = walker.view.space;
        (space.cr3, space.vmcs) =
            (status.cr3.get().or(space.cr3), status.vmcs.get().or(space.vmcs));
        if space != walker.view.space {
            (walker.view.space, walker.view.version) = (space, memory.version(space));
        }
    }

    fn overflow(&mut self, resumes: bool, offset: u64, context: &mut Context<'_, '_>) -> Handled {
        self.release_all(offset, context);
        self.forget_branches();
        self.held = Held::default();
        self.walker.is_speculative = false;
        self.turn_off(Resumption::Unknown);
        if !resumes {
            self.emit(EventKind::Overflow, offset, None, context.sink);
        }
        Ok(())
    }

    fn resume(&mut self, ip: u64, offset: u64, context: &mut Context<'_, '_>) -> Handled {
        self.turn_on(ip, Resumption::Unknown);
        self.emit(EventKind::Overflow, offset, Some(ip), context.sink);
        self.apply_exec(offset, Some(ip), true, context.sink);
        Ok(())
    }

    /// Walks to `ip`, which the results so far must all lie before.
    pub fn reach(&mut self, ip: u64, context: &mut Context<'_, '_>) -> Handled {
        self.expect_no_bits()?;
        self.walker.walk(Goal::Reach(ip), &self.config, context).map(|_| ())
    }

    /// Results that are left wait at an indirect branch, for a TIP that should have come by now.
    fn expect_no_bits(&self) -> Handled {
        self.bits.map_or(Ok(()), |_| Err(Stop::Fault(Cause::TraceMismatch, Some(self.walker.ip))))
    }

    fn tick(&mut self, offset: u64, sink: &mut dyn FlowSink) {
        if self.config.tick_events && self.tsc != self.ticked.get() {
            self.emit(EventKind::Tick, offset, self.ip(), sink);
        }
    }

    fn forget_branches(&mut self) {
        self.bits = None;
        self.walker.returns.clear();
    }

    fn fail(
        &mut self,
        offset: u64,
        (cause, ip): (Cause, Option<u64>),
        suspect: Option<Erratum>,
        takes_any_ip: bool,
        sink: &mut dyn FlowSink,
    ) {
        let mut error = Error::new(offset, cause);
        (error.ip, error.erratum) = (ip, suspect.map(Erratum::name));
        sink.error(&error);
        let since = if let Tracing::Lost { since, .. } = self.tracing { since } else { offset };
        self.forget_branches();
        self.turn_off(Resumption::Unknown);
        self.tracing = Tracing::Lost { since, takes_any_ip };
        if !takes_any_ip {
            self.held = Held::default();
        }
    }

    /// Counts the bytes up to `offset` as skipped, if the place had been lost.
    fn found(&mut self, offset: u64, sink: &mut dyn FlowSink) {
        if let Tracing::Lost { since, .. } = self.tracing
            && offset > since
        {
            sink.skipped(since, offset.wrapping_sub(since));
        }
    }
}
