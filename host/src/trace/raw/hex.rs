//! Reads a dump that was saved as hex text: by xxd, `hexdump -C`, a debugger, or as a C array.
//!
//! Groups of several bytes are read only where their byte order is certain. Anything else is
//! refused with its line, since a guess would turn into plausible packets.

use std::io::{self, BufRead, Read};

/// Text without line breaks is read in pieces of about this size.
const LONGEST_LINE: u64 = 1 << 16;

const REMEDY: &str = "save the bytes themselves (gdb: `dump binary memory`), or print them one by one (`xxd -g1`, `od -v -An -tx1`, `x/xb`)";

const UNCOUNTED: &str = "follows a `*`, and has no address to tell how many lines that stands for";

/// Whether `start` could be text. A PSB cannot, and neither can the zeros in a BTS record.
pub fn is_text(start: &[u8]) -> bool {
    let start = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start);
    start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
}

/// Whether `start` is UTF-16 text, as a Windows shell saves it.
pub fn is_wide_text(start: &[u8]) -> bool {
    let units = start.strip_prefix(b"\xff\xfe").unwrap_or_default().as_chunks::<2>().0;
    !units.is_empty() && units.iter().all(|&[low, high]| high == 0 && is_text(&[low]))
}

/// Whether the text that `start` begins is mostly hex digits.
pub fn is_hex(start: &[u8]) -> bool {
    if !is_text(start) {
        return false;
    }
    let text = String::from_utf8_lossy(start);
    let lines = text.lines().map(str::trim).filter(|line| !is_wrapping(line));
    let letters = lines.flat_map(str::bytes).filter(u8::is_ascii_alphanumeric);
    letters.map(|one| if one.is_ascii_hexdigit() { 1 } else { -1 }).sum::<i64>() > 0
}

/// The bytes that hex text spells.
pub struct HexReader<R> {
    text: R,
    line_number: u64,
    /// The bytes of the last line, and how many of them have been read.
    bytes: Vec<u8>,
    taken: usize,
    /// The address that the next line should have.
    expected: Option<u64>,
    /// A `*` stands for lines like the last one, up to the next address.
    is_repeating: bool,
    /// How often to give `bytes` again, and the line that follows then.
    repeats: u64,
    upcoming: Option<Vec<u8>>,
}

impl<R: BufRead> HexReader<R> {
    pub fn new(text: R) -> Self {
        let (bytes, upcoming) = (Vec::new(), None);
        Self {
            text,
            line_number: 0,
            bytes,
            taken: 0,
            expected: None,
            is_repeating: false,
            repeats: 0,
            upcoming,
        }
    }

    /// Moves to the next line's bytes. False at the end.
    fn next_line(&mut self) -> io::Result<bool> {
        if self.repeats > 0 {
            (self.repeats, self.taken) = (self.repeats - 1, 0);
        } else if let Some(bytes) = self.upcoming.take() {
            (self.bytes, self.taken) = (bytes, 0);
        } else {
            let accepted = match self.read_line()? {
                Some(line) => self.accept(&line),
                None if self.is_repeating => Err(UNCOUNTED.into()),
                None => return Ok(false),
            };
            accepted.map_err(|cause| {
                let line = self.line_number;
                io::Error::other(format!("it is hex text, but line {line} {cause}\n  {REMEDY}"))
            })?;
        }
        Ok(true)
    }

    fn read_line(&mut self) -> io::Result<Option<String>> {
        let mut line = Vec::new();
        self.text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        // A long line is cut between two bytes.
        let is_unbroken = line.iter().all(u8::is_ascii_hexdigit);
        for _ in 0..32 {
            if is_unbroken || !line.last().is_some_and(u8::is_ascii_alphanumeric) {
                break;
            }
            self.text.by_ref().take(1).read_to_end(&mut line)?;
        }
        self.line_number += 1;
        Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).into_owned()))
    }

    fn accept(&mut self, line: &str) -> Result<(), String> {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line == "*" {
            self.is_repeating = true;
        }
        if is_wrapping(line) {
            return Ok(());
        }
        let (address, bytes) = parse_line(line, self.expected.is_some())?;
        if self.is_repeating && address.and(self.expected).is_none() {
            return Err(UNCOUNTED.into());
        }
        if let (Some(address), Some(expected)) = (address, self.expected) {
            let (gap, width) = (address.wrapping_sub(expected), self.bytes.len() as u64);
            if self.is_repeating && gap < 1 << 32 && gap.checked_rem(width) == Some(0) {
                self.repeats = gap / width;
            } else if gap != 0 {
                return Err(format!(
                    "has the address {address:#x} where {expected:#x} should follow"
                ));
            }
        }
        self.expected = address.map(|address| address.wrapping_add(bytes.len() as u64));
        (self.is_repeating, self.upcoming) = (false, Some(bytes));
        Ok(())
    }
}

impl<R: BufRead> Read for HexReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.taken == self.bytes.len() {
            if !self.next_line()? {
                return Ok(0);
            }
        }
        let count = (&self.bytes[self.taken..]).read(buffer)?;
        self.taken += count;
        Ok(count)
    }
}

/// Whether `line` is one of those around the bytes: a prompt, a comment or a C declaration.
fn is_wrapping(line: &str) -> bool {
    let starts = ["(gdb)", "(lldb)", "#", "//", "unsigned ", "}", "*"];
    line.is_empty()
        || (starts.iter().any(|start| line.starts_with(start)) && !line.contains(", 0x"))
}

/// The address at the start of a line, if it has one, and the bytes.
fn parse_line(line: &str, has_addresses: bool) -> Result<(Option<u64>, Vec<u8>), String> {
    let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let rest = rest.trim_start();
    let digits = first.trim_start_matches("0x").trim_end_matches(':').replace('`', "");
    let second = rest.split_whitespace().next().unwrap_or("");
    let symbol_end = rest.rfind(">:").filter(|_| rest.starts_with('<'));
    let is_labelled = first.ends_with(':') || symbol_end.is_some();
    let is_offset =
        digits.len() >= 6 && (matches!(second.len(), 2 | 4) || (rest.is_empty() && has_addresses));
    let Some(address) = u64::from_str_radix(&digits, 16).ok().filter(|_| is_labelled || is_offset)
    else {
        let is_one_word = !line.contains(char::is_whitespace);
        return Ok((None, parse_bytes(line, |_| is_one_word)?));
    };
    // The bytes as characters come after a bar, or after two spaces.
    let rest = &rest[symbol_end.map_or(0, |end| end + 2)..];
    let column = if is_labelled || !rest.ends_with('|') { rest.find("  ") } else { rest.find('|') };
    let hex = &rest[..column
        .filter(|_| !second.starts_with("0x") && symbol_end.is_none())
        .unwrap_or(rest.len())];
    // Only xxd labels its lines and has groups of two, which it prints in the file's order.
    Ok((Some(address), parse_bytes(hex, |digits| is_labelled && digits == 4)?))
}

/// `is_in_order` tells whether a group of so many digits, without `0x`, is in the file's order.
fn parse_bytes(text: &str, is_in_order: impl Fn(usize) -> bool) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let text = text.replace("\\x", " ");
    let is_separator = |one: char| one.is_whitespace() || ",-{};\"".contains(one);
    for word in text.split(is_separator).filter(|word| !word.is_empty()) {
        let digits = word.strip_prefix("0x").unwrap_or(word);
        let is_number = digits.len() < word.len();
        let pair = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let group: Option<Vec<u8>> = digits.as_bytes().chunks(2).map(pair).collect();
        let shown = || word.chars().take(20).collect::<String>();
        let is_whole = digits.len() % 2 == 0 || (is_number && digits.len() == 1);
        let mut group = group
            .filter(|_| is_whole && !digits.contains('+'))
            .ok_or_else(|| format!("holds `{}`, which is not a row of bytes", shown()))?;
        match group.len() {
            // A debugger prints words as numbers, and x86 stores those low byte first.
            2 | 4 | 8 if is_number => group.reverse(),
            1 => {}
            _ if !is_number && is_in_order(digits.len()) => {}
            _ => return Err(format!("holds `{}`, whose byte order cannot be told", shown())),
        }
        bytes.extend(group);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        assert!(is_hex(text.as_bytes()), "{text}");
        HexReader::new(text.as_bytes())
            .read_to_end(&mut bytes)
            .map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    #[test]
    fn each_form_gives_the_same_bytes() {
        let forms = [
            "02826162\n3132\n",
            "\u{feff}02 82 61 62\r\n31 32",
            "00000000: 0282 6162  ..ab\n00000004: 3132       12\n",
            "00000000  02 82  61 62  |..ab|\n00000004  31 32  |12|\n00000006\n",
            "(gdb) x/6xb b\n0x7ff0 <a::b<c>>:\t0x02\t0x82\t0x61\t0x62\n0x7ff4 <b+4>:\t0x31\t0x32\n",
            "0x7ff0:\t0x62618202\n0x7ff4:\t0x3231\n",
            "00000000`00401000  02 82 61-62 31 32  ..ab12\n",
            "unsigned char t[] = {\n  0x02, 0x82, 0x61,\n  0x62, 0x31, 0x32\n};\nunsigned int t_len = 6;\n",
            "\\x02\\x82\\x61\\x62\\x31\\x32",
        ];
        for text in forms {
            assert_eq!(read(text).as_deref(), Ok(&b"\x02\x82ab12"[..]), "{text}");
        }
    }

    #[test]
    fn a_star_repeats_the_line_before() {
        let text = "00000000  01 02  |..|\n*\n00000006  03  |.|\n00000007\n";
        assert_eq!(read(text), Ok(vec![1, 2, 1, 2, 1, 2, 3]));
    }

    #[test]
    fn long_lines_are_cut_between_bytes() {
        for word in ["a1", "0xa1, ", "a1 "] {
            assert_eq!(read(&word.repeat(100_000)), Ok(vec![0xa1; 100_000]), "{word}");
        }
    }

    #[test]
    fn doubtful_text_is_refused_with_its_line() {
        let cases = [
            ("0000000 8202 8202\n", "line 1 holds `8202`, whose byte order"),
            (
                "00000000: 82028202 82028202  ........\n",
                "line 1 holds `82028202`, whose byte order",
            ),
            ("00000000: 0282  ..\n00000010: 0282  ..\n", "line 2 has the address 0x10 where 0x2"),
            (" 02 82\n*\n 02 23\n", "line 3 follows a `*`"),
            ("00000000  02 82  |..|\n*\n", "follows a `*`"),
            ("02 82\n02 8\n", "line 2 holds `8`"),
        ];
        for (text, want) in cases {
            assert!(
                read(text).is_err_and(|error| error.contains(want)),
                "{text}: {:?}",
                read(text)
            );
        }
    }
}
