//! RESP's headers and bulk strings, which replies and commands share.

use ostraca_buffers::{Chain, LARGE_VALUE, Slice};

/// Where RESP is written.
pub trait Out {
    fn put(&mut self, bytes: &[u8]);
    fn reserve(&mut self, additional: usize);
}

impl Out for Vec<u8> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn reserve(&mut self, additional: usize) {
        Vec::reserve(self, additional);
    }
}

impl Out for Chain {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.extend(bytes);
    }

    #[inline]
    fn reserve(&mut self, additional: usize) {
        self.copied_mut().reserve(additional);
    }
}

/// Like [`encode_command`], but a large word is held by reference if `share` gives a slice of it.
#[inline]
pub fn encode_shared_command(
    out: &mut Chain,
    words: impl ExactSizeIterator<Item = impl AsRef<[u8]>>,
    share: impl Fn(&[u8]) -> Option<Slice>,
) {
    header(out, b'*', words.len());
    for word in words {
        let word = word.as_ref();
        if word.len() >= LARGE_VALUE
            && let Some(slice) = share(word)
        {
            header(out, b'$', word.len());
            out.share(slice);
            out.put(b"\r\n");
        } else {
            bulk(out, word);
        }
    }
}

/// Appends a command in the form that clients, the AOF and replication use.
#[inline]
pub fn encode_command(out: &mut impl Out, words: impl ExactSizeIterator<Item = impl AsRef<[u8]>>) {
    header(out, b'*', words.len());
    for word in words {
        bulk(out, word.as_ref());
    }
}

#[inline(always)]
pub(crate) fn bulk(out: &mut impl Out, contents: &[u8]) {
    if contents.len() >= 100 {
        // Reserving first takes one allocation, and does not double the buffer for a huge value.
        out.reserve(contents.len() + 32);
    }
    header(out, b'$', contents.len());
    out.put(contents);
    out.put(b"\r\n");
}

#[inline]
pub(crate) fn header(out: &mut impl Out, marker: u8, number: usize) {
    let small = number as u8;
    match number {
        0..10 => out.put(&[marker, b'0' + small, b'\r', b'\n']),
        10..100 => out.put(&[marker, b'0' + small / 10, b'0' + small % 10, b'\r', b'\n']),
        _ => long_header(out, marker, number),
    }
}

fn long_header(out: &mut impl Out, marker: u8, number: usize) {
    out.put(&[marker]);
    out.put(itoa::Buffer::new().format(number).as_bytes());
    out.put(b"\r\n");
}
