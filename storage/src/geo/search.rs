//! Finding the members within an area: scan the cell of its centre and those around it, at a
//! level where these nine cover the area, and measure each candidate.

use super::{
    Axis, EARTH_RADIUS, FINEST, LATITUDE, LONGITUDE, Point, RADIANS_PER_DEGREE, interleave,
};
use crate::collections::SortedSet;
use std::ops::Bound;

/// Half the equator of a Mercator map, in meters.
const HALF_THE_MAP: f64 = 20_037_726.37;

/// Steps east and north, in the order in which Redis reports the cells' members.
const NEIGHBOURS: [(i32, i32); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub centre: Point,
    pub shape: Shape,
    /// The meters in one of the shape's units.
    pub unit: f64,
}

/// An area along one axis.
struct Extent {
    axis: Axis,
    centre: f64,
    reach: f64,
}

impl Extent {
    /// Cells wrap around the map.
    fn cell(&self, step: i32, level: u32) -> u32 {
        let own = self.axis.cell(self.centre, level);
        if step == 0 { own } else { own.wrapping_add_signed(step) % (1 << level) }
    }

    fn outgrows_neighbours(&self, level: u32) -> bool {
        self.axis.edges(self.cell(1, level), level)[1] < self.centre + self.reach
            || self.axis.edges(self.cell(-1, level), level)[0] > self.centre - self.reach
    }

    fn misses(&self, step: i32, level: u32) -> bool {
        let [start, end] = self.axis.edges(self.cell(0, level), level);
        level > 1
            && (step < 0 && start < self.centre - self.reach
                || step > 0 && end > self.centre + self.reach)
    }
}

impl Area {
    /// The meters from the centre to a point inside.
    pub(super) fn distance(&self, point: Point) -> Option<f64> {
        let distance = || self.centre.meters_to(point);
        match self.shape {
            Shape::Circle { radius } => Some(distance()).filter(|&d| d <= radius * self.unit),
            Shape::Box { width, height } => {
                let level_with_it = Point { latitude: point.latitude, ..self.centre };
                (point.meters_north_or_south(self.centre) <= height * self.unit / 2.0
                    && point.meters_to(level_with_it) <= width * self.unit / 2.0)
                    .then(distance)
            }
        }
    }

    /// The first score of each cell to scan, and that of the cell after it.
    fn cells(&self) -> Vec<[f64; 2]> {
        let Point { longitude, latitude } = self.centre;
        let (across, along, radius) = match self.shape {
            Shape::Circle { radius } => (radius, radius, radius),
            Shape::Box { width, height } => {
                let (across, along) = (width / 2.0, height / 2.0);
                (across, along, (across * across + along * along).sqrt())
            }
        };
        let reach = self.unit * along / EARTH_RADIUS / RADIANS_PER_DEGREE;
        let rows = Extent { axis: LATITUDE, centre: latitude, reach };
        // A degree of longitude is shortest on the side of the nearer pole.
        let poleward = if latitude < 0.0 { latitude - reach } else { latitude + reach };
        let radians = self.unit * across / EARTH_RADIUS / (poleward * RADIANS_PER_DEGREE).cos();
        let columns =
            Extent { axis: LONGITUDE, centre: longitude, reach: radians / RADIANS_PER_DEGREE };

        let mut level = level_for(radius * self.unit, latitude);
        if level > 1 && (rows.outgrows_neighbours(level) || columns.outgrows_neighbours(level)) {
            level -= 1;
        }
        let mut cells = Vec::with_capacity(NEIGHBOURS.len());
        for (east, north) in NEIGHBOURS {
            let bits = interleave(columns.cell(east, level), rows.cell(north, level));
            let scores = [bits, bits + 1].map(|bits| (bits << (2 * (FINEST - level))) as f64);
            if !(columns.misses(east, level)
                || rows.misses(north, level)
                || cells.contains(&scores))
            {
                cells.push(scores);
            }
        }
        cells
    }

    /// How many members a search looks at.
    pub fn candidates(&self, set: &SortedSet) -> usize {
        let ranks =
            |[start, end]: [f64; 2]| set.score_range(Bound::Included(start), Bound::Excluded(end));
        self.cells().into_iter().map(|cell| ranks(cell).len()).sum()
    }

    /// Each member inside, with its score and its distance in meters.
    pub fn search(self, set: &SortedSet) -> impl Iterator<Item = (&[u8], f64, f64)> {
        let candidates = self.cells().into_iter().flat_map(|[start, end]| {
            set.range(set.score_range(Bound::Included(start), Bound::Excluded(end)))
        });
        candidates.filter_map(move |(member, score)| {
            Some((member, score, self.distance(Point::from_score(score))?))
        })
    }
}

fn level_for(radius: f64, latitude: f64) -> u32 {
    let doublings = (0..32).take_while(|&n| radius * 2f64.powi(n) < HALF_THE_MAP).count() as u32;
    let narrowing = u32::from(latitude.abs() > 66.0) + u32::from(latitude.abs() > 80.0);
    doublings.saturating_sub(1 + narrowing).clamp(1, FINEST)
}
