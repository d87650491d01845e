//! The caller's code and sink, as the decoders see them.

use core::ffi::c_void;

use ptdec_core::{Block, Error, Event, FlowSink, Memory, Space};

use crate::storage::Checked;
use crate::{PTDEC_ERROR_NULL, Wish, ptdec_block, ptdec_error, ptdec_event};

/// Blocks in one callback, at most. A call for each would cost as much as decoding it.
const BATCH: usize = 64;

/// The address space that an instruction ran in. A field is `UINT64_MAX` if the trace does not tell.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ptdec_space {
    /// The page-table root.
    pub cr3: u64,
    /// The virtual machine's control structure.
    pub vmcs: u64,
}

impl From<Space> for ptdec_space {
    fn from(space: Space) -> Self {
        Self { cr3: space.cr3.unwrap_or(u64::MAX), vmcs: space.vmcs.unwrap_or(u64::MAX) }
    }
}

/// The code that was traced.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ptdec_code {
    /// Passed to each callback.
    pub context: *mut c_void,
    /// Copies up to `size` bytes from `address`, and returns how many: fewer are fine at the end
    /// of a section, 0 means that there is no code, and a negative number that reading failed.
    pub read: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            space: *const ptdec_space,
            address: u64,
            buffer: *mut u8,
            size: usize,
        ) -> isize,
    >,
    /// Names the code that `space` holds now: the same number must always mean the same bytes. It
    /// is asked at the start of each call, and when the space changes. Null if code never changes.
    pub version:
        Option<unsafe extern "C" fn(context: *mut c_void, space: *const ptdec_space) -> u32>,
}

/// Receives the flow, in the order in which it ran. Any callback may be null.
///
/// Each returns 0 to go on, a positive number to pause, and a negative one to fail. After a request
/// to pause, a few more callbacks may come; after a failure, none.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ptdec_sink {
    /// Passed to each callback.
    pub context: *mut c_void,
    /// These blocks ran. They are valid until the callback returns.
    pub blocks: Option<
        unsafe extern "C" fn(context: *mut c_void, blocks: *const ptdec_block, count: usize) -> i32,
    >,
    /// This happened after the last block.
    pub event: Option<unsafe extern "C" fn(context: *mut c_void, event: *const ptdec_event) -> i32>,
    /// The flow breaks off here.
    pub error: Option<unsafe extern "C" fn(context: *mut c_void, error: *const ptdec_error) -> i32>,
    /// These bytes gave no flow: they come before the first PSB, or after an error.
    pub skipped: Option<unsafe extern "C" fn(context: *mut c_void, offset: u64, size: u64) -> i32>,
    /// The estimate of the time stamp counter has changed. It can step back a little.
    pub time: Option<unsafe extern "C" fn(context: *mut c_void, tsc: u64) -> i32>,
}

impl ptdec_code {
    /// # Safety
    /// `code` must be null or valid, and its callbacks too for as long as the copy is used.
    pub(crate) unsafe fn copied(code: *const Self) -> Checked<Self> {
        // SAFETY: the caller's promise.
        unsafe { code.as_ref() }.filter(|code| code.read.is_some()).copied().ok_or(PTDEC_ERROR_NULL)
    }
}

pub(crate) struct Code<'a> {
    pub callbacks: ptdec_code,
    pub wish: &'a Wish,
}

impl Code<'_> {
    fn unless_failed<F>(&self, callback: Option<F>) -> Option<F> {
        callback.filter(|_| !self.wish.has_failed())
    }
}

impl Memory for Code<'_> {
    fn read(&mut self, space: Space, address: u64, buffer: &mut [u8]) -> usize {
        let Some(read) = self.unless_failed(self.callbacks.read) else { return 0 };
        let (context, size) = (self.callbacks.context, buffer.len());
        // SAFETY: the crate's contract, and the buffer holds `size` bytes.
        let count = unsafe { read(context, &space.into(), address, buffer.as_mut_ptr(), size) };
        usize::try_from(count).ok().filter(|&count| count <= size).unwrap_or_else(|| {
            self.wish.fail();
            0
        })
    }

    fn version(&self, space: Space) -> u32 {
        let version = self.unless_failed(self.callbacks.version);
        // SAFETY: the crate's contract.
        version.map_or(0, |version| unsafe { version(self.callbacks.context, &space.into()) })
    }
}

/// Gathers blocks, and hands them over before anything else.
pub(crate) struct Sink {
    callbacks: ptdec_sink,
    len: usize,
    batch: [ptdec_block; BATCH],
}

impl Sink {
    pub fn new(callbacks: ptdec_sink) -> Self {
        Self { callbacks, len: 0, batch: [ptdec_block::default(); BATCH] }
    }

    /// Lends the sink to `body`, and then hands over the last blocks.
    #[inline(always)]
    pub fn lend<R>(&mut self, wish: &Wish, body: impl FnOnce(&mut Lent<'_>) -> R) -> R {
        let mut lent = Lent { sink: self, wish };
        let result = body(&mut lent);
        lent.flush();
        result
    }
}

pub(crate) struct Lent<'a> {
    sink: &'a mut Sink,
    wish: &'a Wish,
}

impl Lent<'_> {
    #[inline]
    fn flush(&mut self) {
        let (count, ptdec_sink { context, blocks, .. }) = (self.sink.len, self.sink.callbacks);
        self.sink.len = 0;
        if let Some(blocks) = blocks.filter(|_| count > 0) {
            // SAFETY: the crate's contract, and the batch holds `count` blocks.
            self.wish.ask(|| unsafe { blocks(context, self.sink.batch.as_ptr(), count) });
        }
    }

    #[inline(always)]
    pub fn call<F>(&mut self, callback: Option<F>, call: impl FnOnce(F, *mut c_void) -> i32) {
        if let Some(callback) = callback {
            self.flush();
            self.wish.ask(|| call(callback, self.sink.callbacks.context));
        }
    }
}

impl FlowSink for Lent<'_> {
    #[inline(always)]
    fn block(&mut self, block: &Block) {
        let len = self.sink.len % BATCH;
        if let Some(slot) = self.sink.batch.get_mut(len) {
            *slot = block.into();
        }
        self.sink.len = len + 1;
        if len == BATCH - 1 {
            self.flush();
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        // SAFETY: the crate's contract.
        self.call(self.sink.callbacks.event, |call, context| unsafe {
            call(context, &event.into())
        });
    }

    fn error(&mut self, error: &Error) {
        // SAFETY: the crate's contract.
        self.call(self.sink.callbacks.error, |call, context| unsafe {
            call(context, &error.into())
        });
    }

    fn skipped(&mut self, offset: u64, size: u64) {
        // SAFETY: the crate's contract.
        self.call(self.sink.callbacks.skipped, |call, context| unsafe {
            call(context, offset, size)
        });
    }

    #[inline]
    fn time(&mut self, tsc: u64) {
        // SAFETY: the crate's contract.
        self.call(self.sink.callbacks.time, |call, context| unsafe { call(context, tsc) });
    }

    #[inline(always)]
    fn wants_pause(&self) -> bool {
        self.wish.is_to_stop()
    }
}
