//! The decimal digits of a double, by Florian Loitsch's Grisu2.
//!
//! Invariant: the digits read back as the same double. They are not always the fewest that would:
//! Redis prints Grisu2's, so a shortest-digits printer would disagree with it on some scores.

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// The top 64 bits, rounded, of every eighth power of ten from `FIRST_POWER` on.
#[rustfmt::skip]
const POWERS: [u64; 87] = [
    0xfa8fd5a0081c0288, 0xbaaee17fa23ebf76, 0x8b16fb203055ac76, 0xcf42894a5dce35ea,
    0x9a6bb0aa55653b2d, 0xe61acf033d1a45df, 0xab70fe17c79ac6ca, 0xff77b1fcbebcdc4f,
    0xbe5691ef416bd60c, 0x8dd01fad907ffc3c, 0xd3515c2831559a83, 0x9d71ac8fada6c9b5,
    0xea9c227723ee8bcb, 0xaecc49914078536d, 0x823c12795db6ce57, 0xc21094364dfb5637,
    0x9096ea6f3848984f, 0xd77485cb25823ac7, 0xa086cfcd97bf97f4, 0xef340a98172aace5,
    0xb23867fb2a35b28e, 0x84c8d4dfd2c63f3b, 0xc5dd44271ad3cdba, 0x936b9fcebb25c996,
    0xdbac6c247d62a584, 0xa3ab66580d5fdaf6, 0xf3e2f893dec3f126, 0xb5b5ada8aaff80b8,
    0x87625f056c7c4a8b, 0xc9bcff6034c13053, 0x964e858c91ba2655, 0xdff9772470297ebd,
    0xa6dfbd9fb8e5b88f, 0xf8a95fcf88747d94, 0xb94470938fa89bcf, 0x8a08f0f8bf0f156b,
    0xcdb02555653131b6, 0x993fe2c6d07b7fac, 0xe45c10c42a2b3b06, 0xaa242499697392d3,
    0xfd87b5f28300ca0e, 0xbce5086492111aeb, 0x8cbccc096f5088cc, 0xd1b71758e219652c,
    0x9c40000000000000, 0xe8d4a51000000000, 0xad78ebc5ac620000, 0x813f3978f8940984,
    0xc097ce7bc90715b3, 0x8f7e32ce7bea5c70, 0xd5d238a4abe98068, 0x9f4f2726179a2245,
    0xed63a231d4c4fb27, 0xb0de65388cc8ada8, 0x83c7088e1aab65db, 0xc45d1df942711d9a,
    0x924d692ca61be758, 0xda01ee641a708dea, 0xa26da3999aef774a, 0xf209787bb47d6b85,
    0xb454e4a179dd1877, 0x865b86925b9bc5c2, 0xc83553c5c8965d3d, 0x952ab45cfa97a0b3,
    0xde469fbd99a05fe3, 0xa59bc234db398c25, 0xf6c69a72a3989f5c, 0xb7dcbf5354e9bece,
    0x88fcf317f22241e2, 0xcc20ce9bd35c78a5, 0x98165af37b2153df, 0xe2a0b5dc971f303a,
    0xa8d9d1535ce3b396, 0xfb9b7cd9a4a7443c, 0xbb764c4ca7a44410, 0x8bab8eefb6409c1a,
    0xd01fef10a657842c, 0x9b10a4e5e9913129, 0xe7109bfba19c0c9d, 0xac2820d9623bf429,
    0x80444b5e7aa7cf85, 0xbf21e44003acdd2d, 0x8e679c2f5e44ff8f, 0xd433179d9c8cb841,
    0x9e19db92b4e31ba9, 0xeb96bf6ebadf77d9, 0xaf87023b9bf0ee6b,
];

/// `(digits, exponent)` such that `digits * 10^exponent` stands for `value`, which must be finite
/// and above zero.
pub(super) fn decimal(value: f64) -> (u64, i32) {
    const HIDDEN_BIT: u64 = 1 << 52;
    let bits = value.to_bits();
    let (significand, exponent) = match (bits >> 52) as i32 {
        0 => (bits, -1074),
        biased => (bits % HIDDEN_BIT + HIDDEN_BIT, biased - 1075),
    };

    // The value and the midpoints to its neighbours, over one exponent, using all 64 bits.
    let shift = significand.leading_zeros();
    let exact = significand << shift;
    let half_step = 1 << (shift - 1);
    let gap_below = if significand == HIDDEN_BIT { half_step / 2 } else { half_step };

    let (power, power_of_ten, point) = scale_for(exponent - shift as i32);
    let scale = |n: u64| ((u128::from(n) * u128::from(power) + (1 << 63)) >> 64) as u64;
    // Scaling may be off by one, so the interval shrinks by as much.
    let (low, high) = (scale(exact - gap_below) + 1, scale(exact + half_step) - 1);
    let (digits, place) = digits_within(low, scale(exact), high, point);
    (digits, place - power_of_ten)
}

/// A power of ten that leaves a number with this binary exponent 32 to 60 bits of fraction: its top
/// bits, its decimal exponent, and that number of bits.
fn scale_for(exponent: i32) -> (u64, i32, u32) {
    // Two powers may fit. The search starts where Redis's does, to settle on the same one.
    let estimate = (f64::from(-(exponent + 87)) * std::f64::consts::LOG10_2) as i32;
    let mut index = (estimate - FIRST_POWER) / POWER_STEP;
    loop {
        let power_of_ten = FIRST_POWER + index * POWER_STEP;
        let log2 = (power_of_ten * 1_741_647) >> 19;
        match -(exponent + log2 + 1) {
            61.. => index += 1,
            ..32 => index -= 1,
            point => return (POWERS[index as usize], power_of_ten, point as u32),
        }
    }
}

/// Takes digits of `high` until they lie above `low`, then moves the last one towards `exact`.
/// All three have `point` bits of fraction. Returns the digits, and the place of the last.
fn digits_within(low: u64, exact: u64, high: u64, point: u32) -> (u64, i32) {
    let (mut width, mut excess) = (u128::from(high - low), u128::from(high - exact));
    let mut place = (high >> point).ilog10() as i32;
    let mut unit = 10u128.pow(place as u32) << point;
    let (mut digits, mut rest) = (0, u128::from(high));
    loop {
        if place >= 0 {
            digits = digits * 10 + rest as u64 / unit as u64;
            rest = u128::from(rest as u64 % unit as u64);
        } else {
            digits = digits * 10 + (rest >> point) as u64;
            rest &= unit - 1;
        }
        if rest < width || (rest == width && place >= 0) {
            break;
        }
        if place > 0 {
            unit = u128::from(unit as u64 / 10);
        } else {
            (rest, width, excess) = (rest * 10, width * 10, excess * 10);
        }
        place -= 1;
    }
    while rest < excess && width - rest >= unit && excess - rest > (rest + unit).abs_diff(excess) {
        digits -= 1;
        rest += unit;
    }
    (digits, place)
}
