//! What the samples of the lock and futex tracepoints say.

use crate::perfdata::read::{Event, Field};

/// The time of a made-up `sys_enter_futex` sample, which stands for a thread that was already
/// asleep when the recording began.
pub const SLEEPING_AT_START: u64 = 1;

/// The flags of `lock:lock_acquire`.
const TRY: u64 = 1;
const READ: u64 = 2;

/// One sample. Each `u64` without a name is a lock's address.
#[derive(Clone, Copy, Debug)]
pub enum Message<'a> {
    Acquire { address: u64, name: &'a [u8], is_try: bool, is_read: bool },
    Contended(u64, &'a [u8]),
    Acquired(u64),
    Release(u64),
    Begin { address: u64, flags: u32 },
    End(u64),
    ContendedRelease(u64),
    Enter(Call),
    Exit { result: i64 },
}

/// The arguments of a futex call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub address: u64,
    pub operation: u32,
    pub value: u32,
}

/// Where one event's fields are.
pub enum Layout {
    Acquire { address: Field, name: Field, flags: Field },
    Contended { address: Field, name: Field },
    Acquired(Field),
    Release(Field),
    Begin { address: Field, flags: Field },
    End(Field),
    ContendedRelease(Field),
    Enter { address: Field, operation: Field, value: Field },
    Exit(Field),
}

impl Layout {
    /// `None` for an event that is not about locks.
    pub fn of(event: &Event) -> Option<Self> {
        let format = event.tracepoint.as_ref()?;
        let field = |name| format.field(name).cloned();
        let (lockdep, lock) = (field("lockdep_addr"), field("lock_addr"));
        Some(match (format.system.as_str(), format.name.trim_end_matches("_time32")) {
            ("lock", "lock_acquire") => {
                Self::Acquire { address: lockdep?, name: field("name")?, flags: field("flags")? }
            }
            ("lock", "lock_contended") => {
                Self::Contended { address: lockdep?, name: field("name")? }
            }
            ("lock", "lock_acquired") => Self::Acquired(lockdep?),
            ("lock", "lock_release") => Self::Release(lockdep?),
            ("lock", "contention_begin") => Self::Begin { address: lock?, flags: field("flags")? },
            ("lock", "contention_end") => Self::End(lock?),
            ("lock", "contended_release") => Self::ContendedRelease(lock?),
            ("syscalls", "sys_enter_futex") => Self::Enter {
                address: field("uaddr")?,
                operation: field("op")?,
                value: field("val")?,
            },
            ("syscalls", "sys_exit_futex") => Self::Exit(field("ret")?),
            _ => return None,
        })
    }

    /// `None` if `raw` is too short.
    #[inline]
    pub fn read<'a>(&self, raw: &'a [u8]) -> Option<Message<'a>> {
        Some(match self {
            Self::Acquire { address, name, flags } => {
                let flags = flags.integer(raw)?;
                let (is_try, is_read) = (flags & TRY != 0, flags & READ != 0);
                let (address, name) = (address.integer(raw)?, name.text(raw)?);
                Message::Acquire { address, name, is_try, is_read }
            }
            Self::Contended { address, name } => {
                Message::Contended(address.integer(raw)?, name.text(raw)?)
            }
            Self::Acquired(address) => Message::Acquired(address.integer(raw)?),
            Self::Release(address) => Message::Release(address.integer(raw)?),
            Self::Begin { address, flags } => {
                Message::Begin { address: address.integer(raw)?, flags: flags.integer(raw)? as u32 }
            }
            Self::End(address) => Message::End(address.integer(raw)?),
            Self::ContendedRelease(address) => Message::ContendedRelease(address.integer(raw)?),
            Self::Enter { address, operation, value } => Message::Enter(Call {
                address: address.integer(raw)?,
                operation: operation.integer(raw)? as u32,
                value: value.integer(raw)? as u32,
            }),
            Self::Exit(result) => Message::Exit { result: result.integer(raw)? as i64 },
        })
    }
}
