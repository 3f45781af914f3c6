//! Random nested layouts against a naive list of byte places.

use std::collections::HashSet;
use std::sync::Arc;

use dunlin_datatype::{Buffer, Builder, Element, Kernel, Layout, Operator, Overflow};
use fastrand::Rng;

/// A layout, and the place of each of its packed bytes.
struct Case {
    layout: Layout,
    places: Vec<isize>,
}

impl Case {
    fn random(rng: &mut Rng, depth: u32) -> Self {
        if depth == 0 {
            let size =
                rng.choice([0, 1, 1, 2, 3, 4, 4, 6, 8, 8, 12, 13, 16, 20, 24, 32, 40, 70, 130]).unwrap();
            return Self { layout: Layout::dense(size), places: (0..size as isize).collect() };
        }
        let item = Self::random(rng, depth - 1);
        let count = rng.choice([0, 1, 2, 2, 3, 5, 9, 20]).unwrap().min(1500 / item.places.len().max(1));
        let wide = item.layout.span(1).unwrap().len() as isize;
        match rng.u8(..6) {
            0 | 1 => {
                let stride = rng.choice([0, wide, wide, wide + 3, 2 * wide, -wide, -wide - 5]).unwrap();
                Self {
                    layout: item.layout.repeated(count, stride).unwrap(),
                    places: item.places(0, count, stride),
                }
            }
            2 => {
                let (by, extent) = (rng.isize(-9..9), rng.choice([0, wide, wide + 4, -wide]).unwrap());
                Self {
                    places: item.places(by, 1, 0),
                    layout: item.layout.shifted(by).unwrap().with_extent(extent),
                }
            }
            5 => {
                let unit = rng.choice([wide, -wide, wide + 1]).unwrap();
                let mut slots: Vec<isize> = (-(count as isize)..count as isize).collect();
                rng.shuffle(&mut slots);
                slots.truncate(count);
                let places = slots.iter().flat_map(|slot| item.places(slot * unit, 1, 0)).collect();
                Self { layout: item.layout.scattered(&slots, unit).unwrap(), places }
            }
            kind => {
                let (mut builder, mut places, mut next) = (Builder::new(0), Vec::new(), rng.isize(-50..50));
                let same = rng.bool();
                for _ in 0..count {
                    let other = (kind == 4).then(|| Self::random(rng, depth - 1));
                    let piece = other.as_ref().unwrap_or(&item);
                    let length = if same { 1 } else { rng.usize(..3) };
                    let span = piece.layout.span(length).unwrap();
                    builder.push(next - span.start, length, &piece.layout).unwrap();
                    places.extend(piece.places(next - span.start, length, piece.layout.extent()));
                    next += span.len() as isize + rng.choice([0, 1, 8, 8]).unwrap();
                    if places.len() > 1500 {
                        break;
                    }
                }
                Self { layout: builder.finish(), places }
            }
        }
    }

    fn places(&self, origin: isize, count: usize, stride: isize) -> Vec<isize> {
        (0..count as isize)
            .flat_map(|i| self.places.iter().map(move |place| origin + i * stride + place))
            .collect()
    }
}

/// Random memory under some items of a layout.
struct Memory {
    bytes: Vec<u8>,
    /// The index in `bytes` of each packed byte.
    indexes: Vec<usize>,
    buffer: Buffer,
}

impl Memory {
    fn new(rng: &mut Rng, case: &Case, count: usize) -> Self {
        let places = case.places(0, count, case.layout.extent());
        let low = places.iter().copied().min().unwrap_or(0);
        let high = places.iter().max().map_or(0, |last| last + 1);
        assert_eq!(case.layout.span(count), Ok(low..high));
        let mut bytes = vec![0; (high - low) as usize + 128];
        rng.fill(&mut bytes);
        let base = bytes.as_mut_ptr().wrapping_offset(64 - low);
        // SAFETY: the vector covers every place, and lives as long as the buffer.
        let buffer = unsafe { Buffer::typed(base, count, &Arc::new(case.layout.clone())) };
        Self { bytes, indexes: places.iter().map(|place| (place - low) as usize + 64).collect(), buffer }
    }

    fn packed(&self) -> Vec<u8> {
        self.indexes.iter().map(|&index| self.bytes[index]).collect()
    }

    fn overlaps(&self) -> bool {
        self.indexes.iter().collect::<HashSet<_>>().len() < self.indexes.len()
    }

    fn after_unpacking(&self, data: &[u8]) -> Vec<u8> {
        let mut expected = self.bytes.clone();
        self.indexes.iter().zip(data).for_each(|(&index, &byte)| expected[index] = byte);
        expected
    }
}

fn for_each_memory(seeds: u64, mut check: impl FnMut(&mut Rng, Memory)) {
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::random(rng, seed as u32 % 4 + 1);
        let count = rng.choice([0, 1, 1, 1, 2, 5, 11, 300]).unwrap().min(6000 / case.places.len().max(1));
        let memory = Memory::new(rng, &case, count);
        println!("seed {seed}, {count} items");
        check(rng, memory);
    }
}

#[test]
fn a_stream_split_at_every_byte_packs_and_unpacks_alike() {
    for_each_memory(1000, |rng, mut memory| {
        let (packed, len, overlaps) = (memory.packed(), memory.buffer.len(), memory.overlaps());
        let mut streamed = vec![0; len];
        // SAFETY: the vector is as long as the buffer.
        unsafe { memory.buffer.pack_with(dunlin_sys::CopyKernel::Streaming, 0, streamed.as_mut_ptr(), len) };
        assert!(streamed == packed);
        let data: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
        let (before, after) = (memory.bytes.clone(), memory.after_unpacking(&data));
        for split in (0..=len).filter(|split| len <= 400 || *split == 0 || rng.usize(..len) < 40) {
            let mut got = vec![0; len];
            memory.buffer.pack(split, &mut got[split..]);
            memory.buffer.pack(0, &mut got[..split]);
            assert!(got == packed, "packed in two at {split}");
            if !overlaps {
                memory.buffer.unpack(split, &data[split..]);
                memory.buffer.unpack(0, &data[..split]);
                assert!(memory.bytes == after, "unpacked in two at {split}");
                memory.bytes.copy_from_slice(&before);
            }
        }
    });
}

#[test]
fn the_runs_of_any_range_are_maximal_and_in_order() {
    for_each_memory(1000, |rng, memory| {
        let start = rng.usize(..=memory.buffer.len());
        let end = rng.usize(start..=memory.buffer.len());
        let mut indexes: Vec<usize> = Vec::new();
        memory.buffer.for_each_run(start, end - start, |address, len| {
            let first = address.addr() - memory.bytes.as_ptr().addr();
            assert!(len > 0 && indexes.last().is_none_or(|last| last + 1 != first));
            indexes.extend(first..first + len);
        });
        assert_eq!(indexes, memory.indexes[start..end]);
    });
}

#[test]
fn the_rectangles_of_any_range_hold_each_of_its_bytes_once() {
    for_each_memory(1000, |rng, memory| {
        let Some(layout) = memory.buffer.layout() else { return };
        let start = rng.usize(..=memory.buffer.len());
        let end = rng.usize(start..=memory.buffer.len());
        let origin = memory.buffer.base().addr().wrapping_sub(memory.bytes.as_ptr().addr());
        let mut found = Vec::new();
        layout.for_each_rectangle(start, end - start, |rectangle| {
            assert!(rectangle.width > 0 && rectangle.height > 0);
            for row in (0..rectangle.height).map(|index| rectangle.row(index)) {
                found.extend(
                    (row.packed..row.packed + row.width).zip(origin.wrapping_add_signed(row.place)..),
                );
            }
        });
        found.sort_unstable();
        assert!(found.into_iter().eq(memory.indexes[start..end].iter().copied().enumerate()));
    });
}

#[test]
fn the_strides_of_any_range_hold_its_bytes() {
    for_each_memory(1000, |rng, memory| {
        let Some(layout) = memory.buffer.layout() else { return };
        let start = rng.usize(..=memory.buffer.len());
        let end = rng.usize(start..=memory.buffer.len());
        let mut packed = Vec::new();
        layout.for_each_stride(start, end - start, |stride| {
            let mut piece = vec![0; stride.size()];
            // SAFETY: the stride is part of the buffer.
            unsafe { stride.pack(memory.buffer.base(), piece.as_mut_ptr()) };
            packed.extend(piece);
        });
        assert_eq!(packed, memory.packed()[start..end]);
    });
}

#[test]
fn a_selection_has_the_places_of_the_packed_bytes_that_it_picks() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (outer, inner, count) = (Case::random(&mut rng, 2), Case::random(&mut rng, 2), rng.usize(..3));
        let size = outer.places.len() as isize;
        if size == 0 {
            continue;
        }
        let offset = rng.isize(0..3) - inner.layout.span(count).unwrap().start;
        let place =
            |packed: isize| packed / size * outer.layout.extent() + outer.places[(packed % size) as usize];
        let picked = inner.places(offset, count, inner.layout.extent());
        let selection = outer.layout.select(offset, count, &inner.layout).unwrap();
        let mut places = Vec::new();
        selection.for_each_run(0, selection.size(), |start, len| places.extend(start..start + len as isize));
        assert!(places.into_iter().eq(picked.into_iter().map(place)), "seed {seed}");
    }
}

#[test]
fn data_is_copied_and_accumulated_between_different_layouts() {
    let source = Case { layout: Layout::dense(3).with_extent(5), places: vec![0, 1, 2] };
    let xor = Kernel::new(Operator::BitXor, Element::U8).unwrap();
    for_each_memory(300, |rng, target| {
        if target.overlaps() {
            return;
        }
        let len = target.buffer.len();
        let source = Memory::new(rng, &source, len.div_ceil(3));
        let expected = target.after_unpacking(&source.packed());
        target.buffer.copy_from(&source.buffer, len);
        assert!(target.bytes == expected);
        let cleared = target.after_unpacking(&vec![0; len]);
        xor.accumulate(&target.buffer, 0, &source.packed()[..len]);
        assert!(target.bytes == cleared);
    });
}

#[test]
fn a_huge_layout_takes_little_memory_and_seeks_at_once() {
    let row = Layout::dense(8).repeated(1 << 20, 16).unwrap();
    let mut builder = Builder::new(2);
    builder.push(0, 1, &row.repeated(1 << 20, 1 << 25).unwrap()).unwrap();
    builder.push(-8, 1, &Layout::dense(4)).unwrap();
    let layout = builder.finish();
    assert_eq!(layout.place_of((5 << 23) + 8 * 7 + 3), (5 << 25) + 16 * 7 + 3);
    assert_eq!(layout.place_of(1 << 43), -8);
    assert_eq!(layout.repeated(1 << 20, 0).unwrap_err(), Overflow);
    assert_eq!(row.repeated(3, isize::MAX / 2).unwrap_err(), Overflow);
}
