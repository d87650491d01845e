//! Wraps code in the least ELF file that gives it symbols.

use ptdec_core::perf::ByteOrder::Little;

/// Where the code starts in the file.
pub const CODE_OFFSET: u64 = 4096;
const SECTION_NAMES: &[u8] = b"\0.text\0.symtab\0.strtab\0";

/// A program with `code` at `address`, and a function at each of the sorted `starts`.
pub fn program(address: u64, code: &[u8], starts: &[u64]) -> Vec<u8> {
    let size = code.len() as u64;
    let (mut symbols, mut names) = (vec![0; 24], SECTION_NAMES.to_vec());
    for (&start, end) in starts.iter().zip(starts.iter().skip(1).copied().chain([address + size])) {
        Little.write([names.len() as u32, 0x1_0012], &mut symbols);
        Little.write([start, end - start], &mut symbols);
        names.extend(format!("function_{start:x}\0").bytes());
    }
    names.resize(names.len().next_multiple_of(8), 0);
    let symbols_at = CODE_OFFSET + size;
    let names_at = symbols_at + symbols.len() as u64;

    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    Little.write([2u16, 62, 1, 0], &mut file);
    Little.write([address, 64, names_at + names.len() as u64], &mut file);
    Little.write([0u16, 0, 64, 56, 1, 64, 4, 3], &mut file);
    Little.write([1u32, 5], &mut file);
    Little.write([CODE_OFFSET, address, address, size, size, 4096], &mut file);
    file.resize(CODE_OFFSET as usize, 0);
    file.extend([code, &symbols, &names, &[0; 64]].concat());
    for (name_and_type, flags_to_size, link_and_info, entry_size) in [
        ([1u32, 1], [6, address, CODE_OFFSET, size], [0u32, 0], 0u64),
        ([7, 2], [0, 0, symbols_at, symbols.len() as u64], [3, 1], 24),
        ([15, 3], [0, 0, names_at, names.len() as u64], [0, 0], 0),
    ] {
        Little.write(name_and_type, &mut file);
        Little.write(flags_to_size, &mut file);
        Little.write(link_and_info, &mut file);
        Little.write([8, entry_size], &mut file);
    }
    file
}
