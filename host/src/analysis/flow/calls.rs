//! The calls and returns of a flow, and the outline of the program that they draw.

use ptdec_core::{Block, Error, Event};
use rustc_hash::FxHashMap;

use crate::analysis::stacks::{Entry, Frame, FunctionId, Functions, Leaving, Observer, Stack};
use crate::machine::Code;
use crate::trace::View;

/// What a thread's stack did.
#[derive(Clone, Copy, Debug)]
pub enum CallStep {
    Ran(u32),
    Enter { function: FunctionId, depth: usize, how: Entry, address: u64 },
    Leave { function: FunctionId, depth: usize, how: Leaving },
}

#[derive(Default)]
struct Steps(Vec<CallStep>);

impl Observer for Steps {
    fn ran(&mut self, instructions: u32) {
        self.0.push(CallStep::Ran(instructions));
    }

    fn enter(&mut self, frame: &Frame, depth: usize, how: Entry, address: u64) {
        self.0.push(CallStep::Enter { function: frame.function(), depth, how, address });
    }

    fn leave(&mut self, frame: &Frame, depth: usize, how: Leaving) {
        self.0.push(CallStep::Leave { function: frame.function(), depth, how });
    }

    fn reveal(&mut self, frame: &Frame) {
        self.enter(frame, 0, Entry::Found, 0);
    }
}

/// Makes something of calls and returns.
pub trait CallView {
    type Part: Send;

    fn step(&mut self, step: CallStep, thread: Option<i32>, functions: &Functions);

    fn error(&mut self, _error: &Error) {}

    fn is_full(&self) -> bool {
        false
    }

    fn take(&mut self, functions: &Functions) -> Self::Part;
}

/// Follows each thread's stack, for a [`CallView`].
pub struct Calls<V> {
    view: V,
    functions: Functions,
    stacks: FxHashMap<Option<i32>, Stack>,
    /// The thread of the last block or event.
    thread: Option<i32>,
    steps: Steps,
}

impl<V: CallView> Calls<V> {
    pub fn new(view: V) -> Self {
        let (functions, stacks) = Default::default();
        Self { view, functions, stacks, thread: None, steps: Steps::default() }
    }

    fn pass_on(&mut self) {
        self.steps.0.drain(..).for_each(|step| self.view.step(step, self.thread, &self.functions));
    }
}

impl<V: CallView> View for Calls<V> {
    type Part = V::Part;
    const NEEDS_ORDER: bool = true;
    const HAS_MEMORY: bool = true;

    fn block(&mut self, block: &Block, _: u64, code: &impl Code) {
        self.thread = code.thread();
        let stack = self.stacks.entry(self.thread).or_default();
        stack.block(block, &mut self.functions.of(code), &mut self.steps);
        self.pass_on();
    }

    fn event(&mut self, event: &Event, code: &impl Code) {
        self.thread = code.thread();
        let stack = self.stacks.entry(self.thread).or_default();
        stack.event(event, &mut self.functions.of(code), &mut self.steps);
        self.pass_on();
    }

    fn error(&mut self, error: &Error) {
        self.stacks.entry(self.thread).or_default().gap(&mut self.steps);
        self.pass_on();
        self.view.error(error);
    }

    fn is_full(&self) -> bool {
        self.view.is_full()
    }

    fn take(&mut self) -> V::Part {
        self.view.take(&self.functions)
    }
}

/// A function under one chain of callers.
#[derive(Clone, Debug)]
pub struct OutlineRow {
    pub name: String,
    pub depth: usize,
    pub calls: u64,
    /// Its own and its callees'.
    pub instructions: u64,
}

/// Sums up one thread's calls as a tree, in which a function that calls itself is one node.
#[derive(Default)]
pub struct Outliner {
    /// Each node's parent and function, and its calls and instructions.
    nodes: Vec<(Option<usize>, FunctionId, u64, u64)>,
    open: Vec<usize>,
}

impl Outliner {
    fn rows(&self, parent: Option<usize>, depth: usize, functions: &Functions) -> Vec<OutlineRow> {
        let children = self.nodes.iter().enumerate().filter(|(_, node)| node.0 == parent);
        let subtree = |(index, &(_, function, calls, instructions))| {
            let name = functions.all()[function as usize].name.clone();
            let row = OutlineRow { name, depth, calls, instructions };
            [row].into_iter().chain(self.rows(Some(index), depth + 1, functions))
        };
        children.flat_map(subtree).collect()
    }
}

impl CallView for Outliner {
    type Part = Vec<OutlineRow>;

    fn step(&mut self, step: CallStep, _: Option<i32>, _: &Functions) {
        let top = self.open.last().copied();
        match step {
            CallStep::Ran(count) => {
                let mut node = top;
                while let Some(index) = node {
                    self.nodes[index].3 += u64::from(count);
                    node = self.nodes[index].0;
                }
            }
            CallStep::Enter { function, how, .. } => {
                let itself = top.filter(|&top| self.nodes[top].1 == function);
                let known =
                    || self.nodes.iter().position(|node| (node.0, node.1) == (top, function));
                let index = itself.or_else(known).unwrap_or_else(|| {
                    self.nodes.push((top, function, 0, 0));
                    self.nodes.len() - 1
                });
                self.nodes[index].2 += u64::from(how.is_call());
                self.open.push(index);
            }
            CallStep::Leave { .. } => drop(self.open.pop()),
        }
    }

    fn take(&mut self, functions: &Functions) -> Vec<OutlineRow> {
        self.rows(None, 0, functions)
    }
}
