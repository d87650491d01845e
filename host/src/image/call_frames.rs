//! Call frame information: where each function keeps its caller's registers.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Expression, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};

use super::dwarf::{RangeIndex, Slice};
use super::{Binary, Elf};

type Description = gimli::FrameDescriptionEntry<Slice>;

/// How to compute a value from the registers and the canonical frame address (CFA).
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// It cannot be known.
    Lost,
    /// A register, by its DWARF number, plus a constant.
    Register(u16, i64),
    /// The CFA plus a constant.
    Frame(i64),
    /// The result of an expression.
    Computed(Expression<Slice>),
}

/// The rules for a run of instructions.
#[derive(Clone, Debug)]
pub struct Row {
    /// Where they hold.
    pub addresses: Range<u64>,
    /// The stack pointer before the call.
    pub frame_address: Rule,
    /// Each changed register, its rule, and whether the rule gives the place where it was saved.
    pub registers: Vec<(u16, Rule, bool)>,
    /// The register whose rule gives the return address.
    pub return_register: u16,
    /// Whether the caller was interrupted by a signal, and so is not just after a call.
    pub is_signal: bool,
}

/// The `.eh_frame` and `.debug_frame` of one binary.
#[derive(Debug)]
pub struct CallFrames {
    bases: BaseAddresses,
    eh_frame: EhFrame<Slice>,
    header: Option<gimli::ParsedEhFrameHdr<Slice>>,
    eh_index: OnceLock<RangeIndex<Description>>,
    debug: OnceLock<(DebugFrame<Slice>, RangeIndex<Description>)>,
}

impl CallFrames {
    pub(super) fn new(file: &Elf) -> Self {
        let start = |name| file.section_range(name).unwrap_or_default().start;
        let bases = BaseAddresses::default()
            .set_eh_frame(start(".eh_frame"))
            .set_eh_frame_hdr(start(".eh_frame_hdr"))
            .set_text(start(".text"))
            .set_got(start(".got"));
        let mut eh_frame = EhFrame::from(section(file, ".eh_frame"));
        eh_frame.set_address_size(file.address_size());
        eh_frame.set_vendor(vendor(file));
        let header =
            EhFrameHdr::from(section(file, ".eh_frame_hdr")).parse(&bases, file.address_size());
        Self {
            bases,
            eh_frame,
            header: header.ok(),
            eh_index: OnceLock::new(),
            debug: OnceLock::new(),
        }
    }

    fn in_eh_frame(&self, address: u64) -> Option<Description> {
        let Some(table) = self.header.as_ref().and_then(|header| header.table()) else {
            return self
                .eh_index
                .get_or_init(|| index(&self.eh_frame, &self.bases))
                .find(address)
                .cloned();
        };
        // gimli's own way from this table to the entry overflows on a damaged table.
        let entry = table.lookup(address, &self.bases).ok()?.direct().ok()?;
        let offset =
            gimli::EhFrameOffset(entry.checked_sub(self.bases.eh_frame.section?)? as usize);
        let found = self.eh_frame.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset);
        found.ok().filter(|found| found.contains(address))
    }

    fn in_debug_frame(
        &self,
        binary: &Binary,
        address: u64,
    ) -> Option<(&DebugFrame<Slice>, &Description)> {
        let (frames, index) = self.debug.get_or_init(|| {
            let file = binary.holder_of(".debug_frame");
            let mut frames = DebugFrame::from(section(file, ".debug_frame"));
            frames.set_address_size(file.address_size());
            frames.set_vendor(vendor(file));
            (frames, index(&frames, &self.bases))
        });
        Some((frames, index.find(address)?))
    }
}

impl Binary {
    /// The addresses of the function that holds `address`, known even in a stripped file.
    pub fn frame_range(&self, address: u64) -> Option<Range<u64>> {
        let frames = self.call_frames();
        let found = frames
            .in_eh_frame(address)
            .or_else(|| Some(frames.in_debug_frame(self, address)?.1.clone()))?;
        Some(found.initial_address()..found.end_address())
    }

    /// The start of the function that holds `address`, and the address of its table of handlers.
    pub fn exception_table(&self, address: u64) -> Option<(u64, u64)> {
        let found = self.call_frames().in_eh_frame(address)?;
        Some((found.initial_address(), found.lsda()?.direct().ok()?))
    }

    /// The rules for the whole function that holds `address`, in order. Empty if there are none.
    pub fn frame_rows(&self, address: u64) -> Vec<Row> {
        let frames = self.call_frames();
        if let Some(found) = frames.in_eh_frame(address) {
            return rows(&frames.eh_frame, &frames.bases, &found);
        }
        let found = frames.in_debug_frame(self, address);
        found.map_or(Vec::new(), |(section, found)| rows(section, &frames.bases, found))
    }
}

fn section(file: &Elf, name: &str) -> Slice {
    file.slice(file.section(name).unwrap_or_default())
}

fn vendor(file: &Elf) -> gimli::Vendor {
    let is_arm = file.architecture() == object::Architecture::Aarch64;
    if is_arm { gimli::Vendor::AArch64 } else { gimli::Vendor::Default }
}

fn index<S: UnwindSection<Slice>>(section: &S, bases: &BaseAddresses) -> RangeIndex<Description> {
    let mut ranges = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(whole) = partial.parse(S::cie_from_offset)
        {
            ranges.push((whole.initial_address()..whole.end_address(), whole));
        }
    }
    RangeIndex::new(ranges)
}

fn rows<S: UnwindSection<Slice>>(
    section: &S,
    bases: &BaseAddresses,
    function: &Description,
) -> Vec<Row> {
    let computed = |expression: &UnwindExpression<usize>| {
        expression.get(section).map_or(Rule::Lost, Rule::Computed)
    };
    let register_rule = |(Register(number), rule): &(Register, RegisterRule<usize>)| match rule {
        RegisterRule::SameValue => (*number, Rule::Register(*number, 0), false),
        RegisterRule::Register(other) => (*number, Rule::Register(other.0, 0), false),
        RegisterRule::Offset(offset) => (*number, Rule::Frame(*offset), true),
        RegisterRule::ValOffset(offset) => (*number, Rule::Frame(*offset), false),
        RegisterRule::Expression(expression) => (*number, computed(expression), true),
        RegisterRule::ValExpression(expression) => (*number, computed(expression), false),
        _ => (*number, Rule::Lost, false),
    };
    let mut rows = Vec::new();
    let mut context = UnwindContext::new();
    let Ok(mut table) = function.rows(section, bases, &mut context) else { return rows };
    while let Ok(Some(row)) = table.next_row() {
        rows.push(Row {
            addresses: row.start_address()..row.end_address(),
            frame_address: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    Rule::Register(register.0, *offset)
                }
                CfaRule::Expression(expression) => computed(expression),
            },
            registers: row.registers().map(register_rule).collect(),
            return_register: function.cie().return_address_register().0,
            is_signal: function.is_signal_trampoline(),
        });
    }
    rows
}
