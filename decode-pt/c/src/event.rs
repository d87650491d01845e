//! What happens between instructions.

use ptdec_core::{Event, EventKind};

/// The kinds of event. Later versions may add some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[allow(missing_docs, reason = "as in EventKind")]
pub enum ptdec_event_kind {
    PTDEC_EVENT_UNKNOWN,
    /// A PSB+. `values`: the core-to-bus ratio, or 0.
    PTDEC_EVENT_SYNC,
    /// Tracing turned on. `values`: whether where it had left off.
    PTDEC_EVENT_ENABLED,
    /// Tracing turned off. `values`: where an interrupt came, whether one did.
    PTDEC_EVENT_DISABLED,
    /// An interrupt, exception or abort. `values`: from, to.
    PTDEC_EVENT_ASYNC_BRANCH,
    /// The processor dropped packets.
    PTDEC_EVENT_OVERFLOW,
    /// Execution reached a stop range.
    PTDEC_EVENT_STOP,
    /// The data ended while tracing was on.
    PTDEC_EVENT_END_OF_TRACE,
    /// `values`: the width of the code in bits.
    PTDEC_EVENT_EXEC_MODE,
    /// `values`: the flag.
    PTDEC_EVENT_INTERRUPT_FLAG,
    PTDEC_EVENT_TRANSACTION_BEGIN,
    PTDEC_EVENT_TRANSACTION_COMMIT,
    PTDEC_EVENT_TRANSACTION_ABORT,
    /// `values`: CR3, whether inside a virtual machine.
    PTDEC_EVENT_PAGING,
    /// `values`: its address.
    PTDEC_EVENT_VMCS,
    /// `values`: the ratio.
    PTDEC_EVENT_CORE_BUS_RATIO,
    /// `values`: the payload.
    PTDEC_EVENT_MAINTENANCE,
    PTDEC_EVENT_EXECUTION_STOP,
    /// `values`: EAX, ECX.
    PTDEC_EVENT_MWAIT,
    /// `values`: C-state, sub-state, whether the hardware chose it.
    PTDEC_EVENT_POWER_ENTRY,
    /// `values`: last and deepest C-state, reasons (1 interrupt, 2 store, 4 autonomous).
    PTDEC_EVENT_POWER_EXIT,
    /// `values`: the payload, its size.
    PTDEC_EVENT_PTWRITE,
    /// `values`: the triggers that fired, whether more did.
    PTDEC_EVENT_TRIGGER,
    /// Time has moved on.
    PTDEC_EVENT_TICK,
    /// An item of a PEBS record. `values`: block type, id, payload.
    PTDEC_EVENT_RECORD_ITEM,
    PTDEC_EVENT_RECORD_END,
    /// `values`: the vector, CR2, whether CR2 is known.
    PTDEC_EVENT_INTERRUPT,
    /// `values`: the vector.
    PTDEC_EVENT_SOFTWARE_INTERRUPT,
    /// `values`: the vector.
    PTDEC_EVENT_USER_INTERRUPT,
    PTDEC_EVENT_IRET,
    PTDEC_EVENT_UIRET,
    PTDEC_EVENT_SYSCALL,
    PTDEC_EVENT_SMI,
    PTDEC_EVENT_RSM,
    /// `values`: the vector.
    PTDEC_EVENT_SIPI,
    PTDEC_EVENT_INIT,
    PTDEC_EVENT_SHUTDOWN,
    PTDEC_EVENT_VM_ENTRY,
    /// `values`: vector, reason, qualification, and a bit for each that is known.
    PTDEC_EVENT_VM_EXIT,
}

/// Something that the trace reports between two instructions.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ptdec_event {
    /// Where in the trace the packet that placed it starts.
    pub offset: u64,
    /// The address that it applies to.
    pub ip: u64,
    /// The estimated time stamp counter.
    pub tsc: u64,
    /// What `kind` lists, in that order; then zeros.
    pub values: [u64; 4],
    /// What happened.
    pub kind: ptdec_event_kind,
    /// Whether `ip` is known.
    pub has_ip: bool,
    /// Whether `tsc` is known.
    pub has_tsc: bool,
}

impl From<&Event> for ptdec_event {
    #[inline]
    fn from(&Event { kind, offset, ip, tsc, .. }: &Event) -> Self {
        let ((kind, values), has_ip, has_tsc) = (flatten(kind), ip.is_some(), tsc.is_some());
        Self { offset, ip: ip.unwrap_or(0), tsc: tsc.unwrap_or(0), values, kind, has_ip, has_tsc }
    }
}

#[inline(always)]
pub(crate) fn values<const N: usize>(given: [u64; N]) -> [u64; 4] {
    core::array::from_fn(|index| given.get(index).copied().unwrap_or(0))
}

/// The first flag is the lowest bit.
#[inline(always)]
pub(crate) fn bits<const N: usize>(flags: [bool; N]) -> u64 {
    flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u64::from(flag))
}

#[inline]
fn flatten(kind: EventKind) -> (ptdec_event_kind, [u64; 4]) {
    use ptdec_event_kind::*;
    match kind {
        EventKind::Sync { ratio } => (PTDEC_EVENT_SYNC, values([ratio.unwrap_or(0).into()])),
        EventKind::Enabled { resumed } => (PTDEC_EVENT_ENABLED, values([resumed.into()])),
        EventKind::Disabled { at } => {
            (PTDEC_EVENT_DISABLED, values([at.unwrap_or(0), at.is_some().into()]))
        }
        EventKind::AsyncBranch { from, to } => (PTDEC_EVENT_ASYNC_BRANCH, values([from, to])),
        EventKind::Overflow => (PTDEC_EVENT_OVERFLOW, values([])),
        EventKind::Stop => (PTDEC_EVENT_STOP, values([])),
        EventKind::EndOfTrace => (PTDEC_EVENT_END_OF_TRACE, values([])),
        EventKind::ExecMode { mode } => (PTDEC_EVENT_EXEC_MODE, values([mode.bits().into()])),
        EventKind::InterruptFlag { set } => (PTDEC_EVENT_INTERRUPT_FLAG, values([set.into()])),
        EventKind::TransactionBegin => (PTDEC_EVENT_TRANSACTION_BEGIN, values([])),
        EventKind::TransactionCommit => (PTDEC_EVENT_TRANSACTION_COMMIT, values([])),
        EventKind::TransactionAbort => (PTDEC_EVENT_TRANSACTION_ABORT, values([])),
        EventKind::Paging { cr3, non_root } => (PTDEC_EVENT_PAGING, values([cr3, non_root.into()])),
        EventKind::Vmcs { base } => (PTDEC_EVENT_VMCS, values([base])),
        EventKind::CoreBusRatio { ratio } => (PTDEC_EVENT_CORE_BUS_RATIO, values([ratio.into()])),
        EventKind::Maintenance { payload } => (PTDEC_EVENT_MAINTENANCE, values([payload])),
        EventKind::ExecutionStop => (PTDEC_EVENT_EXECUTION_STOP, values([])),
        EventKind::Mwait { hints, extensions } => {
            (PTDEC_EVENT_MWAIT, values([hints.into(), extensions.into()]))
        }
        EventKind::PowerEntry { state, sub_state, hardware } => {
            (PTDEC_EVENT_POWER_ENTRY, values([state.into(), sub_state.into(), hardware.into()]))
        }
        EventKind::PowerExit { last, deepest, interrupt, store, autonomous } => (
            PTDEC_EVENT_POWER_EXIT,
            values([last.into(), deepest.into(), bits([interrupt, store, autonomous])]),
        ),
        EventKind::Ptwrite { payload, size } => {
            (PTDEC_EVENT_PTWRITE, values([payload, size.into()]))
        }
        EventKind::Trigger { fired, more } => {
            (PTDEC_EVENT_TRIGGER, values([fired.into(), more.into()]))
        }
        EventKind::Tick => (PTDEC_EVENT_TICK, values([])),
        EventKind::RecordItem { block, id, payload } => {
            (PTDEC_EVENT_RECORD_ITEM, values([block.into(), id.into(), payload]))
        }
        EventKind::RecordEnd => (PTDEC_EVENT_RECORD_END, values([])),
        EventKind::Interrupt { vector, cr2 } => {
            (PTDEC_EVENT_INTERRUPT, values([vector.into(), cr2.unwrap_or(0), cr2.is_some().into()]))
        }
        EventKind::SoftwareInterrupt { vector } => {
            (PTDEC_EVENT_SOFTWARE_INTERRUPT, values([vector.into()]))
        }
        EventKind::UserInterrupt { vector } => {
            (PTDEC_EVENT_USER_INTERRUPT, values([vector.into()]))
        }
        EventKind::Iret => (PTDEC_EVENT_IRET, values([])),
        EventKind::Uiret => (PTDEC_EVENT_UIRET, values([])),
        EventKind::Syscall => (PTDEC_EVENT_SYSCALL, values([])),
        EventKind::Smi => (PTDEC_EVENT_SMI, values([])),
        EventKind::Rsm => (PTDEC_EVENT_RSM, values([])),
        EventKind::Sipi { vector } => (PTDEC_EVENT_SIPI, values([vector.into()])),
        EventKind::Init => (PTDEC_EVENT_INIT, values([])),
        EventKind::Shutdown => (PTDEC_EVENT_SHUTDOWN, values([])),
        EventKind::VmEntry => (PTDEC_EVENT_VM_ENTRY, values([])),
        EventKind::VmExit { vector, reason, qualification } => (
            PTDEC_EVENT_VM_EXIT,
            values([
                vector.unwrap_or(0).into(),
                reason.unwrap_or(0),
                qualification.unwrap_or(0),
                bits([vector.is_some(), reason.is_some(), qualification.is_some()]),
            ]),
        ),
        _ => (PTDEC_EVENT_UNKNOWN, values([])),
    }
}
