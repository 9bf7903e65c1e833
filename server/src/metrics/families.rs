//! Figures, put in the model of the `prometheus` crate, which escapes and formats them.
//!
//! Invariant: a name says its type. One that ends in `_total` is a counter.

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

#[derive(Default)]
pub struct Families(pub Vec<MetricFamily>);

/// The observations at or below each bound, all of them, and their sum.
pub struct Distribution {
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum: f64,
}

impl Families {
    pub fn single(&mut self, name: &str, help: &str, value: f64) {
        self.add(name, help, kind_of(name), [number(name, value)]);
    }

    /// A figure for each value of one label.
    pub fn by(
        &mut self,
        label: &str,
        name: &str,
        help: &str,
        figures: impl IntoIterator<Item = (impl ToString, f64)>,
    ) {
        let metric = |(which, value)| labelled(number(name, value), label, which);
        self.add(name, help, kind_of(name), figures.into_iter().map(metric));
    }

    pub fn histograms(
        &mut self,
        label: &str,
        name: &str,
        help: &str,
        distributions: impl IntoIterator<Item = (impl ToString, Distribution)>,
    ) {
        let metric = |(which, distribution)| labelled(histogram(distribution), label, which);
        self.add(name, help, MetricType::HISTOGRAM, distributions.into_iter().map(metric));
    }

    fn add(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        metrics: impl IntoIterator<Item = Metric>,
    ) {
        let mut family = MetricFamily::default();
        family.set_name(format!("ostraca_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        family.mut_metric().extend(metrics);
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}

fn kind_of(name: &str) -> MetricType {
    if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE }
}

fn number(name: &str, value: f64) -> Metric {
    let (mut metric, mut counter, mut gauge) =
        (Metric::default(), Counter::default(), Gauge::default());
    if kind_of(name) == MetricType::COUNTER {
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}

fn histogram(Distribution { buckets, count, sum }: Distribution) -> Metric {
    let bucket = |(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count);
        bucket
    };
    let (mut metric, mut histogram) = (Metric::default(), Histogram::default());
    histogram.set_bucket(buckets.into_iter().map(bucket).collect());
    histogram.set_sample_count(count);
    histogram.set_sample_sum(sum);
    metric.set_histogram(histogram);
    metric
}

fn labelled(mut metric: Metric, label: &str, value: impl ToString) -> Metric {
    let mut pair = LabelPair::default();
    pair.set_name(label.into());
    pair.set_value(value.to_string());
    metric.set_label(vec![pair]);
    metric
}
