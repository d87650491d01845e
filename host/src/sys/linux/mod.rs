//! Linux's calls for recording: events, rings, child processes, signals, ptrace and /proc.

mod child;
mod event;
pub(crate) mod follow;
pub mod procfs;
mod ring;
mod signals;
#[cfg(target_arch = "x86_64")]
pub(crate) mod stepping;
mod system;

use std::io;

pub(crate) use child::{Child, Exit, Wakeup, next_wakeup};
pub(crate) use event::EventFd;
pub(crate) use ring::{KernelRing, RingMap};
pub(crate) use signals::Signals;
pub use system::*;

/// Turns the C convention, -1 and `errno`, into a result.
fn check<T: PartialEq + From<i8>>(value: T) -> io::Result<T> {
    if value == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(value) }
}
