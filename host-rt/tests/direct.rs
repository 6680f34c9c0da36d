//! What only the Rust API has. The tests of `<ferry/device.h>` cover the operations.

use std::sync::{Arc, LazyLock, mpsc};

use ferry_host_rt::Device;
use ferry_host_rt::build::{self, Source};
use ferry_host_rt::direct::{
    self, Access, Buffer, Error, Grid, Kernel, Program, Queue, Region, Result, Space, Value,
};

fn device() -> &'static Device {
    &direct::devices().unwrap()[0]
}

static ADD: LazyLock<Kernel> = LazyLock::new(|| {
    let text = "#include <ferry/kernel.h>
        typedef struct { int count, extra; } Terms;
        FERRY_KERNEL(add, (const int *, a), (const int *, b), (int *, sum), (Terms, terms)) {
          size_t i = ferry_global_id(0);
          if (i < (size_t)terms.count) sum[i] = a[i] + b[i] + terms.extra;
        }";
    let built = build::from_source(device().info().target(), &Source::new(text)).unwrap();
    // SAFETY: each test passes the length of its shortest array.
    unsafe { Program::load(device(), built.image) }.unwrap().kernel("add").unwrap()
});

#[test]
fn a_regions_inputs_may_overlap() -> Result {
    for len in [0, 5, 300_000] {
        let (ramp, mut sum): (Vec<i32>, _) = ((0..=len).collect(), vec![0; len as usize]);
        let region = Region::new(&ADD, Grid::covering(sum.len())).input(&ramp[..sum.len()]);
        region.input(&ramp[1..]).output(&mut sum).arg(&Value([len, 10])).run()?;
        assert!(sum.iter().copied().eq((0..len).map(|i| 2 * i + 11)));
    }
    Ok(())
}

#[test]
fn a_region_and_a_map_wait_for_other_queues() -> Result {
    let (queue, other) = (Queue::new(device())?, Queue::new(device())?);
    let mut late = Buffer::from_slice(&queue, &[0; 2])?;
    let fill_late = |late: &Buffer<i32>, value| {
        other.call(|| std::thread::sleep(std::time::Duration::from_millis(20)))?;
        other.fill(late, &[value])
    };
    fill_late(&late, 4)?;
    let mut sum = [0; 2];
    let region = Region::new(&ADD, Grid::covering(2)).arg(&late).input(&[1, 2]);
    region.output(&mut sum).arg(&Value([2, 0])).run()?;
    assert_eq!(sum, [5, 6]);
    fill_late(&late, 7)?;
    assert_eq!(*queue.map(&mut late, .., Access::Read)?, [7, 7]);
    Ok(())
}

#[test]
fn a_host_function_that_misbehaves_gets_an_error() -> Result {
    let (queue, (sender, receiver)) = (Arc::new(Queue::new(device())?), mpsc::channel());
    let (own, buffer) = (queue.clone(), Buffer::<u8>::new(device(), Space::Device, 1)?);
    queue.call(move || sender.send([own.finish(), own.write(&buffer, &[1])]).unwrap())?;
    queue.finish()?;
    assert!(receiver.recv().unwrap().iter().all(Result::is_err));
    queue.call(|| std::panic::resume_unwind(Box::new(())))?;
    assert!(queue.finish().unwrap_err().to_string().contains("panicked"));
    queue.finish()
}

#[test]
fn lengths_are_counted_in_elements() -> Result {
    let queue = Queue::new(device())?;
    let buffer = Buffer::from_slice(&queue, &[1.0_f64; 3])?;
    let refusal = queue.write(&buffer, &[2.0; 4]).unwrap_err();
    assert_eq!(refusal.to_string(), "the source has 4 elements, the destination 3");
    assert!(matches!(queue.copy(buffer.slice(..2)?, buffer.slice(1..)?), Err(Error::Overlap)));
    assert!(matches!(
        Buffer::<f64>::new(device(), Space::Device, usize::MAX),
        Err(Error::Invalid(_))
    ));
    Ok(())
}
