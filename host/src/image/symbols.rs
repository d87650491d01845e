//! Symbols by address, with perf's choice among the names of one address.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use super::demangle::demangle;

/// Who can see a symbol. Among aliases, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    /// Yields to a global symbol of the same name.
    Weak,
    /// Private to one source file.
    Local,
    /// Visible to the whole program.
    Global,
}

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// A function, or a label in code.
    Code,
    /// A function that picks the implementation of its name when the program is loaded.
    Resolver,
    /// A stub that jumps to the function of this name.
    Plt,
    /// A variable or constant.
    Data,
    /// A thread-local variable: its `start` is an offset in each thread's block.
    ThreadLocal,
}

impl SymbolKind {
    /// Whether it is a variable.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Data | Self::ThreadLocal)
    }
}

/// One line of a symbol table, as the file gives it.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The mangled name.
    pub name: &'static [u8],
    /// The first address.
    pub start: u64,
    /// 0 where the file does not say.
    pub size: u64,
    /// Where a symbol of unknown size must end: at the end of its section.
    pub limit: u64,
    /// Who can see it.
    pub binding: Binding,
    /// What it names.
    pub kind: SymbolKind,
}

impl Entry {
    /// The name as perf prints it.
    pub fn display_name(&self) -> Cow<'static, str> {
        let name = match String::from_utf8_lossy(self.name) {
            Cow::Borrowed(name) => demangle(name),
            lossy => lossy,
        };
        if self.kind == SymbolKind::Plt { Cow::Owned(format!("{name}@plt")) } else { name }
    }
}

/// A named range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Demangled, and not yet escaped for any output.
    pub name: &'a str,
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
    /// Tells it from the other symbols of its table.
    pub index: u32,
}

impl Symbol<'_> {
    /// The same symbol, `distance` further on (modulo 2^64).
    pub fn moved(self, distance: u64) -> Self {
        Self {
            start: self.start.wrapping_add(distance),
            end: self.end.wrapping_add(distance),
            ..self
        }
    }
}

/// The aliases that start at one address.
#[derive(Debug)]
struct Group {
    end: u64,
    entries: Range<u32>,
    /// The nearest earlier group that reaches past this one's start.
    enclosing: Option<u32>,
    name: OnceLock<Cow<'static, str>>,
}

/// Finds the symbol at an address. A name is demangled when it is first asked for.
#[derive(Debug, Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    thread_locals: Vec<Entry>,
    starts: Vec<u64>,
    groups: Vec<Group>,
}

impl SymbolTable {
    /// `entries` come in the file's order, which breaks ties among aliases.
    pub fn new(mut entries: Vec<Entry>) -> Self {
        let thread_locals =
            entries.extract_if(.., |entry| entry.kind == SymbolKind::ThreadLocal).collect();
        entries.sort_by_key(|entry| entry.start);
        let mut table = Self::default();
        let mut first = 0;
        while let Some(start) = entries.get(first).map(|entry| entry.start) {
            let past = first + entries[first..].iter().take_while(|e| e.start == start).count();
            let next = entries.get(past).map(|entry| entry.start);
            stretch(&mut entries[past - 1], next);
            let size = best_ranked(&entries[first..past]).map(|entry| entry.size).max();
            table.push(start, start.saturating_add(size.unwrap_or(0)), first as u32..past as u32);
            first = past;
        }
        Self { entries, thread_locals, ..table }
    }

    fn push(&mut self, start: u64, end: u64, entries: Range<u32>) {
        let previous = (self.groups.len() as u32).checked_sub(1);
        let enclosing = previous.and_then(|previous| self.reaching(previous, start));
        self.starts.push(start);
        self.groups.push(Group { end, entries, enclosing, name: OnceLock::new() });
    }

    /// The group `index`, or else the innermost one around it, that reaches `address`.
    fn reaching(&self, mut index: u32, address: u64) -> Option<u32> {
        while self.groups[index as usize].end <= address {
            index = self.groups[index as usize].enclosing?;
        }
        Some(index)
    }

    /// The innermost symbol that holds `address`.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let last = self.starts.partition_point(|&start| start <= address).checked_sub(1)?;
        self.get(self.reaching(last as u32, address)?)
    }

    /// The symbol with this [`Symbol::index`].
    pub fn get(&self, index: u32) -> Option<Symbol<'_>> {
        let group = self.groups.get(index as usize)?;
        let name = group.name.get_or_init(|| best_name(self.aliases(index)));
        Some(Symbol { name, start: self.starts[index as usize], end: group.end, index })
    }

    /// Every entry that starts where the symbol `index` does.
    pub fn aliases(&self, index: u32) -> &[Entry] {
        let range = self.groups.get(index as usize).map_or(0..0, |group| group.entries.clone());
        &self.entries[range.start as usize..range.end as usize]
    }

    /// Every symbol, by address.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..self.groups.len() as u32).filter_map(|index| self.get(index))
    }

    /// Every entry, aliases included, by address.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The thread-local variables, which have no address.
    pub fn thread_locals(&self) -> &[Entry] {
        &self.thread_locals
    }

    /// Whether there are no symbols.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

/// A symbol of unknown size runs up to the next. As in perf, only the last alias is stretched.
fn stretch(entry: &mut Entry, next: Option<u64>) {
    const PAGE: u64 = 4096;
    if entry.size == 0 {
        let page_end = entry.start.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
        let end = next.unwrap_or(page_end.saturating_add(PAGE)).min(entry.limit);
        entry.size = end.saturating_sub(entry.start);
    }
}

fn best_ranked(aliases: &[Entry]) -> impl Iterator<Item = &Entry> {
    let rank = |entry: &Entry| (entry.size > 0, entry.binding);
    let best = aliases.iter().map(rank).max();
    aliases.iter().filter(move |entry| Some(rank(entry)) == best)
}

/// The fewest leading underscores win, then the longest name, then the first.
fn best_name(aliases: &[Entry]) -> Cow<'static, str> {
    let names = best_ranked(aliases).map(Entry::display_name);
    let best = names.min_by_key(|name| {
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        let is_syscall_wrapper = name.starts_with("SyS") || name.starts_with("compat_SyS");
        (underscores, Reverse(name.len()), is_syscall_wrapper)
    });
    best.unwrap_or_default()
}
