//! The lines of a file that a person wrote.
//!
//! Invariant: the lines, put together, are the file without its byte order mark.

/// Each line with its ending, which may be LF, CRLF or a lone CR.
pub fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    std::iter::from_fn(move || {
        let length = match rest.iter().position(|byte| b"\r\n".contains(byte)) {
            Some(end) if rest[end..].starts_with(b"\r\n") => end + 2,
            Some(end) => end + 1,
            None => rest.len(),
        };
        rest.split_off(..length).filter(|line| !line.is_empty())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_ending_ends_a_line() {
        let lines: Vec<_> = super::lines("\u{feff}a\r\n\nb\rc".as_bytes()).collect();
        assert_eq!(lines, ["a\r\n", "\n", "b\r", "c"].map(str::as_bytes));
    }
}
