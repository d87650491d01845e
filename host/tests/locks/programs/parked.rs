//! Makes one thread wait for another at parking_lot's locks.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

use super::rounds;

static COUNT: Mutex<u64> = Mutex::new(0);
static INDEX: RwLock<u64> = RwLock::new(0);

#[inline(never)]
fn holder(is_rwlock: bool) {
    let _held = if is_rwlock { Ok(INDEX.write()) } else { Err(COUNT.lock()) };
    rounds::work();
    // parking_lot yields before it sleeps. On a busy machine that takes long, and no event shows it.
    std::thread::sleep(Duration::from_millis(600));
}

#[inline(never)]
fn waiter(is_rwlock: bool) -> Duration {
    let start = Instant::now();
    let _held = if is_rwlock { Ok(INDEX.read()) } else { Err(COUNT.lock()) };
    start.elapsed()
}

/// A second way to the same lock.
#[inline(never)]
fn latecomer(is_rwlock: bool) -> Duration {
    let start = Instant::now();
    let _held = if is_rwlock { Ok(INDEX.write()) } else { Err(COUNT.lock()) };
    start.elapsed()
}

pub fn play(is_rwlock: bool) {
    let idle = std::thread::spawn(|| {
        Condvar::new().wait_for(&mut Mutex::new(()).lock(), Duration::from_millis(400));
    });
    let wait = |round| if round == 0 { latecomer(is_rwlock) } else { waiter(is_rwlock) };
    rounds::play(move |_| holder(is_rwlock), wait);
    idle.join().unwrap();
}
