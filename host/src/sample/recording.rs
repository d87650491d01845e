//! The way in: an open recording with its binaries.

use std::sync::Arc;

use anyhow::Result;

use super::replay::Replay;
use super::{Event, Input, Sink, Totals};
use crate::diagnostics::Diagnostics;
use crate::image::{BuildId, Catalog, RecordedSystem, Search};
use crate::machine::{Machine, is_kernel_itself};
use crate::perfdata::read::{Feature, Header, Reader};

/// A recording, ready to be replayed.
pub struct Recording {
    reader: Reader,
    catalog: Arc<Catalog>,
    events: Vec<Event>,
}

/// What is left when a replay has ended.
pub struct Replayed {
    /// The machine after the last record.
    pub machine: Machine,
    /// What was stored and what was lost.
    pub totals: Totals,
}

impl Recording {
    /// Opens what `input` names.
    pub fn open(input: &Input, diagnostics: &Diagnostics) -> Result<Self> {
        input.search.check()?;
        let path = input.path();
        let reader = Reader::open(path, diagnostics)?;
        let kcore_dir = Some(path.join("kcore_dir")).filter(|folder| folder.is_dir());
        let system = RecordedSystem { kcore_dir, ..recorded_system(reader.header()) };
        Ok(Self::with_catalog(reader, Catalog::new(input.search.clone(), system)))
    }

    /// Takes over `reader`, and looks for its binaries as `search` says.
    pub fn new(reader: Reader, search: Search) -> Self {
        let system = recorded_system(reader.header());
        Self::with_catalog(reader, Catalog::new(search, system))
    }

    fn with_catalog(reader: Reader, catalog: Catalog) -> Self {
        Self { events: reader.header().events.to_vec(), reader, catalog: Arc::new(catalog) }
    }

    /// The container.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// What the recording says of itself.
    pub fn header(&self) -> &Header {
        self.reader.header()
    }

    /// Its binaries.
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// The stored events, then those that decoding will make; by [`Event::index`].
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Hands everything to `sink` in time order, then tells `diagnostics` what was lost or
    /// refused. Only a recording that is not [`Reader::is_stream`] can be replayed twice.
    pub fn replay(&self, diagnostics: &Diagnostics, sink: &mut dyn Sink) -> Result<Replayed> {
        let header = self.header();
        let mut replay = Replay::new(&header.events, Machine::new(header, self.catalog.clone()));
        self.reader.in_time_order(diagnostics, |stored, _| replay.record(stored, sink))?;
        let replayed = replay.finish();
        replayed.totals.report(&header.name, diagnostics);
        self.catalog.report_refusals(diagnostics);
        Ok(replayed)
    }
}

fn recorded_system(header: &Header) -> RecordedSystem {
    let kernel = header.features.build_ids().into_iter().find(is_kernel_itself);
    RecordedSystem {
        release: header.features.text(Feature::OSRELEASE),
        kernel_build_id: kernel.and_then(|entry| BuildId::new(&entry.id)),
        kcore_dir: None,
    }
}
