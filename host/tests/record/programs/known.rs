mod stats {
    pub struct Totals {
        pub hits: u64,
        pub misses: u64,
    }

    pub static mut TOTALS: Totals = Totals { hits: 0, misses: 0 };

    #[inline(never)]
    pub fn miss(count: u64) {
        unsafe { TOTALS.misses = count }; // @miss
    }

    #[inline(never)]
    pub fn sum() -> u64 {
        unsafe { TOTALS.hits + TOTALS.misses } // @sum
    }
}

static CALLS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);

fn main() {
    CALLS.fetch_add(1, std::sync::atomic::Ordering::SeqCst); // @calls
    std::hint::black_box(&CALLS);
    std::hint::black_box(&raw mut stats::TOTALS);
    for round in 0..std::hint::black_box(15) {
        stats::miss(round);
        std::hint::black_box(stats::sum());
    }
}
