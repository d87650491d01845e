//! Grows a call tree from one thread's stack.
//!
//! Each unbroken stretch of trace has a tree of its own, because its outer callers only show as it
//! returns to them. When the stretch ends, that tree is grafted on to the recording's.

use rustc_hash::FxHashMap;

use super::threads::Follower;
use super::tree::Sapling;
use super::{Entry, Frame, FunctionId, Leaving, Observer};

/// Keeps the trees within some 200 MB.
pub(super) const MOST_TRACED_STACKS: usize = 1_500_000;

/// What a thread has done in its current stretch.
pub(super) struct Stretch {
    /// The thread's name.
    pub label: FunctionId,
    tree: Sapling,
    /// The node of each open frame.
    path: Vec<u32>,
    /// The function in which the stretch began, or the outermost that it has returned to.
    base: Option<FunctionId>,
    /// Instructions that no node has been charged with yet.
    run: u64,
    time: Option<u64>,
    /// The instructions that nodes have run since `time`.
    untimed: Vec<(u32, u64)>,
    /// The nodes of the frames that were open when the trace lost sight of them.
    lost: Vec<u32>,
    /// How often the thread has called each function in earlier stretches.
    calls: FxHashMap<FunctionId, u64>,
    /// For functions that were open at a gap, their caller's node in the recording's tree.
    anchors: FxHashMap<FunctionId, u32>,
}

impl Stretch {
    pub fn new(label: FunctionId) -> Self {
        Self {
            label,
            tree: Sapling::new(MOST_TRACED_STACKS),
            path: Vec::new(),
            base: None,
            run: 0,
            time: None,
            untimed: Vec::new(),
            lost: Vec::new(),
            calls: FxHashMap::default(),
            anchors: FxHashMap::default(),
        }
    }

    #[inline]
    fn charge(&mut self) {
        let Some(&node) = self.path.last().filter(|_| self.run > 0) else { return };
        self.tree.twigs[node as usize].cost.own += self.run;
        if self.time.is_some() {
            if self.untimed.len() == self.untimed.capacity() {
                self.make_room();
            }
            self.untimed.push((node, self.run));
        }
        self.run = 0;
    }

    /// Sums `untimed` by node, so that it grows with the tree and not with the trace.
    #[cold]
    fn make_room(&mut self) {
        self.untimed.sort_unstable_by_key(|entry| entry.0);
        self.untimed.dedup_by(|later, kept| {
            kept.1 += if later.0 == kept.0 { later.1 } else { 0 };
            later.0 == kept.0
        });
        self.untimed.reserve(self.untimed.len().max(4096));
    }

    /// Shares `elapsed` out by instructions; with none, the innermost frame has waited.
    fn share(&mut self, elapsed: u64) {
        if self.untimed.is_empty() {
            self.untimed.extend(self.path.last().map(|&node| (node, 1)));
        }
        let all: u64 = self.untimed.iter().map(|entry| entry.1).sum();
        let (mut so_far, mut given) = (0, 0);
        for (node, instructions) in self.untimed.drain(..) {
            so_far += instructions;
            let due = portion(elapsed, so_far, all);
            let time = &mut self.tree.twigs[node as usize].cost.time;
            *time = time.saturating_add(due - given);
            given = due;
        }
    }
}

/// `whole * part / all`, for a `part` of at most `all`.
#[inline]
pub(super) fn portion(whole: u64, part: u64, all: u64) -> u64 {
    match whole.checked_mul(part) {
        Some(product) => product / all.max(1),
        None => (u128::from(whole) * u128::from(part) / u128::from(all)) as u64,
    }
}

/// A thread's stretch, with the recording's tree.
pub(super) struct Growth<'a> {
    pub stretch: &'a mut Stretch,
    pub whole: &'a mut Sapling,
    /// How many stretches took their outer callers from before a gap.
    pub rejoined: &'a mut u64,
}

impl Observer for Growth<'_> {
    #[inline]
    fn ran(&mut self, instructions: u32) {
        self.stretch.run += u64::from(instructions);
    }

    #[inline]
    fn enter(&mut self, frame: &Frame, _: usize, how: Entry, _: u64) {
        let stretch = &mut *self.stretch;
        stretch.charge();
        stretch.base.get_or_insert(frame.function());
        let parent = stretch.path.last().copied().unwrap_or(stretch.tree.root);
        let node = stretch.tree.child(parent, frame.function());
        stretch.tree.twigs[node as usize].cost.count += u64::from(how.is_call());
        stretch.path.push(node);
    }

    #[inline]
    fn leave(&mut self, _: &Frame, _: usize, how: Leaving) {
        self.stretch.charge();
        let node = self.stretch.path.pop();
        self.stretch.lost.extend(node.filter(|_| how == Leaving::Lost));
    }

    fn reveal(&mut self, frame: &Frame) {
        self.stretch.base = Some(frame.function());
        self.stretch.path.push(self.stretch.tree.put_beneath(frame.function()));
    }

    fn restart(&mut self) {
        let Self { stretch, whole, rejoined } = self;
        stretch.untimed.clear();
        stretch.time = None;
        let Some(base) = stretch.base.take() else { return };
        let mut tree = std::mem::replace(&mut stretch.tree, Sapling::new(MOST_TRACED_STACKS));
        tree.stop_growing();
        let anchor = stretch.anchors.get(&base).copied();
        for (twig, _) in tree.twigs.iter().zip(0..).filter(|(_, node)| *node != tree.root) {
            *stretch.calls.entry(twig.function).or_default() += twig.cost.count;
            stretch.anchors.remove(&twig.function);
        }
        // A function that was called only once, like `main`, is still in that same call.
        let anchor = anchor.filter(|_| stretch.calls[&base] <= 1);
        **rejoined += u64::from(anchor.is_some());
        let thread = whole.child(whole.root, stretch.label);
        let places = whole.graft(anchor.unwrap_or(thread), &tree);
        for node in stretch.lost.drain(..) {
            let twig = &whole.twigs[places[node as usize] as usize];
            if twig.parent != thread {
                stretch.anchors.insert(twig.function, twig.parent);
            }
        }
    }
}

impl Follower for Growth<'_> {
    #[inline]
    fn time(&mut self, time: u64) {
        match self.stretch.time {
            Some(before) if time <= before => return,
            Some(before) => {
                self.stretch.charge();
                self.stretch.share(time - before);
            }
            None => {}
        }
        self.stretch.time = Some(time);
    }

    fn pause(&mut self) {
        self.stretch.charge();
        self.stretch.untimed.clear();
    }
}
