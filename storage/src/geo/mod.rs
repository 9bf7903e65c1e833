//! Places on the Earth as scores of a sorted set.
//!
//! Invariant: scores, distances and the order of unsorted results equal Redis's to the last bit,
//! so the order of floating-point operations here matters.
//!
//! A score interleaves 26 bits of longitude with 26 of latitude. Its prefixes name ever smaller
//! cells of a grid, and each cell is one range of scores.

mod search;
#[cfg(test)]
mod tests;

pub use search::{Area, Shape};

const EARTH_RADIUS: f64 = 6_372_797.560_856;
const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;
const FINEST: u32 = 26;

/// A coordinate that runs from minus this number of degrees to plus.
#[derive(Clone, Copy)]
struct Axis(f64);

const LONGITUDE: Axis = Axis(180.0);
/// Latitudes end where Web Mercator maps do.
const LATITUDE: Axis = Axis(85.051_128_78);

impl Axis {
    /// The upper limit itself falls one past the last cell.
    fn cell(self, degrees: f64, level: u32) -> u32 {
        ((degrees + self.0) / (2.0 * self.0) * f64::from(1 << level)) as u32
    }

    /// Where a cell starts and ends.
    fn edges(self, cell: u32, level: u32) -> [f64; 2] {
        [cell, cell.wrapping_add(1)]
            .map(|edge| f64::from(edge) / f64::from(1 << level) * (2.0 * self.0) - self.0)
    }

    fn middle(self, cell: u32) -> f64 {
        let [start, end] = self.edges(cell, FINEST);
        ((start + end) / 2.0).clamp(-self.0, self.0)
    }
}

const ALTERNATING: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

fn interleave(column: u32, row: u32) -> u64 {
    let spread = |bits| (0..5).rfold(bits, |bits, i| (bits | bits << (1 << i)) & ALTERNATING[i]);
    spread(u64::from(column)) << 1 | spread(u64::from(row))
}

fn even_bits(bits: u64) -> u32 {
    let squeeze = |bits, i: usize| (bits | bits >> (1 << i)) & ALTERNATING[i + 1];
    (0..5).fold(bits & ALTERNATING[0], squeeze) as u32
}

/// In degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    pub fn is_valid(self) -> bool {
        self.longitude.abs() <= LONGITUDE.0 && self.latitude.abs() <= LATITUDE.0
    }

    fn bits(self, latitude: Axis) -> u64 {
        interleave(LONGITUDE.cell(self.longitude, FINEST), latitude.cell(self.latitude, FINEST))
    }

    pub fn score(self) -> f64 {
        self.bits(LATITUDE) as f64
    }

    /// The middle of the smallest cell. Any score names one.
    pub fn from_score(score: f64) -> Self {
        // The conversion follows C's on x86-64, so that any score gives Redis's result.
        let bits = match score {
            ..0.0 => score as i64 as u64,
            18_446_744_073_709_551_616.0.. => 0,
            _ => score as u64,
        };
        Self {
            longitude: LONGITUDE.middle(even_bits(bits >> 1)),
            latitude: LATITUDE.middle(even_bits(bits)),
        }
    }

    /// The standard geohash, whose latitudes run to the poles. There are no bits for its last
    /// letter.
    pub fn geohash(self) -> [u8; 11] {
        let bits = self.bits(Axis(90.0)) >> 2 << 5;
        std::array::from_fn(|i| {
            b"0123456789bcdefghjkmnpqrstuvwxyz"[(bits >> (50 - 5 * i)) as usize % 32]
        })
    }

    fn meters_north_or_south(self, other: Point) -> f64 {
        EARTH_RADIUS
            * (other.latitude * RADIANS_PER_DEGREE - self.latitude * RADIANS_PER_DEGREE).abs()
    }

    /// The distance by the haversine formula.
    pub fn meters_to(self, other: Point) -> f64 {
        let half_sine = |from: f64, to: f64| {
            ((to * RADIANS_PER_DEGREE - from * RADIANS_PER_DEGREE) / 2.0).sin()
        };
        let across = half_sine(self.longitude, other.longitude);
        if across == 0.0 {
            return self.meters_north_or_south(other);
        }
        let along = half_sine(self.latitude, other.latitude);
        let [first, second] =
            [self, other].map(|point| (point.latitude * RADIANS_PER_DEGREE).cos());
        2.0 * EARTH_RADIUS * (along * along + first * second * across * across).sqrt().asin()
    }
}
