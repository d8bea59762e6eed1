//! Calls a generic function, a trait's method and a closure, between two breakpoints.

use std::arch::asm;
use std::hint::black_box;

trait Priced {
    fn price(&self) -> usize;
}

struct Cart<T>(Vec<T>);

impl<T: Clone> Priced for Cart<T> {
    #[inline(never)]
    fn price(&self) -> usize {
        black_box(self.0.clone()).len()
    }
}

#[inline(never)]
fn checkout<P: Priced>(priced: &P) -> usize {
    let total: &dyn Fn() -> usize = &|| priced.price() + 1;
    black_box(total)() + 1
}

fn main() {
    let cart = black_box(Cart(vec![7_u64]));
    unsafe { asm!("int3") };
    black_box(checkout(&cart));
    unsafe { asm!("int3") };
}
