//! Places each event between the right two instructions.
//!
//! An event is placed by a FUP that follows it, by the next instruction that could have caused it,
//! or, while tracing is off, at once.

use ptdec_core::{Cause, EventKind, FlowSink, Memory};

use super::cue::{Cue, CueKind, Exec};
use super::held::{BranchEvent, FupOwner, Pending, SpaceChange, SpaceKind};
use super::tracker::{Handled, MISPLACED, Tracing, Tracker};
use super::walker::{self, Arrival, Context};
use crate::Packet;
use crate::packed::Packed;

impl Tracker {
    #[inline(never)]
    pub(super) fn event(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        offset: u64,
        context: &mut Context<'_, '_>,
    ) -> Handled {
        use Packet::*;
        let is_on = self.tracing == Tracing::On;
        let mut ip = None;
        let kind = match *packet {
            Stop if self.ip().is_none() => EventKind::Stop,
            Mnt { payload } => EventKind::Maintenance { payload },
            Cbr { ratio } => EventKind::CoreBusRatio { ratio },
            Pwrx { last, deepest, interrupt, store, autonomous } => {
                EventKind::PowerExit { last, deepest, interrupt, store, autonomous }
            }
            Bip { id, payload, .. } => {
                EventKind::RecordItem { block: self.block_type, id, payload }
            }
            Bep { has_ip } => {
                self.block_type = 0;
                if has_ip {
                    return self.await_fup(FupOwner::Event(Pending::RecordEnd));
                }
                EventKind::RecordEnd
            }
            Ptw { payload, size, has_ip: false } => {
                if let Arrival::Passed(address) = *arrival {
                    ip = Some(address);
                } else if is_on {
                    return Err(walker::Stop::Fault(
                        Cause::TraceMismatch,
                        Packed::some(self.walker.ip),
                    ));
                }
                EventKind::Ptwrite { payload, size }
            }
            Trig { fired, more, has_ip: false, instructions } => {
                ip = instructions.filter(|_| is_on).and(self.ip());
                EventKind::Trigger { fired, more }
            }
            Exstop { has_ip: false } => {
                self.execution_stop(offset, None, context.sink);
                return Ok(());
            }
            Pip { .. } | Vmcs { .. } => return self.space(packet, arrival, offset, context),
            ModeTsx { in_tx, abort } => {
                if self.transaction(in_tx, abort) {
                    self.place_fup_owner(offset, None, context.sink);
                }
                return Ok(());
            }
            Cfe { subtype, vector, has_ip } => {
                if self.control_flow_event(subtype, vector, has_ip)? {
                    self.place_fup_owner(offset, None, context.sink);
                }
                return Ok(());
            }
            _ => return self.hold(packet),
        };
        self.report(kind, offset, ip, context.sink);
        Ok(())
    }

    /// The packets that only prepare for a later one.
    #[inline(never)]
    fn hold(&mut self, packet: &Packet) -> Handled {
        match *packet {
            Packet::Ptw { payload, size, .. } => {
                return self.await_fup(FupOwner::Ptwrite { payload, size });
            }
            Packet::Trig { fired, more, .. } => {
                return self.await_fup(FupOwner::Event(Pending::Trigger { fired, more }));
            }
            Packet::Evd { subtype, payload } => {
                return self.held.event_data.add(subtype, payload).map_err(|_| MISPLACED);
            }
            Packet::ModeExec { cs_l, cs_d, interrupts } => {
                self.held.exec = Some(Exec::new(cs_l, cs_d, interrupts));
            }
            Packet::Mwait { hints, extensions } => self.held.mwait = Some((hints, extensions)),
            Packet::Pwre { state, sub_state, hardware } => {
                self.held.power_entry = Some((state, sub_state, hardware));
            }
            Packet::Exstop { .. } => return self.await_fup(FupOwner::ExecutionStop),
            Packet::Bbp { block, .. } => self.block_type = block,
            _ => return Err(MISPLACED),
        }
        Ok(())
    }

    #[inline(always)]
    fn await_fup(&mut self, owner: FupOwner) -> Handled {
        self.held.fup_owner = Some(owner);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn fup(&mut self, cue: &mut Cue, context: &mut Context<'_, '_>) -> Handled {
        let (CueKind::Packet(Packet::Fup(ip)), offset) = (cue.kind, cue.offset) else {
            return Ok(());
        };
        let ip = Some(ip.address().ok_or(MISPLACED)?);
        let is_on = self.tracing == Tracing::On;
        match self.held.fup_owner {
            // The rest is as for a PTW without a FUP.
            Some(FupOwner::Ptwrite { payload, size }) if is_on => {
                cue.kind = CueKind::Packet(Packet::Ptw { payload, size, has_ip: false });
            }
            Some(FupOwner::Branch(event)) if is_on => self.held.branch_event = Some(event),
            Some(FupOwner::Interruption(_)) if is_on => {
                self.place_fup_owner(offset, ip, context.sink);
                self.tracing = Tracing::Interrupted;
            }
            Some(FupOwner::ExecutionStop) => self.execution_stop(offset, ip, context.sink),
            Some(_) => self.place_fup_owner(offset, ip, context.sink),
            None if self.held.exec.is_some() => self.apply_exec(offset, ip, false, context.sink),
            None if is_on => self.tracing = Tracing::Interrupted,
            None => return Err(MISPLACED),
        }
        self.held.fup_owner = None;
        Ok(())
    }

    #[inline(never)]
    fn place_fup_owner(&mut self, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        let kind = match self.held.fup_owner.take() {
            Some(FupOwner::Event(pending) | FupOwner::Interruption(pending)) => {
                self.held.event(pending)
            }
            Some(FupOwner::Branch(event)) => Some(event.kind()),
            Some(FupOwner::Ptwrite { payload, size }) => Some(EventKind::Ptwrite { payload, size }),
            Some(FupOwner::ExecutionStop | FupOwner::Unknown) | None => None,
        };
        let Some(kind) = kind else { return };
        match kind {
            EventKind::TransactionBegin => self.walker.is_speculative = true,
            EventKind::TransactionCommit | EventKind::TransactionAbort => {
                self.walker.is_speculative = false;
            }
            _ => {}
        }
        self.emit(kind, offset, ip, sink);
    }

    /// Returns whether the event is due now, rather than at a FUP.
    fn transaction(&mut self, in_tx: bool, abort: bool) -> bool {
        let is_off = matches!(self.tracing, Tracing::Off(_));
        if !is_off || abort || in_tx != self.walker.is_speculative {
            self.held.fup_owner = Some(match (in_tx, abort) {
                (_, true) => FupOwner::Interruption(Pending::TransactionAbort),
                (true, _) => FupOwner::Event(Pending::TransactionBegin),
                _ => FupOwner::Event(Pending::TransactionCommit),
            });
        }
        is_off
    }

    /// Returns whether the event is due now, rather than at a FUP or a branch.
    #[inline(never)]
    fn control_flow_event(
        &mut self,
        subtype: u8,
        vector: u8,
        has_ip: bool,
    ) -> Result<bool, walker::Stop> {
        use EventKind::{Rsm, Sipi};
        let (data, pending) = (self.held.event_data, Pending::ControlFlow { subtype, vector });
        let Some(kind) = self.held.event_data.complete(subtype, vector).map_err(|_| MISPLACED)?
        else {
            self.held.fup_owner = has_ip.then_some(FupOwner::Unknown);
            return Ok(false);
        };
        let (owner, is_due) = match (has_ip, self.tracing == Tracing::On, BranchEvent::of(&kind)) {
            (true, _, Some(event)) => (FupOwner::Branch(event), false),
            (true, _, None) => (FupOwner::Event(pending), false),
            (false, true, Some(event)) => {
                self.held.branch_event = Some(event);
                return Ok(false);
            }
            (false, true, None) if !matches!(kind, Rsm | Sipi { .. }) => {
                (FupOwner::Interruption(pending), false)
            }
            (false, ..) => (FupOwner::Event(pending), true),
        };
        (self.held.fup_owner, self.held.event_data) = (Some(owner), data);
        Ok(is_due)
    }

    #[inline(always)]
    fn execution_stop(&mut self, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        self.release_mwait(offset, ip, sink);
        self.report_stop(offset, ip, sink);
        self.release_power_entry(offset, ip, sink);
    }

    #[inline(never)]
    fn report_stop(&mut self, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        self.emit(EventKind::ExecutionStop, offset, ip, sink);
    }

    #[inline(never)]
    fn space(
        &mut self,
        packet: &Packet,
        arrival: &Arrival,
        offset: u64,
        context: &mut Context<'_, '_>,
    ) -> Handled {
        let Some(change) = SpaceChange::of(packet) else { return Ok(()) };
        let is_vmcs = change.kind == SpaceKind::Vmcs;
        let waits = matches!(arrival, Arrival::Waiting) || self.tracing == Tracing::Interrupted;
        let is_exit = is_vmcs && self.tracing == Tracing::Interrupted;
        match self.held.spaces {
            _ if !waits => self.change_space(change, offset, context.memory, context.sink),
            [None, _] => self.held.spaces = [Some(change), None],
            // A page table belongs to its machine, so on the way out the machine changes first.
            [first, None] if is_exit => self.held.spaces = [Some(change), first],
            [first, None] => self.held.spaces = [first, Some(change)],
            _ => return Err(MISPLACED),
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn change_space(
        &mut self,
        change: SpaceChange,
        offset: u64,
        memory: &dyn Memory,
        sink: &mut dyn FlowSink,
    ) {
        let (view, address) = (&mut self.walker.view, change.address);
        let kind = match change.kind {
            SpaceKind::Paging { non_root } => {
                view.cr3 = address;
                EventKind::Paging { cr3: address, non_root }
            }
            SpaceKind::Vmcs => {
                view.vmcs = address;
                EventKind::Vmcs { base: address }
            }
        };
        view.update(memory);
        self.emit(kind, offset, self.ip(), sink);
    }

    /// Applies a waiting MODE.Exec. With `always`, the mode is reported even if it is the same.
    #[inline(never)]
    pub(super) fn apply_exec(
        &mut self,
        offset: u64,
        ip: Option<u64>,
        always: bool,
        sink: &mut dyn FlowSink,
    ) {
        let Some(Exec { mode, interrupts }) = self.held.exec.take() else { return };
        if core::mem::replace(&mut self.walker.view.mode, mode) != mode || always {
            self.emit(EventKind::ExecMode { mode }, offset, ip, sink);
        }
        let has_changed = core::mem::replace(&mut self.interrupts, interrupts) != interrupts;
        if has_changed && self.settings.iflags_events {
            self.emit(EventKind::InterruptFlag { set: interrupts }, offset, ip, sink);
        }
    }

    /// Reports the events that the branch just taken has caused.
    #[inline(always)]
    pub(super) fn after_branch(&mut self, offset: u64, context: &mut Context<'_, '_>) {
        if self.held.branch_event.is_some() {
            self.release_branch_event(offset, context.sink);
        }
        while let [Some(change), later] = self.held.spaces {
            self.held.spaces = [later, None];
            self.change_space(change, offset, context.memory, context.sink);
        }
    }

    #[inline(never)]
    fn release_branch_event(&mut self, offset: u64, sink: &mut dyn FlowSink) {
        if let Some(event) = self.held.branch_event.take() {
            self.emit(event.kind(), offset, None, sink);
        }
    }

    /// Reports, without a place, the events whose FUP or EXSTOP cannot come after `packet`.
    #[inline(never)]
    pub(super) fn release_overtaken(
        &mut self,
        packet: &Packet,
        offset: u64,
        context: &mut Context<'_, '_>,
    ) {
        if matches!(packet, Packet::Fup(_) | Packet::Cbr { .. } | Packet::Mnt { .. }) {
            return;
        }
        self.release_fup_owner(offset, context.sink);
        let goes_on = match packet {
            Packet::Pwre { .. } => self.held.power_entry.is_none(),
            other => matches!(other, Packet::Exstop { .. }),
        };
        if !goes_on {
            self.release_power_events(offset, context.sink);
        }
    }

    /// Reports all that waits, since the packets that would place it are lost.
    #[inline(never)]
    pub(super) fn release_all(&mut self, offset: u64, context: &mut Context<'_, '_>) {
        self.release_fup_owner(offset, context.sink);
        self.release_power_events(offset, context.sink);
        self.after_branch(offset, context);
    }

    #[inline(always)]
    fn release_fup_owner(&mut self, offset: u64, sink: &mut dyn FlowSink) {
        if matches!(self.held.fup_owner, Some(FupOwner::ExecutionStop)) {
            self.release_power_entry(offset, None, sink);
            self.execution_stop(offset, None, sink);
        } else if self.held.fup_owner.is_some() {
            self.place_fup_owner(offset, None, sink);
        }
        self.held.fup_owner = None;
    }

    #[inline(always)]
    fn release_power_events(&mut self, offset: u64, sink: &mut dyn FlowSink) {
        self.release_mwait(offset, None, sink);
        self.release_power_entry(offset, None, sink);
    }

    #[inline(never)]
    fn release_mwait(&mut self, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        if let Some((hints, extensions)) = self.held.mwait.take() {
            self.emit(EventKind::Mwait { hints, extensions }, offset, ip, sink);
        }
    }

    #[inline(never)]
    fn release_power_entry(&mut self, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        if let Some((state, sub_state, hardware)) = self.held.power_entry.take() {
            self.emit(EventKind::PowerEntry { state, sub_state, hardware }, offset, ip, sink);
        }
    }
}
