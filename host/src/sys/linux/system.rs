//! Small questions to the kernel.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::check;

pub fn page_size() -> usize {
    // SAFETY: no memory is involved.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn mount_tracefs() -> io::Result<()> {
    let (kind, place) = (c"tracefs".as_ptr(), c"/sys/kernel/tracing".as_ptr());
    // SAFETY: the strings are NUL-ended, and tracefs needs no data.
    check(unsafe { libc::mount(kind, place, kind, 0, std::ptr::null()) }).map(drop)
}

fn limit(resource: u32) -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live value.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    limit
}

/// `ulimit -l`, in bytes; None if there is no limit.
pub fn locked_memory_limit() -> Option<u64> {
    Some(limit(libc::RLIMIT_MEMLOCK as _).rlim_cur).filter(|&bytes| bytes != libc::RLIM_INFINITY)
}

/// Raises `ulimit -n` as far as it may go, and says whether that gained anything.
pub fn raise_descriptor_limit() -> bool {
    let before = limit(libc::RLIMIT_NOFILE as _);
    let raised = libc::rlimit { rlim_cur: before.rlim_max, ..before };
    // SAFETY: the pointer is to a live value.
    before.rlim_cur < before.rlim_max
        && unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0
}

/// The generation of the file at `path`, if that is still `inode` and its file system keeps one.
pub fn inode_generation(path: &Path, inode: u64) -> Option<u64> {
    path.metadata().ok().filter(|file| file.is_file() && file.ino() == inode)?;
    let file: File =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut generation: libc::c_long = 0;
    // SAFETY: the request writes at most one long.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &raw mut generation) })
        .ok()?;
    Some(u64::from(generation as u32))
}

/// The time-stamp counter, or 0 where there is none.
pub fn tsc() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// What `clock` reads now and its resolution, both in nanoseconds.
pub fn read_clock(clock: i32) -> io::Result<(u64, u64)> {
    let mut times = [libc::timespec { tv_sec: 0, tv_nsec: 0 }; 2];
    // SAFETY: the pointers are to live values.
    unsafe {
        check(libc::clock_gettime(clock, &mut times[0]))?;
        check(libc::clock_getres(clock, &mut times[1]))?;
    }
    Ok(times.map(|time| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64).into())
}
