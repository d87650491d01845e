//! Places each event between the right two instructions.
//!
//! An event is placed by a FUP that follows it, by the next instruction that could have caused it,
//! or, while tracing is off, at once.

use ptdec_core::x86::Class;
use ptdec_core::{Cause, EventKind, FlowSink, Memory};

use super::cue::{Cue, CueKind, Exec};
use super::held::{BranchEvent, FupOwner, SpaceChange};
use super::rules::Goal;
use super::tracker::{Handled, MISPLACED, Tracing, Tracker};
use super::walker::{Arrival, Context, Stop};
use crate::{Erratum, Packet};

/// BDM64: an abort further than this from a branch's target shows that the target is wrong.
const ABORT_REACH: u32 = 256;

impl Tracker {
    pub(super) fn event(
        &mut self,
        packet: Packet,
        offset: u64,
        context: &mut Context<'_, '_>,
    ) -> Handled {
        use Packet::*;
        let misplaced = |_| MISPLACED;
        let kind = match packet {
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
                    return self.await_fup(FupOwner::Event(EventKind::RecordEnd));
                }
                EventKind::RecordEnd
            }
            Ptw { payload, size, has_ip: true } => {
                return self.await_fup(FupOwner::Ptwrite { payload, size });
            }
            Ptw { payload, size, .. } => {
                return self.ptwrite(EventKind::Ptwrite { payload, size }, offset, context);
            }
            Exstop { has_ip: true } => return self.await_fup(FupOwner::ExecutionStop),
            Trig { fired, more, has_ip, instructions } => {
                let kind = EventKind::Trigger { fired, more };
                return self.trigger(kind, has_ip, instructions, offset, context);
            }
            Pip { cr3, non_root } => {
                return self.space(SpaceChange::Paging { cr3, non_root }, offset, context);
            }
            Vmcs { base } => return self.space(SpaceChange::Vmcs { base }, offset, context),
            ModeTsx { in_tx, abort } => {
                return self.transaction(in_tx, abort, offset, context.sink);
            }
            Cfe { subtype, vector, has_ip } => {
                let kind = self.held.event_data.complete(subtype, vector).map_err(misplaced)?;
                return self.control_flow_event(kind, has_ip, offset, context.sink);
            }
            Evd { subtype, payload } => {
                return self.held.event_data.add(subtype, payload).map_err(misplaced);
            }
            other => return self.hold(other, offset, context.sink),
        };
        self.emit(kind, offset, None, context.sink);
        Ok(())
    }

    /// The packets that only prepare for a later one.
    fn hold(&mut self, packet: Packet, offset: u64, sink: &mut dyn FlowSink) -> Handled {
        match packet {
            Packet::ModeExec { cs_l, cs_d, interrupts } => {
                self.held.exec = Some(Exec::new(cs_l, cs_d, interrupts));
            }
            Packet::Mwait { hints, extensions } => self.held.mwait = Some((hints, extensions)),
            Packet::Pwre { state, sub_state, hardware } => {
                self.held.power_entry = Some((state, sub_state, hardware));
            }
            Packet::Exstop { .. } => self.execution_stop(offset, None, sink),
            Packet::Bbp { block, .. } => self.block_type = block,
            _ => return Err(MISPLACED),
        }
        Ok(())
    }

    fn await_fup(&mut self, owner: FupOwner) -> Handled {
        self.held.fup_owner = Some(owner);
        Ok(())
    }

    pub(super) fn fup(&mut self, ip: u64, cue: &mut Cue, context: &mut Context<'_, '_>) -> Handled {
        let (offset, owner) = (cue.offset, self.held.fup_owner);
        let is_on = self.tracing == Tracing::On;
        if is_on {
            if owner == Some(FupOwner::Interruption(EventKind::TransactionAbort)) {
                self.distrust_last_target(ip, cue, context);
            }
            self.reach(ip, context)?;
        }
        self.held.fup_owner = None;
        let sink = &mut *context.sink;
        match owner {
            Some(FupOwner::Ptwrite { payload, size }) if is_on => {
                // The rest is as for a PTW without a FUP, also after a pause.
                cue.kind = CueKind::Packet(Packet::Ptw { payload, size, has_ip: false });
                return self.ptwrite(EventKind::Ptwrite { payload, size }, offset, context);
            }
            Some(FupOwner::Ptwrite { payload, size }) => {
                self.emit(EventKind::Ptwrite { payload, size }, offset, Some(ip), sink);
            }
            Some(FupOwner::Branch(event)) if is_on => self.held.branch_event = Some(event),
            Some(FupOwner::Interruption(kind)) if is_on => {
                self.place(kind, offset, Some(ip), sink);
                self.tracing = Tracing::Interrupted;
            }
            Some(FupOwner::Branch(event)) => self.emit(event.kind(), offset, Some(ip), sink),
            Some(FupOwner::Event(kind) | FupOwner::Interruption(kind)) => {
                self.place(kind, offset, Some(ip), sink);
            }
            Some(FupOwner::ExecutionStop) => self.execution_stop(offset, Some(ip), sink),
            Some(FupOwner::Unknown) => {}
            None if self.held.exec.is_some() => self.apply_exec(offset, Some(ip), false, sink),
            None if is_on => self.tracing = Tracing::Interrupted,
            None => return Err(MISPLACED),
        }
        Ok(())
    }

    /// BDM64: the branch before an abort at `ip` may have been given a wrong target.
    fn distrust_last_target(&mut self, ip: u64, cue: &mut Cue, context: &mut Context<'_, '_>) {
        if self.walker.can_reach(ip, ABORT_REACH, context) {
            return;
        }
        if self.config.errata.contains(Erratum::Bdm64) {
            self.walker.ip = ip;
        } else {
            cue.suspect = Some(Erratum::Bdm64);
        }
    }

    /// Reports `kind`, which may change the transaction state.
    fn place(&mut self, kind: EventKind, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        match kind {
            EventKind::TransactionBegin => self.walker.is_speculative = true,
            EventKind::TransactionCommit | EventKind::TransactionAbort => {
                self.walker.is_speculative = false;
            }
            _ => {}
        }
        self.emit(kind, offset, ip, sink);
    }

    fn transaction(
        &mut self,
        in_tx: bool,
        abort: bool,
        offset: u64,
        sink: &mut dyn FlowSink,
    ) -> Handled {
        let kind = match (in_tx, abort) {
            (_, true) => EventKind::TransactionAbort,
            (true, _) => EventKind::TransactionBegin,
            _ => EventKind::TransactionCommit,
        };
        if !matches!(self.tracing, Tracing::Off(_)) {
            return self.await_fup(if abort {
                FupOwner::Interruption(kind)
            } else {
                FupOwner::Event(kind)
            });
        } else if abort || in_tx != self.walker.is_speculative {
            self.place(kind, offset, None, sink);
        }
        Ok(())
    }

    fn ptwrite(&mut self, kind: EventKind, offset: u64, context: &mut Context<'_, '_>) -> Handled {
        let mut ip = None;
        if self.tracing == Tracing::On {
            let arrival = self.walker.walk(Goal::Pass(Class::Ptwrite), &self.config, context)?;
            let Arrival::Passed(address) = arrival else {
                return Err(Stop::Fault(Cause::TraceMismatch, Some(self.walker.ip)));
            };
            ip = Some(address);
        }
        self.emit(kind, offset, ip, context.sink);
        Ok(())
    }

    fn trigger(
        &mut self,
        kind: EventKind,
        has_ip: bool,
        instructions: Option<u16>,
        offset: u64,
        context: &mut Context<'_, '_>,
    ) -> Handled {
        if has_ip {
            return self.await_fup(FupOwner::Event(kind));
        }
        let count = instructions.filter(|_| self.tracing == Tracing::On);
        if let Some(count) = count {
            self.walker.walk(Goal::Count(count.into()), &self.config, context)?;
        }
        self.emit(kind, offset, count.and(self.ip()), context.sink);
        Ok(())
    }

    fn control_flow_event(
        &mut self,
        kind: Option<EventKind>,
        has_ip: bool,
        offset: u64,
        sink: &mut dyn FlowSink,
    ) -> Handled {
        use EventKind::{Rsm, Sipi};
        let Some(kind) = kind else {
            return if has_ip { self.await_fup(FupOwner::Unknown) } else { Ok(()) };
        };
        match (has_ip, self.tracing == Tracing::On, BranchEvent::of(&kind)) {
            (true, _, Some(event)) => return self.await_fup(FupOwner::Branch(event)),
            (true, _, None) => return self.await_fup(FupOwner::Event(kind)),
            (false, true, Some(event)) => self.held.branch_event = Some(event),
            (false, true, None) if !matches!(kind, Rsm | Sipi { .. }) => {
                return self.await_fup(FupOwner::Interruption(kind));
            }
            (false, ..) => self.emit(kind, offset, None, sink),
        }
        Ok(())
    }

    fn execution_stop(&mut self, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        self.release_mwait(offset, ip, sink);
        self.emit(EventKind::ExecutionStop, offset, ip, sink);
        self.release_power_entry(offset, ip, sink);
    }

    fn space(
        &mut self,
        change: SpaceChange,
        offset: u64,
        context: &mut Context<'_, '_>,
    ) -> Handled {
        let is_vmcs = matches!(change, SpaceChange::Vmcs { .. });
        let waits = match self.tracing {
            Tracing::On => {
                let class = if is_vmcs { Class::Vmptrld } else { Class::MoveToCr3 };
                self.walker.walk(Goal::Pass(class), &self.config, context)? == Arrival::Waiting
            }
            tracing => tracing == Tracing::Interrupted,
        };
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

    pub(super) fn change_space(
        &mut self,
        change: SpaceChange,
        offset: u64,
        memory: &dyn Memory,
        sink: &mut dyn FlowSink,
    ) {
        let view = &mut self.walker.view;
        let kind = match change {
            SpaceChange::Paging { cr3, non_root } => {
                view.space.cr3 = Some(cr3);
                EventKind::Paging { cr3, non_root }
            }
            SpaceChange::Vmcs { base } => {
                view.space.vmcs = Some(base);
                EventKind::Vmcs { base }
            }
        };
        view.version = memory.version(view.space);
        self.emit(kind, offset, self.ip(), sink);
    }

    /// Applies a waiting MODE.Exec. With `always`, the mode is reported even if it is the same.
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
        if has_changed && self.config.iflags_events {
            self.emit(EventKind::InterruptFlag { set: interrupts }, offset, ip, sink);
        }
    }

    /// Reports the events that the branch just taken has caused.
    pub(super) fn after_branch(&mut self, offset: u64, context: &mut Context<'_, '_>) {
        if let Some(event) = self.held.branch_event.take() {
            self.emit(event.kind(), offset, None, context.sink);
        }
        for change in core::mem::take(&mut self.held.spaces).into_iter().flatten() {
            self.change_space(change, offset, context.memory, context.sink);
        }
    }

    /// Reports, without a place, the events whose FUP or EXSTOP cannot come after `packet`.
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
    pub(super) fn release_all(&mut self, offset: u64, context: &mut Context<'_, '_>) {
        self.release_fup_owner(offset, context.sink);
        self.release_power_events(offset, context.sink);
        self.after_branch(offset, context);
    }

    fn release_fup_owner(&mut self, offset: u64, sink: &mut dyn FlowSink) {
        match self.held.fup_owner.take() {
            Some(FupOwner::Branch(event)) => self.emit(event.kind(), offset, None, sink),
            Some(FupOwner::Event(kind) | FupOwner::Interruption(kind)) => {
                self.place(kind, offset, None, sink);
            }
            Some(FupOwner::Ptwrite { payload, size }) => {
                self.emit(EventKind::Ptwrite { payload, size }, offset, None, sink);
            }
            Some(FupOwner::ExecutionStop) => {
                self.release_power_entry(offset, None, sink);
                self.execution_stop(offset, None, sink);
            }
            Some(FupOwner::Unknown) | None => {}
        }
    }

    fn release_power_events(&mut self, offset: u64, sink: &mut dyn FlowSink) {
        self.release_mwait(offset, None, sink);
        self.release_power_entry(offset, None, sink);
    }

    fn release_mwait(&mut self, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        if let Some((hints, extensions)) = self.held.mwait.take() {
            self.emit(EventKind::Mwait { hints, extensions }, offset, ip, sink);
        }
    }

    fn release_power_entry(&mut self, offset: u64, ip: Option<u64>, sink: &mut dyn FlowSink) {
        if let Some((state, sub_state, hardware)) = self.held.power_entry.take() {
            self.emit(EventKind::PowerEntry { state, sub_state, hardware }, offset, ip, sink);
        }
    }
}
