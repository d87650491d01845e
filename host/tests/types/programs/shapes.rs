//! Each function reaches its members in another way. main prints `STRUCT MEMBER LOADS STORES`.
#![allow(dead_code)]

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const N: usize = 48;

#[derive(Clone, Default)]
struct Particle {
    x: f64,
    y: f64,
    age: u32,
    spare: [u64; 3],
}
struct Link {
    spare: u64,
    key: u64,
    next: Option<Box<Link>>,
}
#[derive(Default)]
struct Shared {
    spare: u64,
    hits: AtomicU64,
}
#[derive(Clone, Default)]
struct Row {
    spare: u64,
    score: u64,
    spare_too: u64,
}
struct World {
    spare: u64,
    rows: Vec<Row>,
}
static STEPS: [Step; N] = [const { Step::Swap { left: 1 } }; N];
enum Step {
    Add(u64),
    Swap { left: u32 },
    Double,
    Reset,
}
enum Shape {
    Circle { radius: f32 },
    Rectangle { width: u64, height: u64 },
}

#[inline(never)]
fn step(all: &mut [Particle]) {
    for particle in all {
        particle.y = black_box(particle.x);
        particle.age += 1;
    }
}

#[inline(never)]
fn chase(mut link: Option<&Link>) -> u64 {
    let mut sum = 0;
    while let Some(this) = link {
        sum += this.key;
        link = this.next.as_deref();
    }
    sum
}

#[inline(never)]
fn count(shared: &Arc<Shared>) {
    shared.hits.fetch_add(1, Relaxed);
}

#[inline(never)]
fn score(world: &World, index: usize) -> u64 {
    world.rows[index].score
}

#[inline(never)]
fn scores(rows: &Vec<Row>) -> u64 {
    rows.iter().map(|row| row.score).fold(0, |sum, score| sum * 3 + score)
}

#[inline(never)]
fn height(shape: &Shape) -> u64 {
    match shape {
        Shape::Circle { radius } => *black_box(radius) as u64,
        Shape::Rectangle { height, .. } => *height,
    }
}

/// LLVM walks this slice by an offset, and says that the offset is the iterator's pointer.
#[inline(never)]
fn run(steps: &[Step]) -> u64 {
    let mut value = 1;
    for step in steps {
        match step {
            Step::Add(amount) => value += black_box(*amount),
            Step::Swap { left } => value ^= u64::from(black_box(*left)),
            Step::Double => value *= 2,
            Step::Reset => value = 0,
        }
    }
    value
}

#[inline(never)]
#[no_mangle]
fn work(particles: &mut [Particle], list: Option<&Link>, shared: &Arc<Shared>, world: &World, shape: &Shape) {
    step(particles);
    black_box(run(black_box(&STEPS[..])));
    black_box((chase(list), scores(&world.rows)));
    for index in 0..N {
        count(black_box(shared));
        black_box((score(black_box(world), index), height(black_box(shape))));
    }
}

fn main() {
    let list = (0..N as u64).fold(None, |next, key| Some(Box::new(Link { spare: 0, key, next })));
    let world = World { spare: 0, rows: vec![Row::default(); N] };
    let shape = Shape::Rectangle { width: 1, height: 2 };
    black_box(work as fn(&mut [Particle], _, _, _, _))(&mut vec![Particle::default(); N], list.as_deref(), &Arc::default(), &world, &shape);
    let truth = |member: &str, loads: usize, stores: usize| println!("{member} {loads} {stores}");
    truth("Particle x", N, 0);
    truth("Particle y", 0, N);
    truth("Particle age", N, N);
    truth("Link key", N, 0);
    truth("Link next", N, 0);
    truth("Shared hits", N, N);
    truth("World rows", 2 * N, 0);
    truth("Row score", 2 * N, 0);
    truth("Step <tag>", N, 0);
    truth("Step Swap", N, 0);
    truth("Step Swap.left", N, 0);
    truth("Shape <tag>", N, 0);
    truth("Shape Rectangle", N, 0);
    truth("Shape Rectangle.height", N, 0);
}
