//! A panic through a destructor, caught by one of several frames of one function.

use std::hint::black_box;

unsafe extern "C" {
    fn backtrace(frames: *mut usize, room: i32) -> i32;
    static __executable_start: u8;
    static etext: u8;
}

#[inline(never)]
#[unsafe(no_mangle)]
fn report() {
    let mut frames = [0; 64];
    // SAFETY: there is room for 64 frames.
    let count = unsafe { backtrace(frames.as_mut_ptr(), 64) } as usize;
    let own = &raw const __executable_start as usize..&raw const etext as usize;
    for address in frames[..count].iter().filter(|address| own.contains(address)) {
        print!("{:x} ", address - own.start);
    }
    println!();
}

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        report();
    }
}

#[inline(never)]
fn descend(depth: u32) {
    if depth == 1 {
        assert!(std::panic::catch_unwind(|| descend(depth + 1)).is_err());
        report();
    } else if depth < 4 {
        descend(depth + 1);
    } else {
        let _guard = Guard;
        panic!("deep enough");
    }
    black_box(depth);
}

fn main() {
    std::panic::set_hook(Box::new(|_| report()));
    descend(black_box(0));
    report();
}
