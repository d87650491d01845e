//! Lets a holder and a waiter take turns at a lock.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread::{sleep, spawn};
use std::time::Duration;

/// Odd while the holder has the lock.
static TURN: AtomicU32 = AtomicU32::new(0);

fn wait_for(turn: u32) {
    while TURN.load(SeqCst) < turn {
        sleep(Duration::from_micros(200));
    }
}

/// What the holder does with the lock.
#[inline(never)]
pub fn work() {
    TURN.fetch_add(1, SeqCst);
    sleep(Duration::from_millis(100));
}

/// Prints the sum of the waits that `waiter` has timed.
pub fn play(holder: impl Fn(u32) + Send + 'static, waiter: impl Fn(u32) -> Duration) {
    let holding = spawn(move || {
        for round in 0..3 {
            wait_for(2 * round);
            holder(round);
        }
    });
    let mut waited = Duration::ZERO;
    for round in 0..3 {
        wait_for(2 * round + 1);
        waited += waiter(round);
        TURN.fetch_add(1, SeqCst);
    }
    holding.join().unwrap();
    println!("waited {}", waited.as_nanos());
}
