//! An optional number that needs no alignment. A microcontroller feels the difference.

/// An `Option<u64>` in 9 bytes rather than 16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packed(Option<[u8; 8]>);

impl Packed {
    pub const NONE: Self = Self(None);

    #[inline(always)]
    pub const fn some(value: u64) -> Self {
        Self(Some(value.to_ne_bytes()))
    }

    #[inline(always)]
    pub fn get(self) -> Option<u64> {
        self.0.map(u64::from_ne_bytes)
    }

    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }

    #[inline(always)]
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
