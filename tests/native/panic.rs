#[inline(never)]
fn pick(sizes: &[u32], index: usize) -> u32 {
    sizes[index]
}

#[no_mangle]
pub extern "C" fn picks(index: usize) -> u32 {
    pick(&[1, 2, 3], index)
}
