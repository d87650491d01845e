//! Turns packets into cues, and holds a cue back until the ones after it have settled its meaning.

use ptdec_core::Cause;

use super::cue::{Cue, CueKind, Status, is_filler};
use super::lookahead::{self, Edit};
use crate::Packet;
use crate::config::Settings;
use crate::packed::Packed;

/// With this many cues waiting, the first is taken at face value. Errata need at most six.
const PATIENCE: usize = 7;

/// The packet that ends the wait adds two cues at most, with settling it.
const CAPACITY: usize = PATIENCE + 1;

#[derive(Clone, Debug)]
pub struct Queue {
    cues: [Cue; CAPACITY],
    len: usize,
    /// That of the first PSB+ among the cues.
    first_status: Status,
    /// That of the PSB+ that is being read, or of a second among the cues. Those never come
    /// together, since a PSB+ settles all the cues before it.
    pub status: Status,
    /// The offset of the PSB+ that is being read.
    pub open_status: Packed,
}

impl Queue {
    pub const EMPTY: Self = Self {
        cues: [Cue::new(CueKind::Resume(0), 0, None); CAPACITY],
        len: 0,
        first_status: Status::EMPTY,
        status: Status::EMPTY,
        open_status: Packed::NONE,
    };

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Takes the next packet or fault. Call it only when [`settle`](Self::settle) says no.
    #[inline]
    pub fn push(&mut self, cue: &Cue) {
        let is_open = !self.open_status.is_none();
        match &cue.kind {
            CueKind::Packet(Packet::Psb) => {
                self.abandon_status(cue.with(CueKind::Fault(Cause::BadContext)));
                self.open_status = Packed::some(cue.offset);
            }
            CueKind::Packet(packet) if is_filler(packet) => {}
            CueKind::Packet(Packet::Mnt { .. }) => self.append(*cue),
            _ if !is_open => self.append(*cue),
            CueKind::Packet(packet) if self.status.absorb(packet) => {}
            CueKind::Packet(Packet::PsbEnd) => self.close_status(cue),
            CueKind::Packet(Packet::Overflow) => {
                self.close_status(cue);
                self.append(*cue);
            }
            kind => {
                let cause =
                    if let CueKind::Fault(cause) = kind { *cause } else { Cause::BadContext };
                (self.open_status, self.status) = (Packed::NONE, Status::EMPTY);
                self.append(cue.with(CueKind::Fault(cause)));
            }
        }
    }

    /// Ends the trace.
    #[inline(never)]
    pub fn close(&mut self) {
        self.abandon_status(Cue::new(CueKind::Fault(Cause::Truncated), 0, None));
    }

    /// Whether there is a cue that need not wait for more. With `is_last`, no more will come.
    #[inline]
    pub fn settle(&mut self, settings: &Settings, is_last: bool) -> bool {
        match self.waiting().first().map(lookahead::is_in_doubt) {
            Some(true) => self.look_ahead(settings, is_last || self.len >= PATIENCE).is_some(),
            other => other.is_some(),
        }
    }

    /// The oldest cue, and its status if it is a PSB+.
    #[inline]
    pub fn first(&mut self) -> (&mut Cue, &Status) {
        let [first, ..] = &mut self.cues;
        (first, &self.first_status)
    }

    #[inline(never)]
    pub fn pop(&mut self) {
        let was_status = matches!(self.first().0.kind, CueKind::Status { .. });
        self.remove(0);
        if was_status {
            self.first_status = Status::EMPTY;
            if self.holds_status() {
                core::mem::swap(&mut self.first_status, &mut self.status);
            }
        }
    }

    fn holds_status(&self) -> bool {
        self.waiting().iter().any(|cue| matches!(cue.kind, CueKind::Status { .. }))
    }

    /// Puts `fault` in the place of the PSB+ that is being read, if one is.
    fn abandon_status(&mut self, mut fault: Cue) {
        if let Some(offset) = self.open_status.take() {
            (fault.offset, self.status) = (offset, Status::EMPTY);
            self.append(fault);
        }
    }

    fn close_status(&mut self, end: &Cue) {
        let is_on = !self.status.ip.is_none();
        let is_cut = !is_on && matches!(end.kind, CueKind::Packet(Packet::Overflow));
        let mut cue = end.with(CueKind::Status { is_on, is_cut });
        cue.offset = self.open_status.take().unwrap_or(end.offset);
        if !self.holds_status() {
            core::mem::swap(&mut self.first_status, &mut self.status);
        }
        self.append(cue);
    }

    #[inline(never)]
    fn look_ahead(&mut self, settings: &Settings, must_decide: bool) -> Option<()> {
        let (first, later) = self.cues.get_mut(..self.len)?.split_first_mut()?;
        match lookahead::settle(first, later, settings, must_decide)? {
            Edit::Nothing => {}
            Edit::Remove(index) => self.remove(index.wrapping_add(1)),
            Edit::InsertResume(index, ip) => {
                let cue = later.get(index)?.with(CueKind::Resume(ip));
                self.append(cue);
                for at in (index.wrapping_add(2)..self.len).rev() {
                    self.swap_with_previous(at);
                }
            }
        }
        Some(())
    }

    #[inline]
    fn waiting(&self) -> &[Cue] {
        self.cues.get(..self.len).unwrap_or_default()
    }

    #[inline]
    fn append(&mut self, cue: Cue) {
        if let Some(slot) = self.cues.get_mut(self.len) {
            *slot = cue;
            self.len = self.len.wrapping_add(1);
        }
    }

    #[inline]
    fn remove(&mut self, index: usize) {
        for at in index.wrapping_add(1)..self.len {
            self.swap_with_previous(at);
        }
        self.len = self.len.saturating_sub(1);
    }

    fn swap_with_previous(&mut self, index: usize) {
        if let Some([previous, cue, ..]) = self.cues.get_mut(index.wrapping_sub(1)..) {
            core::mem::swap(previous, cue);
        }
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        self.waiting() == other.waiting()
            && (self.first_status, self.status) == (other.first_status, other.status)
            && self.open_status == other.open_status
    }
}
