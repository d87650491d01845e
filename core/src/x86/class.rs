//! What an instruction means to someone who follows a trace.

use crate::BranchKind;

/// The kinds of instruction that a trace decoder must tell apart.
// The order matters: the tests below are ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Class {
    /// None of those below.
    Other,
    /// MOV to CR3, which changes the address space.
    MoveToCr3,
    /// PTWRITE.
    Ptwrite,
    /// VMPTRLD, which changes the current virtual machine.
    Vmptrld,
    /// INTO. A trace reports it as an interrupt if it fires.
    InterruptOnOverflow,
    /// A direct near jump.
    Jump,
    /// A direct call to the next instruction, which no return matches.
    CallNext,
    /// Any other direct near call.
    Call,
    /// A conditional jump, LOOP or JrCXZ.
    Conditional,
    /// A near return.
    Return,
    /// A near call through a register or memory.
    IndirectCall,
    /// A near jump through a register or memory, or JMPABS.
    IndirectJump,
    /// A far jump.
    FarJump,
    /// A far call, or VMCALL.
    FarCall,
    /// A far return.
    FarReturn,
    /// SYSCALL or SYSENTER.
    Syscall,
    /// SYSRET or SYSEXIT.
    Sysret,
    /// INT n, INT1 or INT3.
    Interrupt,
    /// IRET, UIRET, ERETS or ERETU.
    InterruptReturn,
    /// VMLAUNCH or VMRESUME.
    VmEntry,
}

impl Class {
    /// The kind of branch that this makes when it is taken.
    #[inline]
    pub const fn branch_kind(self) -> Option<BranchKind> {
        Some(match self {
            Self::Other | Self::MoveToCr3 | Self::Ptwrite | Self::Vmptrld => return None,
            Self::InterruptOnOverflow | Self::Interrupt => BranchKind::Interrupt,
            Self::Jump => BranchKind::Jump,
            Self::CallNext | Self::Call => BranchKind::Call,
            Self::Conditional => BranchKind::Conditional,
            Self::Return => BranchKind::Return,
            Self::IndirectCall => BranchKind::IndirectCall,
            Self::IndirectJump => BranchKind::IndirectJump,
            Self::FarJump => BranchKind::FarJump,
            Self::FarCall => BranchKind::FarCall,
            Self::FarReturn => BranchKind::FarReturn,
            Self::Syscall => BranchKind::Syscall,
            Self::Sysret => BranchKind::Sysret,
            Self::InterruptReturn => BranchKind::InterruptReturn,
            Self::VmEntry => BranchKind::VmEntry,
        })
    }

    /// Whether the code alone tells where execution goes next, so that PT says nothing.
    #[inline]
    pub const fn is_silent(self) -> bool {
        self as u8 <= Self::Call as u8
    }

    /// Whether this is a near branch that holds its own target.
    #[inline]
    pub const fn is_direct(self) -> bool {
        Self::Jump as u8 <= self as u8 && self as u8 <= Self::Conditional as u8
    }

    /// Whether this is a near call that a return will match.
    #[inline]
    pub const fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }

    /// Whether this branch can change the segment, the privilege level or the address space.
    #[inline]
    pub const fn is_far(self) -> bool {
        self as u8 >= Self::FarJump as u8
    }

    /// The inverse of `as u8`.
    #[inline]
    pub(crate) const fn from_code(code: u8) -> Self {
        match code {
            1 => Self::MoveToCr3,
            2 => Self::Ptwrite,
            3 => Self::Vmptrld,
            4 => Self::InterruptOnOverflow,
            5 => Self::Jump,
            6 => Self::CallNext,
            7 => Self::Call,
            8 => Self::Conditional,
            9 => Self::Return,
            10 => Self::IndirectCall,
            11 => Self::IndirectJump,
            12 => Self::FarJump,
            13 => Self::FarCall,
            14 => Self::FarReturn,
            15 => Self::Syscall,
            16 => Self::Sysret,
            17 => Self::Interrupt,
            18 => Self::InterruptReturn,
            19 => Self::VmEntry,
            _ => Self::Other,
        }
    }
}
