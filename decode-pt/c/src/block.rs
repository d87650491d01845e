//! Instructions that ran one after another.

use ptdec_core::Block;

/// What the last instruction of a block is. Later versions may add classes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "as in x86::Class")]
pub enum ptdec_class {
    PTDEC_CLASS_OTHER,
    PTDEC_CLASS_MOVE_TO_CR3,
    PTDEC_CLASS_PTWRITE,
    PTDEC_CLASS_VMPTRLD,
    /// INTO.
    PTDEC_CLASS_INTERRUPT_ON_OVERFLOW,
    PTDEC_CLASS_JUMP,
    /// A call to the next instruction, which no return matches.
    PTDEC_CLASS_CALL_NEXT,
    PTDEC_CLASS_CALL,
    PTDEC_CLASS_CONDITIONAL,
    PTDEC_CLASS_RETURN,
    PTDEC_CLASS_INDIRECT_CALL,
    PTDEC_CLASS_INDIRECT_JUMP,
    PTDEC_CLASS_FAR_JUMP,
    PTDEC_CLASS_FAR_CALL,
    PTDEC_CLASS_FAR_RETURN,
    PTDEC_CLASS_SYSCALL,
    PTDEC_CLASS_SYSRET,
    PTDEC_CLASS_INTERRUPT,
    PTDEC_CLASS_INTERRUPT_RETURN,
    PTDEC_CLASS_VM_ENTRY,
}

/// How execution left a block. Later versions may add ways.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum ptdec_exit {
    /// It went on with the next instruction in memory.
    PTDEC_EXIT_THROUGH,
    /// The last instruction branched, and tracing stayed on.
    PTDEC_EXIT_TAKEN,
    /// The last instruction left the traced code.
    PTDEC_EXIT_LEFT,
    /// The trace does not fit the last instruction. An error follows.
    PTDEC_EXIT_UNKNOWN,
}

/// From 1 to 16 instructions that lie in a row and ran in a row. Only the last can be a branch.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ptdec_block {
    /// The address of the first instruction.
    pub first: u64,
    /// The length of each instruction in four bits, the first one lowest; then zeros.
    pub lengths: u64,
    /// Where execution went, or 0 if that is not known.
    pub next: u64,
    /// The bytes of all its instructions.
    pub size: u8,
    /// The last instruction is at `first + last_offset`.
    pub last_offset: u8,
    /// The number of instructions.
    pub count: u8,
    /// The `ptdec_class` of the last instruction.
    pub last_class: u8,
    /// The width of the code: 16, 32 or 64.
    pub bits: u8,
    /// A `ptdec_exit`.
    pub exit: u8,
    /// 1 if it ran inside a transaction, which may yet be undone.
    pub is_speculative: u8,
    /// 1 if `next` is known, as it always is after `PTDEC_EXIT_THROUGH` and `PTDEC_EXIT_TAKEN`.
    pub has_next: u8,
}

const _: () = assert!(size_of::<ptdec_block>() == size_of::<Block>());
const _: () = assert!(align_of::<ptdec_block>() == align_of::<Block>());
