//! A GPU's stream against a plain model.

use std::sync::mpsc;

use ferry_abi::transfer::{Move, Rect};
use ferry_host_rt::backend::{
    Backend, Convention, Direction, Kernel, Launch, Operation, Shape, Space, Stream,
};
use ferry_host_rt::{DeviceAddr, DeviceError};

use crate::Outcome;
use crate::rig::Rig;

/// Larger than a bounce buffer.
const LEN: u64 = 3 << 20;

/// Device memory, and a stream.
pub struct Bench<'a> {
    backend: &'a dyn Backend,
    pub stream: Box<dyn Stream>,
    pub at: u64,
    len: u64,
}

impl<'a> Bench<'a> {
    pub fn new(backend: &'a dyn Backend, len: u64) -> Result<Self, DeviceError> {
        let stream = backend.stream()?.unwrap();
        Ok(Self { backend, stream, at: backend.alloc(Space::Device, len as usize)?.0, len })
    }

    pub fn submit(&self, operation: Operation<'_>) -> Result<(), DeviceError> {
        // SAFETY: each test keeps its memory until it has waited, and the stand-in checks the rest.
        unsafe { self.stream.submit(&operation) }
    }

    fn write(&self, bytes: &[u8]) -> Result<(), DeviceError> {
        let rect = Rect::contiguous(self.at, bytes.as_ptr() as u64, bytes.len() as u64);
        self.submit(Operation::Copy(rect, Direction::Upload)).and(self.stream.wait())
    }

    pub fn read(&self, len: u64) -> Result<Vec<u8>, DeviceError> {
        let mut bytes = vec![0; len as usize];
        let rect = Rect::contiguous(bytes.as_mut_ptr() as u64, self.at, len);
        self.submit(Operation::Copy(rect, Direction::Download)).and(self.wait_twice())?;
        Ok(bytes)
    }

    /// The first wait may be the call that is made to fail.
    pub fn wait_twice(&self) -> Result<(), DeviceError> {
        self.stream.wait().and(self.stream.wait())
    }

    /// Two by three groups of four by one items, which write 24 numbers.
    pub fn place(&self, kernel: &dyn Kernel, shared_bytes: u32) -> Result<(), DeviceError> {
        let shape =
            Shape { teams: Some([2, 3, 1]), threads: [4, 1, 1], trip_count: 0, shared_bytes };
        let launch = Launch { kernel, shape, convention: Convention::Grid { len: 9 } };
        self.submit(Operation::Launch(launch, &[self.at, 2]))
    }
}

impl Drop for Bench<'_> {
    fn drop(&mut self) {
        let _ = self.wait_twice();
        // SAFETY: the stream has finished with it.
        let _ = unsafe { self.backend.free(Space::Device, DeviceAddr(self.at), self.len as usize) };
    }
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % bound
    }

    /// Offsets and pitches are multiples of a random power of two. Some slice pitches are no
    /// multiple of their row pitch.
    fn rect(&mut self, len: u64, most_rows: u64) -> (Rect, u64) {
        let (unit, rows, slices) =
            (1 << self.below(5), 1 + self.below(most_rows), 1 + self.below(3));
        let [dst, src] = [(); 2].map(|()| {
            let pitch = len.next_multiple_of(unit) + unit * self.below(3);
            let slice = pitch * (rows + self.below(2)) + unit * (self.below(4) / 3);
            [unit * self.below(4), pitch, slice]
        });
        let plane =
            Move { dst: dst[0], src: src[0], len, rows, dst_pitch: dst[1], src_pitch: src[1] };
        let span = (64 + slices * dst[2].max(src[2])).next_multiple_of(16);
        (Rect { plane, slices, dst_slice_pitch: dst[2], src_slice_pitch: src[2] }, span)
    }
}

fn rows(rect: Rect) -> impl Iterator<Item = (usize, usize, usize)> {
    let row = |it: Move, row| (it.dst + row * it.dst_pitch, it.src + row * it.src_pitch, it.len);
    let all = rect.planes().flat_map(move |plane| (0..plane.rows).map(move |y| row(plane, y)));
    all.map(|(dst, src, len)| (dst as usize, src as usize, len as usize))
}

fn placed(mut rect: Rect, dst: u64, src: u64) -> Rect {
    (rect.plane.dst, rect.plane.src) = (rect.plane.dst + dst, rect.plane.src + src);
    rect
}

/// Each box goes up, across the device and down. Every other one is queued behind a host function
/// that waits for the test, and only then writes the source.
pub fn boxes(rig: &Rig) -> Outcome {
    let (backend, mut dice) = (rig.start()?, Dice(1));
    let bench = Bench::new(&*backend, 8 * LEN)?;
    for round in 0..120 {
        let large = [(LEN / 2, 1), (9000, 200), (1000, 900)].get(round / 2);
        let (len, most_rows) = large.copied().unwrap_or((1 + dice.below(70), 5));
        let (rect, span) = dice.rect(len, most_rows);
        let data: Vec<_> = (0..span).map(|at| (at ^ at >> 8 ^ at >> 17) as u8).collect();
        let (mut source, mut result) = (vec![0; data.len()], vec![7; data.len()]);
        let mut expected = result.clone();
        rows(rect).for_each(|(dst, _, len)| expected[dst..][..len].fill(0));
        rows(rect).for_each(|(dst, src, len)| {
            expected[dst..][..len].copy_from_slice(&data[src..][..len])
        });

        let (open, gate) = mpsc::channel();
        let (from, to) = (source.as_mut_ptr() as u64, result.as_mut_ptr() as u64);
        if round % 2 == 0 {
            bench.stream.call(Box::new(move || gate.recv().unwrap_or(())))?;
            let all = Rect::contiguous(from, data.as_ptr() as u64, span);
            bench.submit(Operation::Copy(all, Direction::Outside))?;
        } else {
            source.copy_from_slice(&data);
        }
        let plane = Move { src: rect.plane.dst, src_pitch: rect.plane.dst_pitch, ..rect.plane };
        let alike = Rect { plane, src_slice_pitch: rect.dst_slice_pitch, ..rect };
        bench.submit(Operation::Copy(placed(rect, bench.at, from), Direction::Upload))?;
        bench
            .submit(Operation::Copy(placed(alike, bench.at + span, bench.at), Direction::Within))?;
        bench.submit(Operation::Copy(placed(alike, to, bench.at + span), Direction::Download))?;
        let _ = open.send(());
        bench.stream.wait()?;
        assert!(result == expected, "{rect:?} in round {round}");
    }
    Ok(())
}

pub fn fills(rig: &Rig) -> Outcome {
    let (backend, mut dice) = (rig.start()?, Dice(2));
    let bench = Bench::new(&*backend, LEN)?;
    let periods = [1, 2, 3, 4, 7, 8, 16, 24, 100, 128, 255, 256, 257, 1024];
    for period in periods.into_iter().cycle().take(280) {
        let pattern: Vec<_> = (0..period).map(|_| dice.below(256) as u8).collect();
        let len = period * (1 + dice.below(3000 / period));
        let (rect, span) = dice.rect(len, 2);
        let mut expected = vec![7; span as usize];
        bench.write(&expected)?;
        for (dst, _, len) in rows(rect) {
            expected[dst..][..len]
                .chunks_mut(pattern.len())
                .for_each(|it| it.copy_from_slice(&pattern));
        }
        bench.submit(Operation::Fill(placed(rect, bench.at, 0), &pattern))?;
        assert!(bench.read(span)? == expected, "{rect:?} with {period} bytes");
    }
    Ok(())
}

pub fn a_box_is_one_operation(rig: &Rig) -> Outcome {
    let backend = rig.start()?;
    let bench = Bench::new(&*backend, 2 * LEN)?;
    let mut memory = vec![0_u8; LEN as usize];
    let (host, at, other) = (memory.as_mut_ptr() as u64, bench.at, bench.at + LEN);
    let plane = Move { dst: 0, src: 0, len: 12, rows: 1000, dst_pitch: 20, src_pitch: 28 };
    let rect = Rect { plane, slices: 7, dst_slice_pitch: 20 * 1001, src_slice_pitch: 28 * 1000 };
    let [dst, src, size] = [other, at, at + 3].map(DeviceAddr);
    for operation in [
        Operation::Copy(placed(rect, at, host), Direction::Upload),
        Operation::Copy(placed(rect, other, at), Direction::Within),
        Operation::Copy(placed(rect, host, other), Direction::Download),
        Operation::Fill(placed(rect, at, 0), b"pat"),
        Operation::CopyUpTo { dst, src, len: 1000, size, skip: 0 },
    ] {
        let before = rig.count(c"operations");
        bench.submit(operation).and(bench.stream.wait())?;
        assert_eq!(rig.count(c"operations") - before, 1);
    }
    Ok(())
}

/// One makes the device current. HIP's stand-in counts that twice.
pub fn a_grid_launch_is_two_calls(rig: &Rig) -> Outcome {
    let backend = rig.start()?;
    let module = backend.load(&rig.image, &[])?;
    let (bench, kernel) = (Bench::new(&*backend, 96)?, module.kernel(c"place")?.unwrap());
    let before = rig.count(c"calls");
    bench.place(&*kernel, 16)?;
    let extra = u64::from(rig.kind == ferry_host_rt::DeviceKind::Hip);
    assert_eq!(rig.count(c"calls") - before, 2 + extra);
    assert_eq!([c"blocks", c"threads", c"shared_bytes"].map(|name| rig.count(name)), [6, 4, 16]);
    Ok(())
}

pub fn a_grid_kernel(rig: &Rig) -> Outcome {
    let backend = rig.start()?;
    let module = backend.load(&rig.image, &[])?;
    let (bench, kernel) = (Bench::new(&*backend, 96)?, module.kernel(c"place")?.unwrap());
    bench.place(&*kernel, 0)?;
    let expected = (0..24).flat_map(|at: i32| (1000 + 2 * (at / 8 * 10 + at % 8)).to_ne_bytes());
    assert_eq!(bench.read(96)?, expected.collect::<Vec<_>>());
    assert!(module.kernel(c"absent")?.is_none() && module.global(c"absent")?.is_none());
    Ok(())
}

pub fn times_and_panics(rig: &Rig) -> Outcome {
    let backend = rig.start()?;
    let stream = backend.stream()?.unwrap();
    let start = backend.timestamps()?;
    let first = stream.mark(true)?;
    stream.call(Box::new(|| std::thread::sleep(std::time::Duration::from_millis(5))))?;
    // The clock gets a new anchor between the two.
    backend.timestamps()?;
    let second = stream.mark(true)?;
    second.wait()?;
    let (first, second) = (first.nanos()?.unwrap(), second.nanos()?.unwrap());
    assert!(start.device <= first && first + 4_999_000 <= second);
    assert!(second <= backend.timestamps()?.device + 1000);

    stream.call(Box::new(|| std::panic::resume_unwind(Box::new(()))))?;
    assert!(stream.wait().unwrap_err().to_string().contains("host function"));
    Ok(stream.wait()?)
}
