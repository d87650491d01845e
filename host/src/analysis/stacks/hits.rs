//! How often each instruction ran, or was sampled.

use std::sync::Arc;

use ptdec_core::{Block, Exit};
use rustc_hash::FxHashMap;

use crate::image::Image;
use crate::machine::{Location, Scope};
use crate::sample::Memo;

/// The counts of one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hit {
    /// How often it ran, or the periods of its samples.
    pub weight: u64,
    /// How often it branched.
    pub taken: u64,
}

/// Counts by image and offset.
#[derive(Default)]
pub struct Hits {
    /// By [`Image::serial`].
    images: FxHashMap<u64, (Arc<Image>, FxHashMap<u64, Hit>)>,
}

impl Hits {
    /// The counts of the instruction at `offset` in `image`.
    pub fn get(&self, image: &Image, offset: u64) -> Hit {
        let hits = self.images.get(&image.serial());
        hits.and_then(|(_, hits)| hits.get(&offset)).copied().unwrap_or_default()
    }

    /// The images that have any.
    pub fn images(&self) -> impl Iterator<Item = &Arc<Image>> {
        self.images.values().map(|(image, _)| image)
    }

    /// The instructions of `image` that have any, in no order.
    pub fn of(&self, image: &Image) -> impl Iterator<Item = (u64, Hit)> {
        let hits = self.images.get(&image.serial()).into_iter().flat_map(|(_, hits)| hits);
        hits.map(|(offset, hit)| (*offset, *hit))
    }

    pub(super) fn sample(&mut self, location: &Location<'_>, period: u64) {
        if let Some(image) = location.image() {
            self.add(image, location.offset, Hit { weight: period, taken: 0 });
        }
    }

    fn add(&mut self, image: &Arc<Image>, offset: u64, more: Hit) {
        let entry = self.images.entry(image.serial());
        let (_, hits) = entry.or_insert_with(|| (image.clone(), FxHashMap::default()));
        let hit = hits.entry(offset).or_default();
        hit.weight = hit.weight.saturating_add(more.weight);
        hit.taken += more.taken;
    }
}

struct Run {
    image: Arc<Image>,
    offset: u64,
    block: Block,
    hit: Hit,
}

/// Counts whole blocks, and spreads the counts over their instructions at the end.
#[derive(Default)]
pub(super) struct BlockCounter {
    runs: Vec<Run>,
    /// By image, offset and length.
    places: FxHashMap<(u64, u64, u32), u32>,
    /// By version, address and length.
    cache: Memo<(u64, u64, u32), Option<u32>>,
}

impl BlockCounter {
    #[inline]
    pub fn count(&mut self, scope: &Scope<'_>, blocks: &[Block]) {
        let version = scope.version();
        for block in blocks {
            let key = version.map(|version| (version, block.first(), block.count()));
            let place = self.cache.get(key, || {
                let location = scope.locate_any(block.first());
                let (image, offset) = (location.image()?, location.offset);
                Some(*self.places.entry((image.serial(), offset, block.count())).or_insert_with(
                    || {
                        self.runs.push(Run {
                            image: image.clone(),
                            offset,
                            block: *block,
                            hit: Hit::default(),
                        });
                        self.runs.len() as u32 - 1
                    },
                ))
            });
            if let Some(place) = place {
                let has_left = block.exit() == Exit::Left && block.next() != Some(block.end());
                let hit = &mut self.runs[place as usize].hit;
                hit.weight += 1;
                hit.taken += u64::from(block.exit() == Exit::Taken || has_left);
            }
        }
    }

    pub fn finish(self) -> Hits {
        let mut hits = Hits::default();
        for Run { image, offset, block, hit } in self.runs {
            for address in block.addresses() {
                let taken = if address == block.last() { hit.taken } else { 0 };
                let offset = offset.wrapping_add(address.wrapping_sub(block.first()));
                hits.add(&image, offset, Hit { taken, ..hit });
            }
        }
        hits
    }
}
