//! The kernel's symbol list, in the form of /proc/kallsyms.

use std::path::Path;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::symbols::{Binding, Entry, SymbolKind, SymbolTable};
use super::{Problem, resident};

/// The running kernel's list.
pub const RUNNING: &str = "/proc/kallsyms";

/// With a 64-bit address and a name of one letter.
const SHORTEST_LINE: usize = 21;

/// The symbols of a kernel and its modules, at the addresses of one boot.
#[derive(Debug)]
pub struct Kallsyms {
    kernel: SymbolTable,
    modules: FxHashMap<&'static [u8], (Vec<Entry>, OnceLock<SymbolTable>)>,
}

impl Kallsyms {
    /// Reads /proc/kallsyms, a copy of it, or a System.map.
    pub fn open(path: &Path) -> Result<Self, Problem> {
        let text = if path == Path::new(RUNNING) {
            resident::named(RUNNING, || Ok(std::fs::read(RUNNING)?))
        } else {
            resident::file(path)
        };
        let text = text.map_err(Problem::unreadable)?;
        let mut kernel = Vec::with_capacity(text.len() / SHORTEST_LINE);
        let mut modules = FxHashMap::<_, (Vec<_>, _)>::default();
        for (entry, module) in lines(text).filter_map(parse_line) {
            match module {
                Some(module) => modules.entry(module).or_default().0.push(entry),
                None => kernel.push(entry),
            }
        }
        if kernel.is_empty() && modules.is_empty() {
            let path = path.display();
            return Err(Problem::Unreadable(format!(
                "{path} has no line of the form `ADDRESS TYPE NAME`"
            )));
        }
        if !kernel.is_empty() && kernel.iter().all(|entry| entry.start == 0) {
            return Err(Problem::HiddenKernelSymbols { path: path.to_owned() });
        }
        Ok(Self { kernel: SymbolTable::new(kernel), modules })
    }

    /// The symbols outside modules.
    pub fn kernel(&self) -> &SymbolTable {
        &self.kernel
    }

    /// The symbols of one module.
    pub fn module(&self, name: &str) -> Option<&SymbolTable> {
        let (entries, table) = self.modules.get(name.replace('-', "_").as_bytes())?;
        Some(table.get_or_init(|| SymbolTable::new(entries.clone())))
    }

    /// Each module's name and symbols.
    pub fn modules(&self) -> impl Iterator<Item = (&str, &SymbolTable)> {
        let names = self.modules.keys().filter_map(|name| str::from_utf8(name).ok());
        names.filter_map(|name| Some((name, self.module(name)?)))
    }
}

pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).chain([text.len()]).map(move |end| {
        let line = &text[start.min(end)..end];
        start = end + 1;
        line.trim_ascii_end()
    })
}

/// The hex number that `text` starts with, and what follows the spaces after it.
pub(super) fn hex_field(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.strip_prefix(b"0x").unwrap_or(text);
    if let Some((digits, [b' ', rest @ ..])) = text.split_first_chunk::<16>()
        && digits.iter().fold(true, |all, byte| all & byte.is_ascii_hexdigit())
    {
        // Nearly every line starts so, and without branches the compiler takes it as one vector.
        let nibbles = digits.map(|byte| (byte & 15) + 9 * (byte >> 6));
        return Some((
            u64::from_be_bytes(std::array::from_fn(|at| {
                nibbles[2 * at] << 4 | nibbles[2 * at + 1]
            })),
            rest.trim_ascii_start(),
        ));
    }
    let mut value = 0;
    for (at, &byte) in text.iter().enumerate().take(17) {
        match char::from(byte).to_digit(16) {
            Some(digit) => value = value << 4 | u64::from(digit),
            None if at > 0 && byte.is_ascii_whitespace() => {
                return Some((value, text[at..].trim_ascii_start()));
            }
            None => break,
        }
    }
    None
}

fn parse_line(line: &'static [u8]) -> Option<(Entry, Option<&'static [u8]>)> {
    let (start, [letter, b' ', rest @ ..]) = hex_field(line)? else { return None };
    let kind = match letter.to_ascii_uppercase() {
        b'T' | b'W' => SymbolKind::Code,
        b'D' | b'B' | b'R' | b'V' => SymbolKind::Data,
        _ => return None,
    };
    let binding = match letter {
        b'W' => Binding::Weak,
        b'A'..=b'Z' => Binding::Global,
        _ => Binding::Local,
    };
    let (name, module) = match rest.strip_suffix(b"]") {
        Some(rest) => {
            let open = memchr::memrchr(b'[', rest)?;
            (rest[..open].trim_ascii_end(), Some(&rest[open + 1..]))
        }
        None => (rest, None),
    };
    let entry = Entry { name, start, size: 0, limit: u64::MAX, binding, kind };
    (!name.starts_with(b"$")).then_some((entry, module))
}
