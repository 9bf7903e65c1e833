//! The CRC-16/XMODEM of a key, in the pass that looks for a hash tag.

const CHUNK: usize = 8;

/// After eight tables of zeroes, the CRC-16/XMODEM of each byte followed by 0 to 7 zero bytes. With
/// these, the look-ups for a word do not wait for each other, as those of the usual one table do.
static CRC: [[u16; 256]; 2 * CHUNK] = {
    let mut tables = [[0; 256]; 2 * CHUNK];
    let mut byte = 0;
    while byte < 256 {
        let (mut crc, mut bit) = ((byte as u16) << 8, 0);
        while bit < 8 * CHUNK {
            crc = crc << 1 ^ if crc >> 15 == 1 { 0x1021 } else { 0 };
            tables[CHUNK + bit / 8][byte] = crc;
            bit += 1;
        }
        byte += 1;
    }
    tables
};

/// The checksum of the first `length` bytes of `word`, after bytes whose checksum is `carry`. The
/// others meet the tables of zeroes.
#[inline(always)]
fn word_crc(carry: u16, word: &[u8; CHUNK], length: usize) -> u16 {
    let (tables, carry) = (&CRC[length..length + CHUNK], carry.to_be_bytes());
    (0..CHUNK).fold(0, |crc, index| {
        let byte = word[index] ^ carry.get(index).unwrap_or(&0);
        crc ^ tables[CHUNK - 1 - index][usize::from(byte)]
    })
}

/// Computes checksums in the quickest way that this processor has.
#[derive(Clone, Copy)]
pub struct Checksum {
    #[cfg(target_arch = "x86_64")]
    multiplier: Option<super::carryless::Multiplier>,
}

impl Checksum {
    pub fn detect() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            multiplier: super::carryless::Multiplier::detect(),
        }
    }

    /// Runs `work`, which should take many checksums, with the instructions for them.
    #[inline(always)]
    pub fn run(self, work: impl FnOnce()) {
        #[cfg(target_arch = "x86_64")]
        if let Some(multiplier) = self.multiplier {
            return multiplier.run(work);
        }
        work();
    }

    /// The checksum, and whether the bytes hold a `{`.
    #[inline(always)]
    pub fn of(self, bytes: &[u8]) -> (u16, bool) {
        #[cfg(target_arch = "x86_64")]
        if let Some(multiplier) = self.multiplier
            && let Some(found) = multiplier.crc16(bytes)
        {
            return found;
        }
        from_tables(bytes)
    }
}

#[inline(never)]
fn from_tables(bytes: &[u8]) -> (u16, bool) {
    const ONES: u64 = u64::MAX / 0xff;
    let braces = |word: &[u8; CHUNK]| {
        let others = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'{'));
        others.wrapping_sub(ONES) & !others & ONES << 7
    };
    let Some(first) = bytes.first_chunk() else {
        let add = |crc: u16, byte: &u8| crc << 8 ^ CRC[CHUNK][usize::from((crc >> 8) as u8 ^ byte)];
        return (bytes.iter().fold(0, add), bytes.contains(&b'{'));
    };
    let (_, words) = bytes.as_rchunks();
    let head = (word_crc(0, first, bytes.len() % CHUNK), braces(first));
    let add = |(crc, found), word| (word_crc(crc, word, CHUNK), found | braces(word));
    let (crc, found) = words.iter().fold(head, add);
    (crc, found != 0)
}

#[test]
fn every_way_agrees_with_the_definition() {
    let bitwise = |bytes: &[u8]| {
        let shift = |crc: u16, _| crc << 1 ^ ((crc >> 15) * 0x1021);
        bytes.iter().fold(0, |crc, byte| (0..8).fold(crc ^ u16::from(*byte) << 8, shift))
    };
    let mut random = ostraca_storage::Random::with_seed(1);
    for length in (0..70).cycle().take(20_000) {
        let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
        let expected = (bitwise(&bytes), bytes.contains(&b'{'));
        assert_eq!(
            [Checksum::detect().of(&bytes), from_tables(&bytes)],
            [expected; 2],
            "{bytes:?}"
        );
    }
}
