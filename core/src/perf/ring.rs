//! Reading the rings that the kernel, or a tracer behind it, writes.
//!
//! The memory is reached through [`Shared`], so the same logic serves a mapped ring, a buffer on
//! a microcontroller and a simulated writer.

/// A ring that another party writes. Its size is a power of two.
pub trait Shared {
    /// The size in bytes.
    fn size(&self) -> usize;
    /// Where the writer is. All bytes before it must be visible once this returns.
    fn head(&self) -> u64;
    /// Lets the writer reuse everything before `tail`.
    fn release(&self, tail: u64);
    /// Fills `out` from `position` on. The range never passes the ring's end.
    fn copy(&self, position: usize, out: &mut [u8]);
}

/// Bytes that were copied to the start of the caller's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Taken {
    /// The place of the first in the ring's endless stream.
    pub offset: u64,
    /// How many there are.
    pub length: usize,
    /// How many bytes before them were overwritten unread, where that can be known.
    pub skipped: u64,
}

/// Copies the bytes from `offset` in the stream, round the ring's end if need be.
fn copy_wrapping(ring: &impl Shared, offset: u64, length: usize, out: &mut [u8]) {
    let position = offset.checked_rem(ring.size() as u64).unwrap_or(0) as usize;
    let before_end = length.min(ring.size().saturating_sub(position));
    let parts = out.get_mut(..length).and_then(|out| out.split_at_mut_checked(before_end));
    if let Some((first, second)) = parts {
        ring.copy(position, first);
        ring.copy(0, second);
    }
}

/// Reads a ring whose writer waits for the reader: a data ring, or an AUX ring in full mode.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader {
    tail: u64,
}

impl Reader {
    /// Moves what is new to `out`, as far as it fits. With a buffer as large as the ring, a data
    /// ring gives whole records.
    pub fn take(&mut self, ring: &impl Shared, out: &mut [u8]) -> Taken {
        let unread = ring.head().wrapping_sub(self.tail);
        let skipped = unread.saturating_sub(ring.size() as u64);
        let offset = self.tail.wrapping_add(skipped);
        let length = (unread.saturating_sub(skipped) as usize).min(out.len());
        copy_wrapping(ring, offset, length, out);
        self.tail = offset.wrapping_add(length as u64);
        ring.release(self.tail);
        Taken { offset, length, skipped }
    }
}

/// Reads an AUX ring that the writer overwrites. Pause the writer for each snapshot.
///
/// The head of such a ring may be a mere position in it, so how often it went round is not known.
/// The ring starts as zeros: it has gone round once its last bytes are not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Snapshots {
    has_wrapped: bool,
    /// Where the last snapshot ended, in a stream that gains a lap with each one.
    end: u64,
}

impl Snapshots {
    /// How many bytes at the ring's end are looked at.
    const PROBE: usize = 512;

    /// Copies all that the ring holds, oldest first; if `out` is smaller, the newest part.
    /// Snapshots may repeat bytes, but their offsets never overlap once the ring has gone round.
    pub fn take(&mut self, ring: &impl Shared, out: &mut [u8]) -> Taken {
        let (size, head) = (ring.size() as u64, ring.head());
        self.has_wrapped = self.has_wrapped || head >= size || Self::end_is_written(ring, head);
        let held = if self.has_wrapped { size } else { head };
        self.end = if self.has_wrapped {
            let start = self.end.wrapping_add(head.wrapping_sub(self.end) & size.wrapping_sub(1));
            start.wrapping_add(size)
        } else {
            head
        };
        let length = (held as usize).min(out.len());
        let offset = self.end.wrapping_sub(length as u64);
        copy_wrapping(ring, offset, length, out);
        Taken { offset, length, skipped: 0 }
    }

    fn end_is_written(ring: &impl Shared, head: u64) -> bool {
        let mut probe = [0; Self::PROBE];
        let length = ring.size().saturating_sub(head as usize).min(Self::PROBE);
        copy_wrapping(ring, ring.size().saturating_sub(length) as u64, length, &mut probe);
        probe != [0; Self::PROBE]
    }
}
