//! What a stack asks of an address space.

use std::sync::Arc;

use crate::image::{Binary, Image, ImageSet, Symbol, SymbolTable};
use crate::machine::{Location, Scope};

/// What lies at an address.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    /// The path of the binary; empty if there is none.
    pub module: &'a str,
    /// A number for the place that is the same in every process.
    pub offset: u64,
    /// The symbol that holds it. Its `start` and `end` compare with `offset`.
    pub symbol: Option<Symbol<'a>>,
    /// The table that the symbol is from.
    pub symbols: Option<&'a SymbolTable>,
    /// The ELF file, and the linker's address for the place.
    pub binary: Option<(&'a Binary, u64)>,
    /// In a recording, the image that `offset` is in.
    pub image: Option<&'a Arc<Image>>,
}

impl<'a> From<Location<'a>> for Place<'a> {
    fn from(location: Location<'a>) -> Self {
        let image = location.image();
        Self {
            module: location.dso.map_or("", |dso| &dso.path),
            offset: location.offset,
            symbol: location.symbol(),
            symbols: image.and_then(|image| image.symbols()),
            binary: image.and_then(|image| image.binary().zip(image.address(location.offset))),
            image,
        }
    }
}

/// An address space: the [`Scope`] of a recorded thread, or an [`ImageSet`].
pub trait Code {
    /// Equal versions have the same at every address. `None` if nothing may be cached.
    fn version(&self) -> Option<u64>;

    /// What lies at `address`.
    fn place(&self, address: u64) -> Place<'_>;
}

impl Code for Scope<'_> {
    #[inline]
    fn version(&self) -> Option<u64> {
        Scope::version(self)
    }

    fn place(&self, address: u64) -> Place<'_> {
        self.locate_any(address).into()
    }
}

impl Code for ImageSet {
    #[inline]
    fn version(&self) -> Option<u64> {
        Some(0)
    }

    fn place(&self, address: u64) -> Place<'_> {
        let Some((binary, linked)) = self.binary(address) else {
            return Place { offset: address, ..Place::default() };
        };
        Place {
            module: binary.elf().path().to_str().unwrap_or("?"),
            offset: linked,
            symbol: binary.symbols().find(linked),
            symbols: Some(binary.symbols()),
            binary: Some((binary, linked)),
            image: None,
        }
    }
}
