//! The engine's hot paths, with no compiler in the way. `FERRY_DEVICE` chooses the device.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ferry_host_rt::backend::Space;
use ferry_host_rt::build::{self, Source};
use ferry_host_rt::direct::{self, Buffer, Grid, Program, Queue, Region};
use ferry_host_rt::{Construct, Device, HostAddr, Item, MapFlags};

const ENTER: MapFlags = MapFlags::ACQUIRE.union(MapFlags::TO);
const EXIT: MapFlags = MapFlags::RELEASE.union(MapFlags::FROM);
const UPDATE: MapFlags = MapFlags::ALWAYS.union(MapFlags::TO);

fn device() -> &'static Device {
    &ferry_host_rt::devices().expect("the devices can be chosen")[0]
}

/// Runs one data construct with an item for each piece of `data`.
fn run(data: &mut [u8], piece: usize, flags: MapFlags, items: &mut Vec<Item>) {
    items.clear();
    items.extend(
        data.chunks_mut(piece)
            .map(|piece| Item::new(HostAddr::of(piece.as_mut_ptr()), piece.len(), flags)),
    );
    // SAFETY: each item is a part of `data`, and there is no launch.
    unsafe { device().run(&mut Construct::new(items, None)) }.expect("the construct succeeds");
}

fn map_and_unmap(criterion: &mut Criterion) {
    let (mut group, items) =
        (criterion.benchmark_group("map_and_unmap_64_bytes_each"), &mut Vec::new());
    for count in [1, 8, 1000, 100_000] {
        let mut data = vec![1; 64 * count];
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(BenchmarkId::from_parameter(count), |bencher| {
            bencher.iter(|| [ENTER, EXIT].map(|flags| run(&mut data, 64, flags, items)));
        });
    }
}

fn update(criterion: &mut Criterion) {
    let (mut group, items) = (criterion.benchmark_group("update"), &mut Vec::new());
    for len in [8, 4 << 10, 1 << 20, 64 << 20] {
        let mut data = vec![1; len];
        run(&mut data, len, ENTER, items);
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter(|| run(&mut data, len, UPDATE, items));
        });
        run(&mut data, len, EXIT, items);
    }
}

fn look_up(criterion: &mut Criterion) {
    let (mut group, items) = (criterion.benchmark_group("look_up_among"), &mut Vec::new());
    for count in [10, 1_000_000] {
        let (mut data, mut next) = (vec![1; 16 * count], 0);
        run(&mut data, 16, ENTER, items);
        group.bench_function(BenchmarkId::from_parameter(count), |bencher| {
            bencher.iter(|| {
                next = (next + 7919) % count;
                device().lookup(HostAddr::of(&data[16 * next]))
            });
        });
        run(&mut data, 16, EXIT, items);
    }
}

fn allocate(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("allocate_and_free");
    for len in [256, 8 << 20] {
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter(|| {
                // SAFETY: nothing uses the allocation.
                device().alloc(Space::Device, len).and_then(|at| unsafe { device().free(at) })
            });
        });
    }
}

fn rust_interface(criterion: &mut Criterion) {
    const ADD: &str = "#include <ferry/kernel.h>
        FERRY_KERNEL(add, (const float *, x), (float *, y)) { y[ferry_global_id(0)] += x[ferry_global_id(0)]; }";
    let built = build::from_source(device().info().target(), &Source::new(ADD)).expect("it builds");
    // SAFETY: each grid below has exactly as many items as its arrays.
    let program = unsafe { Program::load(device(), built.image) }.expect("it loads");
    let add = program.kernel("add").expect("it has the kernel");
    let queue = Queue::new(device()).expect("there is a queue");
    let mut group = criterion.benchmark_group("rust");
    for count in [256, 256 << 10, 16 << 20] {
        let (x, mut y, grid) = (vec![1_f32; count], vec![0_f32; count], Grid::covering(count));
        let [a, b] = [&x, &y].map(|it| Buffer::from_slice(&queue, it).expect("there is room"));
        let mut time = |name: &str, work: &mut dyn FnMut() -> direct::Result| {
            group.bench_function(BenchmarkId::new(name, 4 * count), |bencher| {
                bencher.iter(|| work().expect("the operation succeeds"));
            });
        };
        time("write", &mut || queue.write(&a, &x));
        time("launch", &mut || queue.launch(&add, grid, &[&a, &b]).and_then(|()| queue.finish()));
        time("region", &mut || Region::new(&add, grid).input(&x).in_out(&mut y).run());
    }
}

criterion_group!(engine, map_and_unmap, update, look_up, allocate, rust_interface);
criterion_main!(engine);
