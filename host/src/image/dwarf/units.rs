//! The units of one file, and the split units that its skeletons stand for.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gimli::{
    DebugInfoOffset, DebugTypeSignature, SectionId, UnitHeader, UnitOffset, UnitSectionOffset,
    UnitType,
};
use rustc_hash::FxHashMap;

use super::lines::Lines;
use super::{DebugInfo, Die, Outline, Slice};
use crate::image::search::with_suffix;
use crate::image::{Elf, Problem};

type Sections = gimli::Dwarf<Slice>;

fn section(file: &Elf, name: Option<&str>) -> anyhow::Result<Slice> {
    Ok(file.slice(name.map_or(Ok(&[][..]), |name| file.section(name))?))
}

pub fn load_sections(
    file: &Elf,
    name: fn(SectionId) -> Option<&'static str>,
) -> anyhow::Result<Sections> {
    let is_used = |id: &SectionId| !matches!(id, SectionId::DebugMacro | SectionId::DebugMacinfo);
    Sections::load(|id| section(file, Some(id).filter(is_used).and_then(name)))
}

#[derive(Debug)]
struct Slot {
    header: UnitHeader<Slice>,
    unit: OnceLock<Option<Box<Unit>>>,
}

/// The units of one file, each parsed when it is first needed.
#[derive(Debug)]
pub struct Units {
    pub sections: Arc<Sections>,
    /// Those of `.debug_info` come first, by offset.
    slots: Vec<Slot>,
    info_count: usize,
    by_signature: FxHashMap<DebugTypeSignature, (usize, UnitOffset)>,
    is_shared: bool,
    pub damage: Option<gimli::Error>,
}

impl Units {
    pub fn new(sections: Arc<Sections>, is_shared: bool) -> Self {
        let (slots, by_signature) = Default::default();
        let (info, types) = (sections.debug_info, sections.debug_types);
        let mut units =
            Self { sections, slots, info_count: 0, by_signature, is_shared, damage: None };
        let (mut info, mut types) = (info.units(), types.units());
        units.add(|| info.next());
        units.info_count = units.slots.len();
        units.add(|| types.next());
        units
    }

    fn add(&mut self, mut next: impl FnMut() -> gimli::Result<Option<UnitHeader<Slice>>>) {
        while let Ok(Some(header)) = next().inspect_err(|&error| self.damage = Some(error)) {
            if let UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset } = header.type_()
            {
                self.by_signature.insert(type_signature, (self.slots.len(), type_offset));
            }
            self.slots.push(Slot { header, unit: OnceLock::new() });
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn get(&self, index: usize, info: &DebugInfo) -> Option<&Unit> {
        let slot = self.slots.get(index)?;
        let parse = || {
            let raw = info.checked(self.sections.unit(slot.header))?;
            Some(Box::new(Unit::new(self.sections.clone(), raw, self.is_shared)))
        };
        slot.unit.get_or_init(parse).as_deref()
    }

    pub fn index_at(&self, offset: DebugInfoOffset) -> Option<usize> {
        let offset = UnitSectionOffset::from(offset);
        self.slots[..self.info_count]
            .partition_point(|slot| slot.header.offset() <= offset)
            .checked_sub(1)
    }

    pub fn die_at<'a>(&'a self, offset: DebugInfoOffset, info: &'a DebugInfo) -> Option<Die<'a>> {
        let unit = self.get(self.index_at(offset)?, info)?;
        Die::at(info, unit, offset.to_unit_offset(&unit.raw.header)?)
    }

    pub fn die_signed<'a>(
        &'a self,
        signature: DebugTypeSignature,
        info: &'a DebugInfo,
    ) -> Option<Die<'a>> {
        let &(index, offset) = self.by_signature.get(&signature)?;
        Die::at(info, self.get(index, info)?, offset)
    }
}

/// One unit, with the tables that are made from it on demand.
#[derive(Debug)]
pub struct Unit {
    pub(super) sections: Arc<Sections>,
    pub(super) raw: gimli::Unit<Slice>,
    pub(super) is_shared: bool,
    lines: OnceLock<Lines>,
    outline: OnceLock<Outline>,
    split: OnceLock<Option<Box<Unit>>>,
}

impl Unit {
    fn new(sections: Arc<Sections>, raw: gimli::Unit<Slice>, is_shared: bool) -> Self {
        let (lines, outline, split) = Default::default();
        Self { sections, raw, is_shared, lines, outline, split }
    }

    /// gimli's view of it.
    pub fn reader(&self) -> gimli::UnitRef<'_, Slice> {
        self.raw.unit_ref(&self.sections)
    }

    /// Whether it is one C source file, and so describes each variable and type that its code
    /// uses. C++ and Rust units, and those that a linker made, may leave some to other units.
    pub fn is_self_contained(&self, info: &DebugInfo) -> bool {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
        let Some(root) = self.root(info) else { return false };
        let is_c = matches!(
            root.value(gimli::DW_AT_language),
            Some(gimli::AttributeValue::Language(
                DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17
            ))
        );
        is_c && root.name() != Some("<artificial>") && info.shared.is_none()
    }

    /// The entry for the unit itself.
    pub fn root<'a>(&'a self, info: &'a DebugInfo) -> Option<Die<'a>> {
        Die::at(info, self, UnitOffset(self.raw.header.size_of_header()))
    }

    pub(super) fn lines(&self, info: &DebugInfo) -> &Lines {
        self.lines.get_or_init(|| Lines::read(self, info))
    }

    /// Where its functions, variables and types are.
    pub fn outline(&self, info: &DebugInfo) -> &Outline {
        self.outline.get_or_init(|| Outline::read(self, info))
    }

    /// The split unit if this is a skeleton, and otherwise itself.
    pub(super) fn full(&self, info: &DebugInfo) -> &Self {
        let load = || {
            let id = self.raw.dwo_id?;
            let name = self.split_name()?;
            let packed =
                package(info).and_then(|package| package.find_cu(id, &self.sections).ok()?);
            let mut sources = packed.into_iter().chain(self.split_files(&name, info));
            let found = sources.find_map(|sections| self.split_unit(sections));
            if found.is_none() {
                info.note(Problem::MissingDebugPart {
                    path: info.binary_path.clone(),
                    part: name.clone(),
                });
            }
            found
        };
        self.split.get_or_init(load).as_deref().unwrap_or(self)
    }

    fn split_name(&self) -> Option<PathBuf> {
        let name = self.reader().attr_string(self.raw.dwo_name().ok()??).ok()?;
        Some(name.to_string_lossy().as_ref().into())
    }

    fn split_paths(&self, name: &Path, info: &DebugInfo) -> impl Iterator<Item = PathBuf> + use<> {
        let folder = self.raw.comp_dir.map(|folder| folder.to_string_lossy().into_owned());
        let built = Path::new(&folder.unwrap_or_default()).join(name);
        let beside = name.file_name().map(|leaf| info.binary_path.with_file_name(leaf));
        info.search.rooted_then_local(&built).chain(beside)
    }

    fn split_files(&self, name: &Path, info: &DebugInfo) -> impl Iterator<Item = Sections> {
        self.split_paths(name, info).filter_map(|path| {
            let file = Elf::open(&path).ok()?;
            let mut sections = load_sections(&file, SectionId::dwo_name).ok()?;
            // Type units, if any, lie in sections of the same name before the one that matters.
            sections.debug_info = file.slice(file.sections_named(".debug_info.dwo").last()?).into();
            sections.make_dwo(&self.sections);
            Some(sections)
        })
    }

    fn split_unit(&self, sections: Sections) -> Option<Box<Self>> {
        let mut headers = sections.units();
        while let Some(header) = headers.next().ok()? {
            let mut raw = sections.unit(header).ok()?;
            if raw.dwo_id == self.raw.dwo_id {
                raw.copy_relocated_attributes(&self.raw);
                return Some(Box::new(Self::new(Arc::new(sections), raw, false)));
            }
        }
        None
    }
}

fn package(info: &DebugInfo) -> Option<&gimli::DwarfPackage<Slice>> {
    let open = |path: &PathBuf| {
        let file = Elf::open(&with_suffix(path, ".dwp")).ok()?;
        let load = |id: SectionId| section(&file, id.dwo_name()).map_err(|_| gimli::Error::Io);
        info.checked(gimli::DwarfPackage::load(load, file.slice(&[])))
    };
    info.package.get_or_init(|| [&info.binary_path, &info.path].into_iter().find_map(open)).as_ref()
}

impl DebugInfo {
    /// The other files that it is made of and that exist: dwz's shared file, and split DWARF.
    pub fn parts(&self) -> Vec<PathBuf> {
        let skeletons = (0..self.main.len()).filter_map(|index| self.main.get(index, self));
        let split = skeletons.filter_map(|unit| {
            unit.split_paths(&unit.split_name()?, self).find(|path| path.is_file())
        });
        let packages = [&self.binary_path, &self.path].map(|path| with_suffix(path, ".dwp"));
        let package = packages.into_iter().find(|path| path.is_file());
        split.chain(package).chain(self.shared_path.clone()).collect()
    }
}
