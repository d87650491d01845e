//! What the program needs of an ordinary operating system.

pub use std as system;

pub fn open(path: &str) -> Option<std::fs::File> {
    std::fs::File::open(path).ok()
}

pub fn with_arguments<R>(body: impl FnOnce(&mut dyn Iterator<Item = &str>) -> R) -> R {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    body(&mut arguments.iter().map(String::as_str))
}

/// Only the board measures the stack.
pub fn stack_use(body: &mut dyn FnMut()) -> Option<usize> {
    body();
    None
}
