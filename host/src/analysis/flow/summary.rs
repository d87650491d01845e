//! How many instructions ran, and in which functions.

use ptdec_core::{Block, Branch};
use rustc_hash::FxHashMap;

use crate::machine::Code;
use crate::trace::View;

/// Code without a symbol is summed up by page.
const PAGE: u64 = 4096;

#[derive(Debug, Default)]
pub struct Summary {
    pub instructions: u64,
    pub taken_branches: u64,
    functions: FxHashMap<Function, u64>,
}

/// Where instructions ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function {
    /// The start of the symbol, or else of the page.
    pub address: u64,
    pub symbol: Option<String>,
    /// The symbol's binary and its start in that, which are the same in every process.
    home: Option<(String, u64)>,
}

impl Summary {
    pub fn add(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.taken_branches += other.taken_branches;
        for (function, count) in other.functions {
            *self.functions.entry(function).or_default() += count;
        }
    }

    /// The functions and their instructions, the most first. One that ran at several addresses
    /// has the lowest.
    pub fn hottest(&self) -> Vec<(&Function, u64)> {
        let mut merged = FxHashMap::default();
        for (function, count) in &self.functions {
            let page = function.home.is_none().then_some(function.address);
            let key = (&function.home, &function.symbol, page);
            let (lowest, total) = merged.entry(key).or_insert((function, 0));
            (*lowest, *total) = (function.min(lowest), *total + count);
        }
        let mut all: Vec<_> = merged.into_values().collect();
        all.sort_unstable_by_key(|&(function, count)| (std::cmp::Reverse(count), function));
        all
    }
}

/// Makes a [`Summary`].
#[derive(Default)]
pub struct Summarizer {
    taken_branches: u64,
    functions: Vec<(Function, u64)>,
    /// Into `functions`, by the start and by where the name is kept.
    starts: FxHashMap<(u64, usize), usize>,
    /// Into `functions`, by the code's version and an address.
    places: FxHashMap<(u64, u64), usize>,
}

impl Summarizer {
    fn place(&mut self, address: u64, code: &impl Code) -> usize {
        let mut find = || {
            let symbol = code.symbol(address);
            let start = address - symbol.map_or(address % PAGE, |(_, offset)| offset);
            let name = symbol.map(|(name, _)| name);
            *self.starts.entry((start, name.map_or(0, |name| name.as_ptr().addr()))).or_insert_with(
                || {
                    let place = code.place(address);
                    let home = place.symbol.map(|symbol| (place.module.to_owned(), symbol.start));
                    let symbol = name.map(str::to_owned);
                    self.functions.push((Function { address: start, symbol, home }, 0));
                    self.functions.len() - 1
                },
            )
        };
        match code.version() {
            Some(version) => *self.places.entry((version, address)).or_insert_with(find),
            None => find(),
        }
    }
}

impl View for Summarizer {
    type Part = Summary;
    const NEEDS_ORDER: bool = false;

    fn block(&mut self, block: &Block, times: u64, code: &impl Code) {
        let first = self.place(block.first(), code);
        if first == self.place(block.last(), code) {
            self.functions[first].1 += u64::from(block.count()) * times;
            return;
        }
        for address in block.addresses() {
            let place = self.place(address, code);
            self.functions[place].1 += times;
        }
    }

    fn branch(&mut self, _: &Branch, times: u64, _: &impl Code) {
        self.taken_branches += times;
    }

    fn take(&mut self) -> Summary {
        let taken_branches = std::mem::take(&mut self.taken_branches);
        let mut summary = Summary { taken_branches, ..Summary::default() };
        for (function, count) in self.functions.iter_mut().filter(|(_, count)| *count > 0) {
            summary.instructions += *count;
            *summary.functions.entry(function.clone()).or_default() += std::mem::take(count);
        }
        summary
    }
}
