//! Instructions that ran one after another.

use crate::Branch;
use crate::span::Span;
use crate::x86::{Class, Mode};

/// From 1 to 16 instructions that lie in a row and ran in a row. Only the last can be a branch.
///
/// A longer stretch of straight-line code comes as several blocks, and so does one that an event
/// or a PSB falls into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    span: Span,
    exit: Exit,
    next: Option<u64>,
    speculative: bool,
}

/// How execution left a [`Block`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Exit {
    /// It went on with the next instruction in memory.
    Through,
    /// The last instruction branched, and tracing stayed on.
    Taken,
    /// The last instruction left the traced code.
    Left,
    /// The trace does not fit the last instruction. An error follows.
    Unknown,
}

impl Block {
    #[doc(hidden)]
    #[inline]
    pub const fn new(span: Span, exit: Exit, next: Option<u64>, speculative: bool) -> Self {
        Self { span, exit, next, speculative }
    }

    #[doc(hidden)]
    #[inline]
    pub const fn span(&self) -> &Span {
        &self.span
    }

    /// The address of the first instruction.
    #[inline]
    pub const fn first(&self) -> u64 {
        self.span.start()
    }

    /// The address of the last instruction.
    #[inline]
    pub const fn last(&self) -> u64 {
        self.span.last()
    }

    /// The address just past the last instruction.
    #[inline]
    pub const fn end(&self) -> u64 {
        self.span.end()
    }

    /// The number of instructions.
    #[inline]
    pub const fn count(&self) -> u32 {
        self.span.count() as u32
    }

    /// The address of each instruction.
    #[inline]
    pub const fn addresses(&self) -> Addresses {
        self.span.addresses()
    }

    /// What the last instruction is.
    #[inline]
    pub fn class(&self) -> Class {
        self.span.class()
    }

    /// The width of the code.
    #[inline]
    pub const fn mode(&self) -> Mode {
        self.span.mode()
    }

    /// How execution left the block.
    #[inline]
    pub const fn exit(&self) -> Exit {
        self.exit
    }

    /// Where execution went. Always known after [`Exit::Through`] and [`Exit::Taken`].
    #[inline]
    pub const fn next(&self) -> Option<u64> {
        self.next
    }

    /// Whether the block ran inside a transaction, which may yet be undone.
    #[inline]
    pub const fn is_speculative(&self) -> bool {
        self.speculative
    }

    /// The branch that ends the block, if it was taken and tracing stayed on.
    #[inline]
    pub fn branch(&self) -> Option<Branch> {
        let to = self.next.filter(|_| self.exit == Exit::Taken)?;
        Some(Branch { kind: self.class().branch_kind(), ..Branch::new(self.last(), to) })
    }
}

/// The addresses of a block's instructions.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub(crate) next: u64,
    /// Four bits an instruction, the next one lowest.
    pub(crate) lengths: u64,
}

impl Iterator for Addresses {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        if self.lengths == 0 {
            return None;
        }
        let address = self.next;
        self.next = address.wrapping_add(self.lengths & 15);
        self.lengths >>= 4;
        Some(address)
    }
}
