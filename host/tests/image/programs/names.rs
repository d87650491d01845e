mod state {
    use std::sync::{Mutex, atomic::AtomicU64};

    pub struct Shard {
        pub hits: AtomicU64,
        pub lock: Mutex<u64>,
    }
    pub struct Registry {
        pub pair: (u8, u32),
        pub shards: [Shard; 3],
    }
    pub static REGISTRY: Registry = Registry {
        pair: (1, 2),
        shards: [const { Shard { hits: AtomicU64::new(0), lock: Mutex::new(0) } }; 3],
    };
}
use state::REGISTRY;

fn show<T>(name: &str, value: &T) {
    let distance = value as *const T as isize - &raw const REGISTRY as isize;
    println!("{name} {distance} {}", size_of::<T>());
}

fn main() {
    show("state::REGISTRY.pair.1", &REGISTRY.pair.1);
    show("REGISTRY.shards[1].hits", &REGISTRY.shards[1].hits);
    show("app::state::REGISTRY.shards[2].lock", &REGISTRY.shards[2].lock);
}
