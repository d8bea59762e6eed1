//! What the tests may expect of the kernel that they run on.

fn release() -> (u8, u8) {
    let kernel = procfs::KernelVersion::current().unwrap();
    (kernel.major, kernel.minor)
}

/// Whether the sampler asks it which system call a thread is in.
pub fn is_asked() -> bool {
    !((6, 12)..(6, 18)).contains(&release())
}

/// Whether it gives the sampler a busy CPU as soon as that wakes.
pub fn lets_sampler_in() -> bool {
    release() >= (6, 12)
}
