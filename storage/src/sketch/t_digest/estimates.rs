//! What a digest tells of its distribution. An empty one answers NaN.
//!
//! Half of a centroid's weight lies on each side of its mean, spread evenly towards its neighbour. A
//! centroid of weight 1 is a known value, and so are the least and the greatest: those are not spread.

use super::{Centroid, Digest};

impl Centroid {
    fn half(self) -> f64 {
        self.weight as f64 / 2.0
    }

    /// The weight on each side that is not spread.
    fn fixed(self) -> f64 {
        if self.weight == 1 { 0.5 } else { 0.0 }
    }
}

/// The weighted mean of two values, kept between them despite rounding.
fn between((a, a_weight): (f64, f64), (b, b_weight): (f64, f64)) -> f64 {
    ((a * a_weight + b * b_weight) / (a_weight + b_weight)).min(a.max(b)).max(a.min(b))
}

impl Digest {
    /// The share of the values that are below `value`, with half of those that equal it.
    pub fn cdf(&self, value: f64) -> f64 {
        let (centroids, total) = (self.merged(), self.merged_weight as f64);
        let (first, last) = match centroids {
            [] => return f64::NAN,
            _ if value < self.min => return 0.0,
            _ if value > self.max => return 1.0,
            [_] => return 0.5,
            [first, .., last] => (first, last),
        };
        // The share beyond a value that lies between an extreme and the centroid next to it.
        let tail = |extreme: f64, next: &Centroid| {
            let way = (value - extreme) / (next.mean - extreme);
            if value == extreme { 0.5 / total } else { (1.0 + way * (next.half() - 1.0)) / total }
        };
        if value < first.mean {
            return tail(self.min, first);
        } else if value > last.mean {
            return 1.0 - tail(self.max, last);
        }
        let mut before = 0.0;
        for (index, pair) in centroids.windows(2).enumerate() {
            let (left, right) = (pair[0], pair[1]);
            if left.mean == value {
                let equal = centroids[index..].iter().take_while(|it| it.mean == value);
                return (before + equal.map(|it| it.half()).sum::<f64>()) / total;
            } else if left.mean < value && value < right.mean {
                let spread = left.half() + right.half() - left.fixed() - right.fixed();
                let passed = if spread == 0.0 {
                    0.0
                } else {
                    spread * (value - left.mean) / (right.mean - left.mean)
                };
                return (before + left.half() + left.fixed() + passed) / total;
            }
            before += left.weight as f64;
        }
        1.0 - 0.5 / total
    }

    /// The value that this share of the values lies below.
    pub fn quantile(&self, share: f64) -> f64 {
        let (centroids, total) = (self.merged(), self.merged_weight as f64);
        let rank = share * total;
        let (first, last) = match centroids {
            [] => return f64::NAN,
            [only] => return only.mean,
            _ if rank < 1.0 => return self.min,
            _ if rank > total - 1.0 => return self.max,
            [first, .., last] => (first, last),
        };
        if rank < first.half() {
            return self.min + (rank - 1.0) / (first.half() - 1.0) * (first.mean - self.min);
        } else if total - rank <= last.half() {
            let way =
                if last.weight > 2 { (total - rank - 1.0) / (last.half() - 1.0) } else { 0.0 };
            return self.max - way * (self.max - last.mean);
        }
        let mut start = first.half();
        for pair in centroids.windows(2) {
            let (left, right) = (pair[0], pair[1]);
            let end = start + (left.half() + right.half());
            if rank < end {
                let (gone, ahead) = (rank - start - left.fixed(), end - rank - right.fixed());
                return match (gone < 0.0, ahead <= 0.0) {
                    (true, _) => left.mean,
                    (_, true) => right.mean,
                    _ => between((left.mean, ahead), (right.mean, gone)),
                };
            }
            start = end;
        }
        self.max
    }

    /// The mean of the values between two shares.
    pub fn trimmed_mean(&self, low: f64, high: f64) -> f64 {
        if let [only] = self.merged() {
            return only.mean;
        }
        let total = self.merged_weight as f64;
        let (low, high) = ((total * low).floor(), (total * high).ceil());
        let (mut before, mut sum, mut count) = (0.0, 0.0, 0.0);
        for centroid in self.merged() {
            let weight = centroid.weight as f64;
            let taken = (weight - (low - before).clamp(0.0, weight)).min((high - before).max(0.0));
            sum += centroid.mean * taken;
            count += taken;
            before += weight;
            if before >= high {
                break;
            }
        }
        sum / count
    }
}
