//! A thread's open calls and last branches, kept by perf's rules.

use std::collections::VecDeque;

use ptdec_core::perf::BranchEntry;

use crate::sample::{BranchFlags as Flags, is_kernel};

/// Past this many open calls, the outer half is forgotten.
const MOST_CALLS: usize = 1 << 16;
/// A return that matches none of this many calls is taken to match none at all.
const MOST_UNWOUND: usize = 1024;
const KERNEL: u64 = 128u64.wrapping_neg();
const USER: u64 = 512u64.wrapping_neg();

#[derive(Default)]
pub struct Stack {
    /// Each call's return address, and whether tracing ended with it.
    calls: Vec<(u64, bool)>,
    /// Newest first.
    branches: VecDeque<BranchEntry>,
}

impl Stack {
    pub fn depth(&self) -> u32 {
        self.calls.len() as u32
    }

    /// Follows a branch; `after` is the address after its instruction.
    #[inline]
    pub fn follow(&mut self, to: u64, after: u64, flags: Flags) {
        if flags.contains(Flags::CALL) {
            // A call to the next instruction only finds its own address.
            if to != 0 && to != after {
                if self.calls.len() >= MOST_CALLS {
                    self.calls.drain(..MOST_CALLS / 2);
                }
                self.calls.push((after, flags.contains(Flags::TRACE_END)));
            }
        } else if flags.intersects(Flags::RETURN | Flags::TRACE_BEGIN) {
            if let Some(above) =
                self.calls.iter().rev().take(MOST_UNWOUND).position(|call| call.0 == to)
            {
                self.calls.truncate(self.calls.len() - above - 1);
            }
            while flags.contains(Flags::TRACE_BEGIN) && self.calls.pop_if(|call| call.1).is_some() {
            }
        }
    }

    pub fn remember(&mut self, from: u64, to: u64, flags: Flags, most: usize) {
        self.branches.truncate(most - 1);
        self.branches.push_front(flags.entry(from, to));
    }

    pub fn last_branches(&mut self) -> &[BranchEntry] {
        self.branches.make_contiguous()
    }

    /// The chain from `ip` outward, as a sample stores it: `most` words and the first marker.
    pub fn chain(&self, ip: u64, most: usize, chain: &mut Vec<u64>) {
        chain.clear();
        let mut last_marker = 0;
        for address in [ip].into_iter().chain(self.calls.iter().rev().map(|call| call.0)).take(most)
        {
            let marker = if is_kernel(address) { KERNEL } else { USER };
            chain.extend((std::mem::replace(&mut last_marker, marker) != marker).then_some(marker));
            chain.push(address);
        }
        chain.truncate(most + 1);
    }
}
