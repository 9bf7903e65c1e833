//! The sizes that blocks come in.

pub const LARGEST: usize = 1344;
pub const COUNT: usize = CLASSES[LARGEST / 4].0 as usize + 1;

/// For each multiple of four bytes, the class that holds it and that class's size. A size that is
/// a multiple of eight always gets a class that is one too, and so an aligned block.
static CLASSES: [(u8, u16); LARGEST / 4 + 1] = {
    let mut classes = [(0, 0); LARGEST / 4 + 1];
    let (mut index, mut class, mut size) = (0, 0, 8);
    while index < classes.len() {
        if index * 4 > size {
            class += 1;
            size += match size {
                0..64 => 4,
                64..384 => 8,
                384..1024 => 16,
                _ => 32,
            };
        }
        classes[index] = (class, size as u16);
        index += 1;
    }
    classes
};

/// The smallest class that holds `size` bytes, and the size of its blocks.
#[inline]
pub fn holding(size: usize) -> Option<(usize, u16)> {
    CLASSES.get(size.div_ceil(4)).map(|&(class, size)| (class.into(), size))
}

/// The largest class whose blocks fit in `size` bytes, which must be eight or more.
#[inline]
pub fn fitting_in(size: usize) -> usize {
    holding(size + 1).map_or(COUNT, |(class, _)| class) - 1
}

/// The bytes that a request for `size` really takes.
#[inline]
pub fn block_size(size: usize) -> usize {
    holding(size).map_or(size, |(_, size)| size.into())
}
