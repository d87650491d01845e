//! Numbers and names for the functions that a recording meets.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::code::{Code, Place};
use super::landing_pads::landing_pad;
use crate::image::{Image, SourceLine};
use crate::sample::Memo;

/// A function's place in [`Functions`].
pub type FunctionId = u32;

/// A function, or whatever stands for one where there are no symbols.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its symbol; without one, its binary and offset, as in `libc.so.6+0x27190`. Not escaped.
    pub name: String,
    /// Whether `name` is a symbol.
    pub has_symbol: bool,
    /// The path of its binary; empty if there is none.
    pub module: Arc<str>,
    /// Where it starts in `image`.
    pub offset: u64,
    /// Its lines and code.
    pub image: Option<Arc<Image>>,
}

impl Function {
    /// The last part of [`module`](Self::module).
    pub fn module_name(&self) -> &str {
        file_name(&self.module)
    }

    /// The line of its first instruction.
    pub fn line(&self) -> Option<SourceLine<'_>> {
        self.image.as_ref().filter(|_| self.has_symbol)?.line(self.offset)
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What a function does to the stack, beyond calling and returning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// A stretch that the compiler moved out of its function, such as `f.cold`.
    Part,
    /// A PLT stub.
    Stub,
    /// It can return a second time, as `setjmp` does.
    SavesContext,
    /// It leaves for an outer frame, as `longjmp` and the exception unwinder do.
    Escapes,
    /// Nothing says where it ends.
    Unbounded,
}

fn role(place: &Place<'_>) -> Role {
    let Some(symbol) = place.symbol else { return Role::Plain };
    let aliases = place.symbols.map_or(&[][..], |table| table.aliases(symbol.index));
    let is_cold = |name: &[u8]| name.split(|&byte| byte == b'.').skip(1).any(|it| it == b"cold");
    match symbol.name.trim_start_matches('_') {
        _ if aliases.iter().any(|alias| is_cold(alias.name)) => Role::Part,
        name if name.ends_with("@plt") => Role::Stub,
        "setjmp" | "sigsetjmp" | "getcontext" | "swapcontext" => Role::SavesContext,
        "longjmp"
        | "siglongjmp"
        | "longjmp_chk"
        | "libc_longjmp"
        | "libc_siglongjmp"
        | "longjmp_cancel"
        | "setcontext"
        | "Unwind_RaiseException"
        | "Unwind_Resume"
        | "Unwind_Resume_or_Rethrow"
        | "Unwind_ForcedUnwind" => Role::Escapes,
        _ => Role::Plain,
    }
}

/// Where a function lies in one address space.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub id: FunctionId,
    pub role: Role,
    pub start: u64,
    pub size: u64,
}

impl Extent {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

/// Every function met so far. One binary's function has one number in all processes.
#[derive(Default)]
pub struct Functions {
    table: Table,
    extents: Memo<(u64, u64), Extent>,
    pads: Memo<(u64, u64), Option<u64>>,
}

#[derive(Default)]
struct Table {
    all: Vec<Function>,
    modules: FxHashMap<Arc<str>, u32>,
    /// By module, image and first offset.
    ids: FxHashMap<(u32, Option<u64>, Option<u64>), FunctionId>,
}

impl std::ops::Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.table.all[id as usize]
    }
}

impl Functions {
    /// These functions as `code` has them laid out.
    #[inline]
    pub fn of<'a>(&'a mut self, code: &'a dyn Code) -> Lookup<'a> {
        Lookup { version: code.version(), functions: self, code }
    }

    /// All of them, by number.
    pub fn all(&self) -> &[Function] {
        &self.table.all
    }

    /// The function that a sample at `place` counts for. As in perf, all of a binary's code that
    /// has no symbol counts as one.
    pub fn sampled(&mut self, place: &Place<'_>) -> FunctionId {
        self.table.number(place, place.symbol.map(|symbol| symbol.start))
    }
}

impl Table {
    fn number(&mut self, place: &Place<'_>, start: Option<u64>) -> FunctionId {
        let known = self.modules.get_key_value(place.module);
        let (module, module_id) =
            known.map(|(path, id)| (path.clone(), *id)).unwrap_or_else(|| {
                let new = (Arc::<str>::from(place.module), self.modules.len() as u32);
                self.modules.insert(new.0.clone(), new.1);
                new
            });
        let key = (module_id, place.image.map(|image| image.serial()), start);
        *self.ids.entry(key).or_insert_with(|| {
            let name = match (place.symbol, start, file_name(&module)) {
                (Some(symbol), ..) => symbol.name.to_owned(),
                (_, Some(start), "") => format!("{start:#x}"),
                (_, Some(start), file) => format!("{file}+{start:#x}"),
                (_, None, "") => "[unknown]".to_owned(),
                (_, None, file) => format!("[{}]", file.trim_matches(['[', ']'])),
            };
            let (has_symbol, image) = (place.symbol.is_some(), place.image.cloned());
            self.all.push(Function { name, has_symbol, module, offset: start.unwrap_or(0), image });
            self.all.len() as FunctionId - 1
        })
    }

    #[cold]
    fn extent(&mut self, place: &Place<'_>, address: u64) -> Extent {
        // A stripped file still says where its functions are, for unwinding.
        let unwound = || {
            let (binary, linked) = place.binary?;
            let range = binary.frame_range(linked)?;
            Some((linked.wrapping_sub(range.start), range.end.wrapping_sub(range.start)))
        };
        let named = place
            .symbol
            .map(|it| (place.offset.wrapping_sub(it.start), it.end.wrapping_sub(it.start)));
        let bounds = named.or_else(unwound);
        let (distance, size) = bounds.unwrap_or((0, 0));
        Extent {
            id: self.number(place, Some(place.offset.wrapping_sub(distance))),
            role: if bounds.is_some() { role(place) } else { Role::Unbounded },
            start: address.wrapping_sub(distance),
            size,
        }
    }
}

/// [`Functions`] in one address space.
pub struct Lookup<'a> {
    functions: &'a mut Functions,
    code: &'a dyn Code,
    version: Option<u64>,
}

impl Lookup<'_> {
    #[inline]
    pub(super) fn extent(&mut self, address: u64) -> Extent {
        let key = self.version.map(|version| (version, address));
        let Functions { table, extents, .. } = self.functions;
        extents.get(key, || table.extent(&self.code.place(address), address))
    }

    /// Where an exception goes that passes through the instruction at `address`.
    pub(super) fn landing_pad(&mut self, address: u64) -> Option<u64> {
        self.functions.pads.get(self.version.map(|version| (version, address)), || {
            let (binary, linked) = self.code.place(address).binary?;
            Some(landing_pad(binary, linked)?.wrapping_add(address.wrapping_sub(linked)))
        })
    }

    /// The function of this number.
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id]
    }
}
