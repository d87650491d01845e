//! How a decoder reads the traced program's code.

/// The address space that an instruction ran in, as far as the trace tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Space {
    /// The page-table root, from the last PIP packet.
    pub cr3: Option<u64>,
    /// The virtual machine's control structure, from the last VMCS packet.
    pub vmcs: Option<u64>,
}

/// The code that was traced.
pub trait Memory {
    /// Copies the bytes at `address` into `buffer` and returns how many there were.
    ///
    /// A short count is fine at the end of a page or section: the decoder asks again for the
    /// rest. Zero means that nothing is known at `address`.
    fn read(&mut self, space: Space, address: u64, buffer: &mut [u8]) -> usize;

    /// Names the code that `space` holds now: the same number must always mean the same bytes.
    ///
    /// A decoder files what it has learnt about the code under this number, and asks for it at the
    /// start of each chunk and whenever the address space changes. Give another number for each
    /// process, and a new one after code has been loaded or patched.
    fn version(&self, space: Space) -> u32 {
        let _ = space;
        0
    }
}

impl<M: Memory + ?Sized> Memory for &mut M {
    fn read(&mut self, space: Space, address: u64, buffer: &mut [u8]) -> usize {
        (**self).read(space, address, buffer)
    }

    fn version(&self, space: Space) -> u32 {
        (**self).version(space)
    }
}

/// No code at all.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoMemory;

impl Memory for NoMemory {
    fn read(&mut self, _: Space, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

/// Code that lies in one piece. A slice of regions is a [`Memory`] too; the first match wins.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    address: u64,
    bytes: &'a [u8],
}

impl<'a> Region<'a> {
    /// The region whose first byte is at `address`.
    pub const fn new(address: u64, bytes: &'a [u8]) -> Self {
        Self { address, bytes }
    }
}

impl Memory for Region<'_> {
    fn read(&mut self, _: Space, address: u64, buffer: &mut [u8]) -> usize {
        let start = address.checked_sub(self.address).and_then(|at| usize::try_from(at).ok());
        let rest = start.and_then(|start| self.bytes.get(start..)).unwrap_or_default();
        buffer.iter_mut().zip(rest).map(|(to, from)| *to = *from).count()
    }
}

impl Memory for [Region<'_>] {
    fn read(&mut self, space: Space, address: u64, buffer: &mut [u8]) -> usize {
        let mut counts = self.iter_mut().map(|region| region.read(space, address, buffer));
        counts.find(|&count| count > 0).unwrap_or(0)
    }
}
