//! A transfer of control.

/// A taken branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Branch {
    /// The address of the branch instruction, or where an interrupt was taken.
    pub from: u64,
    /// Where execution went.
    pub to: u64,
    /// `None` where the code is not at hand.
    pub kind: Option<BranchKind>,
    /// Whether the processor had predicted it. Only BTS tells.
    pub predicted: Option<bool>,
}

impl Branch {
    /// A branch of which only the two ends are known.
    #[inline]
    pub const fn new(from: u64, to: u64) -> Self {
        Self { from, to, kind: None, predicted: None }
    }
}

/// What made a [`Branch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BranchKind {
    /// A conditional jump, LOOP or JrCXZ.
    Conditional,
    /// A direct near jump.
    Jump,
    /// A near jump through a register or memory, or JMPABS.
    IndirectJump,
    /// A direct near call.
    Call,
    /// A near call through a register or memory.
    IndirectCall,
    /// A near return.
    Return,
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
    /// INT n, INT1, INT3 or INTO.
    Interrupt,
    /// IRET, UIRET, ERETS or ERETU.
    InterruptReturn,
    /// VMLAUNCH or VMRESUME.
    VmEntry,
    /// No instruction: an interrupt, an exception or an abort.
    Async,
}

impl BranchKind {
    /// A stable name, such as `indirect-call`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Conditional => "conditional",
            Self::Jump => "jump",
            Self::IndirectJump => "indirect-jump",
            Self::Call => "call",
            Self::IndirectCall => "indirect-call",
            Self::Return => "return",
            Self::FarJump => "far-jump",
            Self::FarCall => "far-call",
            Self::FarReturn => "far-return",
            Self::Syscall => "syscall",
            Self::Sysret => "sysret",
            Self::Interrupt => "interrupt",
            Self::InterruptReturn => "iret",
            Self::VmEntry => "vmentry",
            Self::Async => "async",
        }
    }
}
