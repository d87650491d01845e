//! Which lines and branches of the source ran, and how often.

use std::collections::BTreeMap;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashMap;

use super::{Hit, Hits};
use crate::image::{Binary, Image, SourceLine, Symbol, SymbolKind, instructions};
use crate::words::file_name;

/// The coverage of one source file.
#[derive(Clone, Debug, Default)]
pub struct FileCoverage {
    /// By symbol: the line of its definition, and how often it was entered.
    pub functions: BTreeMap<String, (u32, u64)>,
    /// How often each line that has code ran.
    pub lines: BTreeMap<u32, u64>,
    /// The conditional jumps of each line.
    pub branches: BTreeMap<u32, Vec<Hit>>,
}

/// The coverage of every source file of the binaries that ran.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// By path.
    pub files: BTreeMap<String, FileCoverage>,
    /// The chosen binaries that have no line tables.
    pub without_lines: Vec<String>,
}

/// An instruction with its line.
type Step<'a> = (Instruction, SourceLine<'a>, Hit);

impl Coverage {
    /// Covers the binaries in `hits` that `names` lists; with none, all but the system's.
    pub fn new(hits: &Hits, names: &[String]) -> Self {
        let is_chosen = |image: &Image| {
            let path = image.path();
            let system =
                ["/lib/", "/lib32/", "/lib64/", "/usr/lib/", "/usr/lib32/", "/usr/lib64/", "["];
            if names.is_empty() {
                return !image.is_kernel() && !system.iter().any(|start| path.starts_with(start));
            }
            names.iter().any(|name| name == path || name == file_name(path))
        };
        let mut images: Vec<_> = hits.images().filter(|image| is_chosen(image)).collect();
        images.sort_by_key(|image| image.path());
        let mut coverage = Self::default();
        for image in images {
            if !coverage.add_image(image, hits) {
                coverage.without_lines.push(image.path().to_owned());
            }
        }
        coverage
    }

    /// Returns whether the image has lines.
    fn add_image(&mut self, image: &Image, hits: &Hits) -> bool {
        let Some(binary) = image.binary().filter(|it| it.debug_info().is_ok()) else {
            return false;
        };
        let linked = |(offset, hit)| Some((image.address(offset)?, hit));
        let hits: FxHashMap<u64, Hit> = hits.of(image).filter_map(linked).collect();
        let (table, mut has_lines, mut covered_to) = (binary.symbols(), false, 0);
        for symbol in table.iter() {
            let entry = table.aliases(symbol.index)[0];
            let is_code = matches!(entry.kind, SymbolKind::Code | SymbolKind::Resolver);
            // A label inside a function would count its lines twice.
            if is_code && symbol.start >= covered_to {
                covered_to = symbol.end;
                let steps = steps(binary, &symbol, &hits);
                has_lines |= !steps.is_empty();
                self.add_function(binary, &String::from_utf8_lossy(entry.name), &steps);
            }
        }
        has_lines
    }

    fn file(&mut self, path: &str) -> &mut FileCoverage {
        self.files.entry(path.to_owned()).or_default()
    }

    fn add_function(&mut self, binary: &Binary, name: &str, steps: &[Step<'_>]) {
        let Some((first, first_line, entries)) = steps.first() else { return };
        // Each inlined copy of a line runs by itself; within one, its busiest instruction counts.
        let mut counts: FxHashMap<(SourceLine<'_>, Vec<SourceLine<'_>>), u64> =
            FxHashMap::default();
        let mut count = |line, address, weight: u64| {
            let callers = if weight > 0 { binary.frames(address) } else { Vec::new() };
            let copy = callers.iter().skip(1).filter_map(|frame| frame.line).collect();
            let most = counts.entry((line, copy)).or_default();
            *most = weight.max(*most);
        };
        let definition = definition(binary, first.ip(), *first_line);
        if let Some(line) = definition {
            count(line, first.ip(), entries.weight);
            let functions = &mut self.file(line.file).functions;
            functions.entry(name.to_owned()).or_insert((line.line, 0)).1 += entries.weight;
        }
        for (instruction, line, hit) in if definition.is_some() { body(steps) } else { steps } {
            count(*line, instruction.ip(), hit.weight);
            if instruction.flow_control() == FlowControl::ConditionalBranch {
                self.file(line.file).branches.entry(line.line).or_default().push(*hit);
            }
        }
        for ((line, _), count) in counts {
            *self.file(line.file).lines.entry(line.line).or_default() += count;
        }
    }
}

fn steps<'a>(binary: &'a Binary, symbol: &Symbol<'_>, hits: &FxHashMap<u64, Hit>) -> Vec<Step<'a>> {
    let (file, size) = (binary.elf(), symbol.end.saturating_sub(symbol.start));
    let code = file.bytes_at(symbol.start);
    let code = &code[..size.min(code.len() as u64) as usize];
    let step = |instruction: Instruction| {
        let line = binary.line(instruction.ip()).filter(|line| line.line > 0)?;
        let hit = hits.get(&instruction.ip()).copied().unwrap_or_default();
        Some((instruction, line, hit))
    };
    instructions(code, symbol.start, file.x86_bits().unwrap_or(64)).filter_map(step).collect()
}

/// The line that names the function that starts at `address`; `None` for a part such as `f.cold`.
fn definition<'a>(
    binary: &'a Binary,
    address: u64,
    first: SourceLine<'a>,
) -> Option<SourceLine<'a>> {
    let Some(function) = binary.debug_info().ok()?.function_at(address) else { return Some(first) };
    if function.ranges().first().is_some_and(|range| range.start != address) {
        return None;
    }
    let own = binary.frames(address).last().and_then(|frame| frame.line).unwrap_or(first);
    let holder = function.holder_of(gimli::DW_AT_decl_line);
    let named = holder.and_then(|holder| holder.number(gimli::DW_AT_decl_line));
    Some(SourceLine { line: named.map_or(own.line, |line| own.line.min(line as u32)), ..own })
}

/// Leaves out the braces whose only code sets up or takes down a frame, as gcov does.
fn body<'a, 'b>(steps: &'a [Step<'b>]) -> &'a [Step<'b>] {
    let is_frame_work = |(instruction, ..): &Step<'_>| match instruction.mnemonic() {
        Mnemonic::Endbr64 | Mnemonic::Endbr32 | Mnemonic::Leave | Mnemonic::Ret => true,
        Mnemonic::Push | Mnemonic::Pop => true,
        _ => matches!(instruction.op0_register().full_register(), Register::RSP | Register::RBP),
    };
    // Arguments are stored, and saved registers loaded, through the frame pointer.
    let is_spill = |(instruction, ..): &Step<'_>| {
        instruction.memory_base().full_register() == Register::RBP
            && instruction.flow_control() == FlowControl::Next
    };
    let is_restore = |step: &Step<'_>| is_spill(step) && step.0.op0_register() == Register::RBX;
    let lines: Vec<_> = steps.chunk_by(|a, b| a.1 == b.1).collect();
    let [opening, .., closing] = lines[..] else { return steps };
    let has_frame =
        opening.iter().any(|step| step.0.op0_register().full_register() == Register::RBP);
    let is_prologue =
        has_frame && opening.iter().all(|step| step.0.flow_control() == FlowControl::Next);
    let is_epilogue = has_frame && closing.iter().all(|it| is_frame_work(it) || is_restore(it));
    let skipped = |is_skipped: bool, line: &[Step<'_>]| if is_skipped { line.len() } else { 0 };
    &steps[skipped(is_prologue, opening)..steps.len() - skipped(is_epilogue, closing)]
}
