//! Makes one thread wait for another at the lock that the argument names, beside idle threads.

mod rounds;

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Condvar, Mutex, RwLock};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

struct Cache {
    hits: Mutex<u64>,
    index: RwLock<u64>,
}

static CACHE: Cache = Cache { hits: Mutex::new(0), index: RwLock::new(0) };

#[inline(never)]
fn holder(mutex: &Mutex<u64>) {
    let _held = mutex.lock().unwrap();
    rounds::work();
}

#[inline(never)]
fn waiter(mutex: &Mutex<u64>) -> Duration {
    let start = Instant::now();
    let _held = mutex.lock().unwrap(); // waits
    start.elapsed()
}

#[inline(never)]
fn rw_holder(round: u32) {
    let _read = (round == 0).then(|| CACHE.index.read().unwrap());
    let _written = (round != 0).then(|| CACHE.index.write().unwrap());
    rounds::work();
}

#[inline(never)]
fn rw_waiter(round: u32) -> Duration {
    let start = Instant::now();
    if round == 1 {
        drop(CACHE.index.read().unwrap());
    } else {
        drop(CACHE.index.write().unwrap());
    }
    start.elapsed()
}

/// One worker waits for a job, and the others for that worker.
#[inline(never)]
fn worker(jobs: &Mutex<Receiver<()>>) {
    while jobs.lock().unwrap().recv().is_ok() {}
}

fn main() {
    let (sender, receiver) = channel();
    let jobs = Arc::new(Mutex::new(receiver));
    let pool = [jobs.clone(), jobs.clone(), jobs].map(|jobs| spawn(move || worker(&jobs)));
    let idle = spawn(|| {
        // After two notifications, a condition variable's word looks like a contended mutex's.
        let (queue, filled) = (Mutex::new(()), Condvar::new());
        filled.notify_all();
        filled.notify_all();
        drop(filled.wait_timeout(queue.lock().unwrap(), Duration::from_millis(400)));
    });
    let (one, other) = {
        let heap = Arc::new(Mutex::new(0));
        (heap.clone(), heap)
    };
    match std::env::args().nth(1).unwrap().as_str() {
        "heap" => rounds::play(move |_| holder(&one), |_| waiter(&other)),
        "rwlock" => rounds::play(rw_holder, rw_waiter),
        _ => rounds::play(|_| holder(&CACHE.hits), |_| waiter(&CACHE.hits)),
    }
    sender.send(()).unwrap();
    sleep(Duration::from_millis(10));
    drop(sender);
    pool.into_iter().chain([idle]).for_each(|thread| thread.join().unwrap());
}
