//! Holds the engine itself, and needs nothing installed.

use ferry_host_rt::direct::{self, Buffer, Queue};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = &direct::devices()?[0];
    let queue = Queue::new(device)?;
    let buffer = Buffer::from_slice(&queue, &[1, 2, 3])?;
    queue.fill(&buffer, &[7])?;
    println!("{:?}", queue.to_vec(&buffer)?);
    Ok(())
}
