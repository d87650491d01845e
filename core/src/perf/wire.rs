//! Integers and fixed layouts in either byte order.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The byte order of the machine that wrote the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// Least significant byte first.
    Little,
    /// Most significant byte first.
    Big,
}

impl ByteOrder {
    /// This machine's order, which its kernel's rings use.
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// Turns a value in this order into a native one, or the reverse.
    #[doc(hidden)]
    #[inline]
    pub fn convert<T: Wire>(self, value: T) -> T {
        if self == Self::NATIVE { value } else { value.swapped() }
    }

    /// Appends `value` in this order.
    #[doc(hidden)]
    pub fn write<T: Wire>(self, value: T, out: &mut impl Output) {
        out.put(self.convert(value).as_bytes());
    }

    pub(super) fn write_if<T: Wire>(self, present: bool, value: T, out: &mut impl Output) {
        if present {
            self.write(value, out);
        }
    }
}

impl Default for ByteOrder {
    fn default() -> Self {
        Self::NATIVE
    }
}

/// A value with a fixed layout and no padding. It is hidden, with all that takes it, so that
/// zerocopy's version is no part of the promised interface.
#[doc(hidden)]
pub trait Wire: FromBytes + IntoBytes + Immutable + Copy {
    /// The value with each of its fields in the other byte order.
    fn swapped(self) -> Self;
}

macro_rules! wire_integers {
    ($($integer:ty),*) => {$(
        impl Wire for $integer {
            #[inline]
            fn swapped(self) -> Self {
                self.swap_bytes()
            }
        }
    )*};
}
wire_integers!(u8, u16, u32, u64, i8, i16, i32, i64);

impl<T: Wire, const N: usize> Wire for [T; N] {
    fn swapped(self) -> Self {
        self.map(T::swapped)
    }
}

/// Declares `#[repr(C)]` structs that are [`Wire`].
macro_rules! wire_structs {
    ($($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $crate::perf::Wire for $name {
            #[inline]
            fn swapped(self) -> Self {
                Self { $($field: $crate::perf::Wire::swapped(self.$field),)* }
            }
        }
    )*};
}

/// Declares sets of flags that are [`Wire`] and keep bits that they have no name for.
macro_rules! wire_flags {
    ($($(#[$meta:meta])* pub struct $name:ident: $bits:ty { $($flags:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(transparent)]
        pub struct $name($bits);

        bitflags::bitflags! {
            impl $name: $bits {
                $($flags)*
                const _ = !0;
            }
        }

        impl $crate::perf::Wire for $name {
            #[inline]
            fn swapped(self) -> Self {
                Self(self.0.swap_bytes())
            }
        }
    )*};
}

/// Where encoded bytes go: a `Vec<u8>`, or anything else that extends with them.
pub trait Output {
    /// Appends `bytes`.
    fn put(&mut self, bytes: &[u8]);
}

impl<T: for<'a> Extend<&'a u8>> Output for T {
    fn put(&mut self, bytes: &[u8]) {
        self.extend(bytes);
    }
}

/// Measures what an encoder would write.
#[derive(Default)]
pub(super) struct Length(pub usize);

impl Output for Length {
    fn put(&mut self, bytes: &[u8]) {
        self.0 = self.0.saturating_add(bytes.len());
    }
}

/// Appends the zeros that bring `length` bytes up to a multiple of 8.
pub(super) fn pad(length: usize, out: &mut impl Output) {
    out.put([0; 8].get(..length.wrapping_neg() % 8).unwrap_or_default());
}

/// Reads one field after another. Each method gives `None` if the bytes end too soon.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields<'a> {
    bytes: &'a [u8],
    order: ByteOrder,
}

impl<'a> Fields<'a> {
    /// Starts at the first of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Self { bytes, order }
    }

    /// The order that fields are read in.
    #[inline]
    pub fn order(&self) -> ByteOrder {
        self.order
    }

    /// What has not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    /// The next integer or fixed layout.
    #[doc(hidden)]
    #[inline]
    pub fn read<T: Wire>(&mut self) -> Option<T> {
        let (value, rest) = T::read_from_prefix(self.bytes).ok()?;
        self.bytes = rest;
        Some(self.order.convert(value))
    }

    /// The next field if it is `present`, else zero.
    #[inline]
    pub(super) fn read_if<T: Wire>(&mut self, present: bool) -> Option<T> {
        if present { self.read() } else { Some(T::new_zeroed()) }
    }

    /// The next `count` bytes.
    #[inline]
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        let (bytes, rest) = self.bytes.split_at_checked(usize::try_from(count).ok()?)?;
        self.bytes = rest;
        Some(bytes)
    }

    /// The next `count` 64-bit words.
    #[inline]
    pub fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words::new(self.bytes(count.checked_mul(8)?)?, self.order))
    }

    /// The text up to the next NUL, which is skipped.
    pub fn name(&mut self) -> Option<&'a [u8]> {
        let length = self.bytes.iter().position(|&byte| byte == 0)?;
        let name = self.bytes(length as u64)?;
        self.bytes(1).and(Some(name))
    }
}

/// A run of 64-bit words, such as a call chain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Words<'a> {
    words: &'a [[u8; 8]],
    order: ByteOrder,
}

impl<'a> Words<'a> {
    /// The whole words in `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Self { words: bytes.as_chunks().0, order }
    }

    /// The order that the words are stored in.
    #[inline]
    pub fn order(&self) -> ByteOrder {
        self.order
    }

    /// The words as they are stored.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.words.as_flattened()
    }

    /// How many words there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The word at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        Some(self.order.convert(u64::from_ne_bytes(*self.words.get(index)?)))
    }

    /// Each word in turn.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = u64> + DoubleEndedIterator + use<'a> {
        let order = self.order;
        self.words.iter().map(move |word| order.convert(u64::from_ne_bytes(*word)))
    }

    pub(super) fn write(&self, order: ByteOrder, out: &mut impl Output) {
        self.iter().for_each(|word| order.write(word, out));
    }
}

impl<'a> From<&'a [u64]> for Words<'a> {
    #[inline]
    fn from(words: &'a [u64]) -> Self {
        Self::new(words.as_bytes(), ByteOrder::NATIVE)
    }
}

impl PartialEq for Words<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Words<'_> {}
