//! Packets as the flow sees them: without padding and timing, and with each PSB+ in one piece.

use ptdec_core::Cause;
use ptdec_core::x86::Mode;

use crate::{Erratum, Packet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cue {
    pub kind: CueKind,
    pub offset: u64,
    pub tsc: Packed,
    /// The erratum to name if this cue turns out to be an error.
    pub suspect: Option<Erratum>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CueKind {
    Packet(Packet),
    Status(Status),
    /// An OVF whose outcome is known. Tracing is off, until a `Resume` if there is one.
    Overflow {
        resumes: bool,
    },
    /// Tracing goes on here after an overflow.
    Resume(u64),
    /// The packets themselves are at fault.
    Fault(Cause),
}

/// What a PSB+ restates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Present exactly when tracing is on.
    pub ip: Packed,
    pub cr3: Packed,
    pub vmcs: Packed,
    pub exec: Option<Exec>,
    pub in_tx: bool,
    pub ratio: Option<u8>,
}

/// An `Option<u64>` in 9 bytes rather than 16. A microcontroller feels the difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packed(Option<[u8; 8]>);

impl Packed {
    pub const NONE: Self = Self(None);

    #[inline(always)]
    pub fn get(self) -> Option<u64> {
        self.0.map(u64::from_ne_bytes)
    }

    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }

    pub fn take(&mut self) -> Option<u64> {
        core::mem::take(self).get()
    }
}

impl From<Option<u64>> for Packed {
    #[inline(always)]
    fn from(value: Option<u64>) -> Self {
        Self(value.map(u64::to_ne_bytes))
    }
}

/// What a MODE.Exec says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exec {
    pub mode: Mode,
    pub interrupts: bool,
}

impl Exec {
    #[inline]
    pub fn new(cs_l: bool, cs_d: bool, interrupts: bool) -> Self {
        let mode = match (cs_l, cs_d) {
            (true, _) => Mode::Bits64,
            (false, true) => Mode::Bits32,
            (false, false) => Mode::Bits16,
        };
        Self { mode, interrupts }
    }
}

impl Status {
    /// Takes in a packet of the PSB+. False if it is of a kind that restates nothing.
    #[inline(always)]
    pub fn absorb(&mut self, packet: &Packet) -> bool {
        match *packet {
            Packet::Fup(ip) => self.ip = ip.address().into(),
            Packet::Pip { cr3, .. } => self.cr3 = Some(cr3).into(),
            Packet::Vmcs { base } => self.vmcs = Some(base).into(),
            Packet::ModeExec { cs_l, cs_d, interrupts } => {
                self.exec = Some(Exec::new(cs_l, cs_d, interrupts));
            }
            Packet::ModeTsx { in_tx, .. } => self.in_tx = in_tx,
            Packet::Cbr { ratio } => self.ratio = Some(ratio),
            _ => return is_filler(packet),
        }
        true
    }
}

/// Whether `packet` can stand anywhere, and means nothing for the flow.
#[inline(always)]
pub fn is_filler(packet: &Packet) -> bool {
    use Packet::*;
    matches!(packet, Pad | Tsc { .. } | Tma { .. } | Mtc { .. } | Cyc { .. } | Invalid)
}
