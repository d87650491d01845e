//! Turns packets into cues, and holds a cue back until the ones after it have settled its meaning.

use ptdec_core::Cause;

use super::cue::{Cue, CueKind, Packed, Status, is_filler};
use super::lookahead::{self, Edit};
use crate::{Config, Packet};

/// With this many cues waiting, the first is taken at face value. Errata need at most six.
const PATIENCE: usize = 7;

/// A packet adds up to three cues, and settling an overflow one more.
const CAPACITY: usize = PATIENCE + 3;

#[derive(Clone, Debug)]
pub struct Queue {
    cues: [Cue; CAPACITY],
    len: usize,
    /// The PSB+ that is being read, and its offset.
    pub open_status: Option<(u64, Status)>,
}

impl Queue {
    /// Out of line, so that it is built in place and not on a small stack.
    #[inline(never)]
    pub const fn new() -> Self {
        let unused = Cue { kind: CueKind::Resume(0), offset: 0, tsc: Packed::NONE, suspect: None };
        Self { cues: [unused; CAPACITY], len: 0, open_status: None }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Takes the next packet or fault. Call it only when [`first`](Self::first) gives nothing.
    #[inline]
    pub fn push(&mut self, cue: Cue) {
        match (&mut self.open_status, cue.kind) {
            (_, CueKind::Packet(Packet::Psb)) => {
                if let Some((offset, _)) = self.open_status.replace((cue.offset, Status::default()))
                {
                    self.append(Cue { kind: CueKind::Fault(Cause::BadContext), offset, ..cue });
                }
            }
            (None, CueKind::Packet(packet)) if is_filler(&packet) => {}
            (None, _) | (_, CueKind::Packet(Packet::Mnt { .. })) => self.append(cue),
            (Some((_, status)), CueKind::Packet(packet)) => {
                if !status.absorb(&packet) {
                    self.close_status(cue);
                }
            }
            (Some(_), _) => self.close_status(cue),
        }
    }

    /// Ends the trace.
    pub fn close(&mut self) {
        if let Some((offset, _)) = self.open_status.take() {
            let kind = CueKind::Fault(Cause::Truncated);
            self.append(Cue { kind, offset, tsc: Packed::NONE, suspect: None });
        }
    }

    /// The oldest cue, unless it must wait for more. With `is_last`, no more will come.
    #[inline]
    pub fn first(&mut self, config: &Config, is_last: bool) -> Option<&mut Cue> {
        if lookahead::is_in_doubt(self.waiting().first()?) {
            self.settle(config, is_last || self.len >= PATIENCE)?;
        }
        self.cues.first_mut()
    }

    #[inline]
    pub fn pop(&mut self) {
        self.remove(0);
    }

    fn close_status(&mut self, cue: Cue) {
        let Some((offset, status)) = self.open_status.take() else { return };
        let restated = Cue { kind: CueKind::Status(status), offset, ..cue };
        match cue.kind {
            CueKind::Packet(Packet::PsbEnd) => self.append(restated),
            CueKind::Packet(Packet::Overflow) => {
                if status.ip.is_none() {
                    // The FUP may be among the lost packets, so its absence contradicts nothing.
                    self.append(Cue { kind: CueKind::Overflow { resumes: true }, ..cue });
                }
                self.append(restated);
                self.append(cue);
            }
            CueKind::Packet(_) => {
                self.append(Cue { kind: CueKind::Fault(Cause::BadContext), ..cue })
            }
            _ => self.append(cue),
        }
    }

    #[inline(never)]
    fn settle(&mut self, config: &Config, must_decide: bool) -> Option<()> {
        let (first, later) = self.cues.get_mut(..self.len)?.split_first_mut()?;
        match lookahead::settle(first, later, config, must_decide)? {
            Edit::Nothing => {}
            Edit::Remove(index) => self.remove(index.wrapping_add(1)),
            Edit::Insert(index, cue) => {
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
        self.waiting() == other.waiting() && self.open_status == other.open_status
    }
}
