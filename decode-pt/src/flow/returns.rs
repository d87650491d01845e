//! The return stack, which gives a compressed `ret` its target.
//!
//! When a return lands just after its call, the processor may send one taken bit in place of the
//! address, so the decoder has to remember calls as the processor does. This is not the program's
//! call stack: it holds 64 entries and forgets the oldest.

const DEPTH: u8 = 64;

#[derive(Clone, Debug)]
pub struct ReturnStack {
    ring: [u64; DEPTH as usize],
    /// Where the next address goes, modulo the depth.
    top: u8,
    len: u8,
}

impl ReturnStack {
    pub const fn new() -> Self {
        Self { ring: [0; DEPTH as usize], top: 0, len: 0 }
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub fn push(&mut self, address: u64) {
        if let Some(slot) = self.ring.get_mut(usize::from(self.top % DEPTH)) {
            *slot = address;
        }
        self.top = self.top.wrapping_add(1);
        self.len = self.len.wrapping_add((self.len < DEPTH).into());
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<u64> {
        self.at_depth(0)
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<u64> {
        let address = self.peek();
        self.top = self.top.wrapping_sub(1);
        self.len = self.len.saturating_sub(1);
        address
    }

    #[inline(always)]
    fn at_depth(&self, depth: u8) -> Option<u64> {
        let slot = self.top.wrapping_sub(1).wrapping_sub(depth) % DEPTH;
        self.ring.get(usize::from(slot)).copied().filter(|_| depth < self.len)
    }
}

impl PartialEq for ReturnStack {
    fn eq(&self, other: &Self) -> bool {
        (0..DEPTH).all(|depth| self.at_depth(depth) == other.at_depth(depth))
    }
}
