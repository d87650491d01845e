//! Applies a cue: walks to its goal, and only then lets it change anything. So after a pause it
//! can be applied again from the top.

use super::cue::{Cue, CueKind, Status};
use super::rules::Goal;
use super::tracker::{Handled, Paused, Tracing, Tracker};
use super::walker::{Arrival, Context, Stop};
use crate::Packet;
use crate::packed::Packed;

impl Tracker {
    /// `status` is that of the cue, if it is a PSB+.
    #[inline(always)]
    pub fn apply(
        &mut self,
        (cue, status): (&mut Cue, &Status),
        context: &mut Context<'_, '_>,
    ) -> Result<(), Paused> {
        self.set_time(cue.tsc(), context.sink);
        // A PTW's FUP comes twice and can fail twice. A pause starts this count again, so it must
        // never cut that short.
        for _ in 0..4 {
            if !self.admit(cue, context) {
                break;
            }
            let walked = match &self.goal(cue, status, context) {
                Ok(Some(goal)) => self.walker.walk(goal, &self.settings, context),
                Ok(None) => Ok(Arrival::Met),
                Err(stop) => Err(*stop),
            };
            if !self.conclude(cue, status, &walked, context)? {
                break;
            }
        }
        Ok(())
    }

    /// False if the place is lost, and `cue` has no more use.
    #[inline(always)]
    fn admit(&mut self, cue: &Cue, context: &mut Context<'_, '_>) -> bool {
        let is_heeded = match (&cue.kind, &self.tracing) {
            (
                CueKind::Fault(_) | CueKind::Status { .. } | CueKind::Packet(Packet::Mnt { .. }),
                _,
            ) => true,
            (_, Tracing::Lost { takes_any_ip, .. }) => *takes_any_ip && self.recover(cue, context),
            _ => true,
        };
        if let (true, CueKind::Packet(packet)) = (is_heeded, &cue.kind) {
            self.release_overtaken(packet, cue.offset, context);
        }
        is_heeded
    }

    /// Returns whether `cue` is to be applied again.
    #[inline(never)]
    fn conclude(
        &mut self,
        cue: &mut Cue,
        status: &Status,
        walked: &Result<Arrival, Stop>,
        context: &mut Context<'_, '_>,
    ) -> Result<bool, Paused> {
        let was_fup = matches!(cue.kind, CueKind::Packet(Packet::Fup(_)));
        let handled = match walked {
            Ok(arrival) => self.handle(cue, status, arrival, context),
            Err(stop) => Err(*stop),
        };
        match &handled {
            Ok(()) => Ok(was_fup && matches!(cue.kind, CueKind::Packet(Packet::Ptw { .. }))),
            Err(Stop::Paused) => Err(Paused),
            Err(Stop::Fault(cause, ip)) => Ok(self.refuse(cue, *cause, ip, context.sink)),
        }
    }

    #[inline(always)]
    fn handle(
        &mut self,
        cue: &mut Cue,
        status: &Status,
        arrival: &Arrival,
        context: &mut Context<'_, '_>,
    ) -> Handled {
        match &cue.kind {
            CueKind::Status { is_cut, .. } => {
                if *is_cut {
                    self.release_all(cue.offset, context);
                }
                if *is_cut && self.ip().is_some() {
                    // So that the lack of a FUP contradicts nothing.
                    self.overflow(true, cue.offset, context)?;
                }
                self.status(cue, status, context)
            }
            CueKind::Overflow { resumes } => {
                self.release_all(cue.offset, context);
                self.overflow(*resumes, cue.offset, context)
            }
            CueKind::Resume(ip) => self.resume(ip, cue.offset, context),
            CueKind::Packet(Packet::ShortTnt(bits) | Packet::LongTnt(bits)) => {
                self.tnt(*bits, cue.offset)
            }
            CueKind::Packet(Packet::Tip(ip)) => self.tip(ip, cue.offset, context),
            CueKind::Packet(Packet::TipPge(ip)) => self.enable(ip, cue.offset, context),
            CueKind::Packet(Packet::TipPgd(ip)) => self.disable(ip, arrival, cue.offset, context),
            CueKind::Packet(Packet::Fup(_)) => self.fup(cue, context),
            CueKind::Packet(packet) => self.event(packet, arrival, cue.offset, context),
            CueKind::Fault(cause) => Err(Stop::Fault(*cause, Packed::NONE)),
        }
    }

    /// Gives the waiting results to their branches, up to one that waits for a deferred TIP.
    #[inline(always)]
    pub fn use_bits(&mut self, context: &mut Context<'_, '_>) -> Result<(), Paused> {
        while let Some((is_taken, _)) = self.bits.split_first() {
            match &self.walker.walk(&Goal::Bit(is_taken), &self.settings, context) {
                Ok(Arrival::Waiting) => break,
                Err(Stop::Paused) => return Err(Paused),
                result => self.after_bit(result, context),
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn after_bit(&mut self, result: &Result<Arrival, Stop>, context: &mut Context<'_, '_>) {
        let offset = self.bits_offset;
        if let Err(Stop::Fault(cause, ip)) = *result {
            self.fail(offset, (cause, ip), None, self.settings.resync, context.sink);
        } else if let Some((_, rest)) = self.bits.split_first() {
            self.hold_bits(rest, offset);
            self.after_branch(offset, context);
            self.tick(offset, context.sink);
        }
    }
}
