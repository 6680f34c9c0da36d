//! Puts a loaded image under check: shares its variables with the host, and rewrites its code.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use ferry_abi::check::{Gaps, TO_MARKS, VARIABLES, mark};
use parking_lot::{Mutex, RwLock};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::assembler::{ALWAYS, Assembler};
use super::contents::Contents;
use super::rewrite::{GROWTH, JUMP_LEN, Rewriter};
use super::{DISTANCE, HEAP, Heap, PAGE, map_blank};

pub struct Image {
    pub fingerprint: u64,
    pub base: u64,
    text: Range<u64>,
    /// As it was before the jumps to the copies.
    code: Box<[u8]>,
    variables: Range<u64>,
    copy: Range<u64>,
    sources: Vec<(u64, u64)>,
    framed: Vec<Range<u64>>,
    is_untested: Option<&'static AtomicBool>,
}

static IMAGES: RwLock<Vec<&Image>> = RwLock::new(Vec::new());

/// Drop it once the image has been unloaded.
pub struct Checked(&'static Image);

/// What names an image between the host and the coprocessor.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes) | 1
}

/// Does nothing unless checking is on.
///
/// # Safety
/// These bytes have just been loaded at `base`, and none of their code is running.
pub unsafe fn adopt(bytes: &[u8], base: u64) -> Option<Checked> {
    let heap = HEAP.get()?;
    let contents = Contents::read(bytes, base).ok()?;
    let Contents { text, variables, .. } = &contents;
    // SAFETY: the range is the image's code.
    let code = unsafe { slice(text.clone()) }.into();
    let mut image = Image {
        fingerprint: fingerprint(bytes),
        base,
        text: text.clone(),
        code,
        variables: 0..0,
        copy: 0..0,
        sources: Vec::new(),
        framed: Vec::new(),
        is_untested: None,
    };
    if heap.has_marks {
        // SAFETY: the caller's promise, and the gaps lie among the variables, which have marks.
        unsafe {
            if share(heap, variables).is_some() {
                image.variables = variables.clone();
                for Range { start, end } in &contents.gaps {
                    ((start - DISTANCE) as *mut u8)
                        .write_bytes(mark::OUTSIDE, (end - start) as usize);
                }
            }
            image.rewrite(heap, &contents).unwrap_or_else(|gap| heap.admit(gap));
        }
    }
    let image = Box::leak(Box::new(image));
    IMAGES.write().push(image);
    Some(Checked(image))
}

impl Drop for Checked {
    fn drop(&mut self) {
        IMAGES.write().retain(|other| !std::ptr::eq(*other, self.0));
        let Range { start, end } = self.0.variables;
        if start < end {
            let _ = map_blank(start - DISTANCE, end - start, MapFlags::FIXED);
        }
    }
}

/// The image with an instruction, and that instruction's original address.
pub fn source_of(code: u64) -> Option<(&'static Image, u64)> {
    IMAGES.read_recursive().iter().rev().find_map(|image| {
        if !image.copy.contains(&code) {
            return image.text.contains(&code).then_some((*image, code));
        }
        let after = image.sources.partition_point(|(copy, _)| *copy <= code);
        Some((*image, image.sources[after.checked_sub(1)?].1))
    })
}

/// Has calls through pointers, and so kernels, run the original code.
pub fn set_untested(is_untested: bool) {
    let images = IMAGES.read_recursive();
    images
        .iter()
        .flat_map(|image| image.is_untested)
        .for_each(|switch| switch.store(is_untested, Relaxed));
}

pub fn is_variable(address: u64) -> bool {
    IMAGES.read_recursive().iter().any(|image| image.variables.contains(&address))
}

impl Image {
    /// The original code from an address onwards.
    pub fn code_at(&self, address: u64) -> &[u8] {
        &self.code[(address - self.text.start) as usize..]
    }

    /// Whether the function with this address keeps a frame pointer.
    pub fn has_frame(&self, address: u64) -> bool {
        let after = self.framed.partition_point(|function| function.end <= address);
        self.framed.get(after).is_some_and(|function| function.contains(&address))
    }

    /// # Safety
    /// None of the image's code is running.
    unsafe fn rewrite(&mut self, heap: &Heap, contents: &Contents) -> Result<(), Gaps> {
        let Contents { text, functions, catches, end, .. } = contents;
        // The unwinder knows nothing of the copy.
        if *catches {
            return Err(Gaps::EXCEPTIONS);
        }
        if functions.is_empty() {
            return Err(Gaps::STRIPPED);
        }
        let size: u64 = functions.iter().map(|function| function.end - function.start).sum();
        let half = (size * GROWTH + PAGE).next_multiple_of(PAGE);
        let switch = room_near(self.base..*end, PAGE + 2 * half).ok_or(Gaps::ADDRESSES)?.start;
        let room = switch + PAGE..switch + PAGE + 2 * half;
        let mut rewriter = Rewriter::new(contents, self.variables.clone(), room.clone(), switch);
        let mut jumps = Vec::new();
        let followers = functions.iter().skip(1).map(|next| next.start).chain([text.end]);
        for (&Range { start, end }, next) in functions.iter().zip(followers) {
            let entry =
                rewriter.add_function(start, &self.code_at(start)[..(end - start) as usize]);
            if let Some(entry) =
                entry.filter(|_| start + JUMP_LEN <= next.min(end.next_multiple_of(16)))
            {
                jumps.push_mut(Assembler::at(start)).jump(ALWAYS, entry);
            }
        }
        rewriter.link();
        let parts = [&rewriter.usual, &rewriter.unusual];
        if parts.iter().any(|part| part.bytes.len() as u64 > half) {
            return Err(Gaps::ADDRESSES);
        }
        let first_page = text.start / PAGE * PAGE;
        // SAFETY: the room is new, and the caller has promised that the original is idle.
        unsafe {
            let protect =
                |access| mm::mprotect(first_page as _, (text.end - first_page) as _, access);
            protect(MprotectFlags::READ | MprotectFlags::WRITE | MprotectFlags::EXEC)
                .map_err(|_| Gaps::ADDRESSES)?;
            parts.into_iter().chain(&jumps).for_each(|part| install(part));
            self.is_untested = Some(AtomicBool::from_ptr(switch as _));
            let _ = protect(MprotectFlags::READ | MprotectFlags::EXEC);
        }
        (self.copy, self.sources) = (room.start..rewriter.usual.here(), rewriter.sources);
        self.framed = rewriter.framed;
        if rewriter.has_masks {
            heap.admit(Gaps::MASKED);
        }
        Ok(())
    }
}

/// # Safety
/// The code's addresses are writable, and idle.
unsafe fn install(Assembler { origin, bytes }: &Assembler) {
    // SAFETY: the caller's promise.
    unsafe { bytes.as_ptr().copy_to_nonoverlapping(*origin as *mut u8, bytes.len()) };
}

/// # Safety
/// The range is readable for as long as the slice is used.
unsafe fn slice<'a>(range: Range<u64>) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(range.start as _, (range.end - range.start) as usize) }
}

/// New memory for code, from which 32-bit offsets reach all of the image.
fn room_near(image: Range<u64>, len: u64) -> Option<Range<u64>> {
    let access = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
    // Linux maps downwards, so there is room below the files that it has loaded so far.
    let starts = (0..).map_while(|step: u64| image.start.checked_sub(len + (step << 24)));
    let mut starts = starts.take_while(|start| image.end - start < i32::MAX as u64);
    // SAFETY: the mapping replaces no other.
    let take = |at: u64| unsafe { mm::mmap_anonymous(at as _, len as usize, access, flags) };
    starts.find(|at| take(*at).is_ok()).map(|start| start..start + len)
}

/// Moves an image's variables into the heap's file, and gives them marks.
///
/// # Safety
/// Nothing is using them.
unsafe fn share(heap: &Heap, variables: &Range<u64>) -> Option<()> {
    static NEXT: Mutex<u64> = Mutex::new(VARIABLES.start);
    let (board, mut next, len) = (heap.board(), NEXT.lock(), variables.end - variables.start);
    let segment = board.segments.get(board.segment_count.load(Relaxed) as usize)?;
    let offset = Some(*next).filter(|offset| len > 0 && offset + len <= VARIABLES.end)?;
    *next += len;
    // SAFETY: the caller's promise, and both parts of the heap are new.
    unsafe {
        crate::image::variables::move_to(variables.clone(), heap.start + offset).ok()?;
        heap.show(offset + TO_MARKS, len, variables.start - DISTANCE).ok()?;
    }
    segment.address.store(variables.start, Relaxed);
    segment.len.store(len, Relaxed);
    segment.offset.store(offset, Relaxed);
    board.segment_count.fetch_add(1, Release);
    Some(())
}
