//! Packets, with their fields in a row.

use ptdec_pt::Packet;

use crate::event::{bits, values};

/// The kinds of packet. Later versions may add some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[allow(missing_docs, reason = "as in Packet")]
pub enum ptdec_packet_kind {
    /// Among them, a TMA that erratum SKZ84 has corrupted.
    PTDEC_PACKET_UNKNOWN,
    PTDEC_PACKET_PAD,
    PTDEC_PACKET_PSB,
    PTDEC_PACKET_PSB_END,
    PTDEC_PACKET_OVERFLOW,
    PTDEC_PACKET_STOP,
    /// `values`: the results with the oldest highest, their number.
    PTDEC_PACKET_SHORT_TNT,
    /// `values`: the results with the oldest highest, their number.
    PTDEC_PACKET_LONG_TNT,
    /// `values`: the whole address, and the IPBytes field, which is 0 if there is none.
    PTDEC_PACKET_TIP,
    /// As a TIP.
    PTDEC_PACKET_TIP_PGE,
    /// As a TIP.
    PTDEC_PACKET_TIP_PGD,
    /// As a TIP.
    PTDEC_PACKET_FUP,
    /// `values`: CS.L, CS.D, the interrupt flag.
    PTDEC_PACKET_MODE_EXEC,
    /// `values`: InTX, TXAbort.
    PTDEC_PACKET_MODE_TSX,
    /// `values`: CR3, the non-root bit.
    PTDEC_PACKET_PIP,
    /// `values`: its address.
    PTDEC_PACKET_VMCS,
    /// `values`: the payload.
    PTDEC_PACKET_MNT,
    /// `values`: the counter.
    PTDEC_PACKET_TSC,
    /// `values`: CTC, the fast counter.
    PTDEC_PACKET_TMA,
    /// `values`: eight bits of CTC.
    PTDEC_PACKET_MTC,
    /// `values`: core cycles.
    PTDEC_PACKET_CYC,
    /// `values`: the ratio.
    PTDEC_PACKET_CBR,
    /// `values`: the IP bit.
    PTDEC_PACKET_EXSTOP,
    /// `values`: EAX, ECX.
    PTDEC_PACKET_MWAIT,
    /// `values`: C-state, sub-state, whether the hardware chose it.
    PTDEC_PACKET_PWRE,
    /// `values`: last and deepest C-state, reasons (1 interrupt, 2 store, 4 autonomous).
    PTDEC_PACKET_PWRX,
    /// `values`: the payload, its size, the IP bit.
    PTDEC_PACKET_PTW,
    /// `values`: the type, the size of its items.
    PTDEC_PACKET_BBP,
    /// `values`: the id, the payload, its size.
    PTDEC_PACKET_BIP,
    /// `values`: the IP bit.
    PTDEC_PACKET_BEP,
    /// `values`: the type, the vector, the IP bit.
    PTDEC_PACKET_CFE,
    /// `values`: the type, the payload.
    PTDEC_PACKET_EVD,
    /// `values`: the triggers, the instruction count, flags (1 more, 2 IP, 4 has a count).
    PTDEC_PACKET_TRIG,
}

/// One packet.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ptdec_packet {
    /// Where in the trace it starts.
    pub offset: u64,
    /// What `kind` lists, in that order; then zeros.
    pub values: [u64; 4],
    /// Which packet it is.
    pub kind: ptdec_packet_kind,
    /// Its size in bytes.
    pub size: u8,
}

impl ptdec_packet {
    #[inline(always)]
    pub(crate) fn new(offset: u64, size: u8, packet: Packet) -> Self {
        let (kind, values) = flatten(packet);
        Self { offset, values, kind, size }
    }
}

#[inline(always)]
fn flatten(packet: Packet) -> (ptdec_packet_kind, [u64; 4]) {
    use ptdec_packet_kind::*;
    match packet {
        Packet::Pad => (PTDEC_PACKET_PAD, values([])),
        Packet::Psb => (PTDEC_PACKET_PSB, values([])),
        Packet::PsbEnd => (PTDEC_PACKET_PSB_END, values([])),
        Packet::Overflow => (PTDEC_PACKET_OVERFLOW, values([])),
        Packet::Stop => (PTDEC_PACKET_STOP, values([])),
        Packet::ShortTnt(tnt) => (
            PTDEC_PACKET_SHORT_TNT,
            values([tnt.with_stop_bit() ^ 1 << tnt.len(), tnt.len().into()]),
        ),
        Packet::LongTnt(tnt) => (
            PTDEC_PACKET_LONG_TNT,
            values([tnt.with_stop_bit() ^ 1 << tnt.len(), tnt.len().into()]),
        ),
        Packet::Tip(ip) => {
            (PTDEC_PACKET_TIP, values([ip.address().unwrap_or(0), ip.code().into()]))
        }
        Packet::TipPge(ip) => {
            (PTDEC_PACKET_TIP_PGE, values([ip.address().unwrap_or(0), ip.code().into()]))
        }
        Packet::TipPgd(ip) => {
            (PTDEC_PACKET_TIP_PGD, values([ip.address().unwrap_or(0), ip.code().into()]))
        }
        Packet::Fup(ip) => {
            (PTDEC_PACKET_FUP, values([ip.address().unwrap_or(0), ip.code().into()]))
        }
        Packet::ModeExec { cs_l, cs_d, interrupts } => {
            (PTDEC_PACKET_MODE_EXEC, values([cs_l.into(), cs_d.into(), interrupts.into()]))
        }
        Packet::ModeTsx { in_tx, abort } => {
            (PTDEC_PACKET_MODE_TSX, values([in_tx.into(), abort.into()]))
        }
        Packet::Pip { cr3, non_root } => (PTDEC_PACKET_PIP, values([cr3, non_root.into()])),
        Packet::Vmcs { base } => (PTDEC_PACKET_VMCS, values([base])),
        Packet::Mnt { payload } => (PTDEC_PACKET_MNT, values([payload])),
        Packet::Tsc { tsc } => (PTDEC_PACKET_TSC, values([tsc])),
        Packet::Tma { ctc, fast_counter } => {
            (PTDEC_PACKET_TMA, values([ctc.into(), fast_counter.into()]))
        }
        Packet::Mtc { ctc } => (PTDEC_PACKET_MTC, values([ctc.into()])),
        Packet::Cyc { cycles } => (PTDEC_PACKET_CYC, values([cycles])),
        Packet::Cbr { ratio } => (PTDEC_PACKET_CBR, values([ratio.into()])),
        Packet::Exstop { has_ip } => (PTDEC_PACKET_EXSTOP, values([has_ip.into()])),
        Packet::Mwait { hints, extensions } => {
            (PTDEC_PACKET_MWAIT, values([hints.into(), extensions.into()]))
        }
        Packet::Pwre { state, sub_state, hardware } => {
            (PTDEC_PACKET_PWRE, values([state.into(), sub_state.into(), hardware.into()]))
        }
        Packet::Pwrx { last, deepest, interrupt, store, autonomous } => (
            PTDEC_PACKET_PWRX,
            values([last.into(), deepest.into(), bits([interrupt, store, autonomous])]),
        ),
        Packet::Ptw { payload, size, has_ip } => {
            (PTDEC_PACKET_PTW, values([payload, size.into(), has_ip.into()]))
        }
        Packet::Bbp { block, size } => (PTDEC_PACKET_BBP, values([block.into(), size.into()])),
        Packet::Bip { id, payload, size } => {
            (PTDEC_PACKET_BIP, values([id.into(), payload, size.into()]))
        }
        Packet::Bep { has_ip } => (PTDEC_PACKET_BEP, values([has_ip.into()])),
        Packet::Cfe { subtype, vector, has_ip } => {
            (PTDEC_PACKET_CFE, values([subtype.into(), vector.into(), has_ip.into()]))
        }
        Packet::Evd { subtype, payload } => (PTDEC_PACKET_EVD, values([subtype.into(), payload])),
        Packet::Trig { fired, more, has_ip, instructions } => (
            PTDEC_PACKET_TRIG,
            values([
                fired.into(),
                instructions.unwrap_or(0).into(),
                bits([more, has_ip, instructions.is_some()]),
            ]),
        ),
        _ => (PTDEC_PACKET_UNKNOWN, values([])),
    }
}
