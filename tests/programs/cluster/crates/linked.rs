//! Uses an installed Ferry's C interface.

#[link(name = "ferry-api")]
unsafe extern "C" {
    fn ferry_device_get(index: u32, device: &mut usize) -> i32;
    fn ferry_shared_alloc(device: usize, size: usize, pointer: &mut *mut u8) -> i32;
}

fn main() {
    let (mut device, mut bytes) = (0, std::ptr::null_mut());
    // SAFETY: the signatures are those of <ferry/device.h>, and the allocation is checked first.
    unsafe {
        assert_eq!(ferry_device_get(0, &mut device), 0);
        assert_eq!(ferry_shared_alloc(device, 64, &mut bytes), 0);
        bytes.write_bytes(7, 64);
        println!("{}", *bytes.add(63));
    }
}
